"""The error that users see, and helpers for wording it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SensillaError(ValueError):
    """A mistake in the data or the options. Its message names the cause and the fix."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, and a count of the rest."""
    names = [str(item) for item in items]
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown(kind: str, name: str, known: Iterable[str], context: str = "") -> SensillaError:
    """An error for a name that does not exist, with the nearest ones that do."""
    names = {other.casefold(): other for other in known}
    nearest = [names[match] for match in difflib.get_close_matches(name.casefold(), names)]
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    choices = f" Choose from: {listing(names.values(), 20)}." if names else ""
    return SensillaError(f"{context}{': ' if context else ''}no {kind} named {name!r}.{hint}{choices}")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts a file or an option in front of any user error raised inside."""
    try:
        yield
    except SensillaError as error:
        raise SensillaError(f"{place}: {error}") from error.__cause__


@contextmanager
def in_full() -> Iterator[None]:
    """For work that `sensilla-runtime` lacks the libraries for."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (name := str(error.name).partition(".")[0]) not in ("torch", "plotly"):
            raise
        raise SensillaError(
            f"this needs {name}, which sensilla-runtime leaves out. Use a machine with the full Sensilla, or "
            "pip uninstall sensilla-runtime and then pip install . in Sensilla's folder."
        ) from error
