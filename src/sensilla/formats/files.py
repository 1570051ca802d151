"""Handing a file to the reader of its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, first_line, located
from sensilla.formats import FORMATS, sources


def read_file(path: Path, reading: Reading, shown: str | None = None) -> list[Sheet]:
    part = sources.format_of(path) or FORMATS["delimited"]
    with reading_as(part.name, shown or str(path)):
        if path.is_file() and not path.stat().st_size:
            raise SensillaError("the file is empty.")
        return part.value(path, reading)


@contextmanager
def reading_as(kind: str, name: str) -> Iterator[None]:
    """Turns whatever goes wrong into an error that names the source."""
    with located(name):
        try:
            yield
        except (SensillaError, MemoryError):
            raise
        except ModuleNotFoundError as error:
            raise SensillaError(
                f"reading {kind} needs {error.name}. Install Sensilla with its formats extra: "
                'pip install ".[formats]" in its folder.'
            ) from error
        except Exception as error:  # each format's library fails on damage in its own ways
            reason = getattr(error, "strerror", None) or first_line(error)
            raise SensillaError(f"cannot be read as a {kind} file: {reason}") from error
