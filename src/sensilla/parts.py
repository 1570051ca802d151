"""The catalogue. Parts register themselves and are imported when first asked for."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from sensilla.errors import SensillaError, unknown

T = TypeVar("T")


@dataclass(frozen=True)
class Part(Generic[T]):
    name: str
    value: T
    summary: str
    supports: tuple[str, ...]


class Registry(Generic[T]):
    """The parts of one kind: every module of `package`, and whatever users register."""

    def __init__(self, kind: str, package: str, example: str = "NAME") -> None:
        self.kind = kind
        self.package = package
        self.example = example
        self.parts: dict[str, Part[T]] = {}

    def add(self, name: str, value: T, summary: str, supports: Iterable[str] = ()) -> None:
        self.parts[name] = Part(name, value, summary, tuple(supports))

    def register(self, name: str, supports: Iterable[str] = ()) -> Callable[[T], T]:
        """A decorator for `add`. The first line of the docstring becomes the summary."""

        def decorate(value: T) -> T:
            self.add(name, value, (value.__doc__ or "").strip().partition("\n")[0], supports)
            return value

        return decorate

    def __getitem__(self, name: str) -> Part[T]:
        if name not in self.parts:
            self._discover()
        if name not in self.parts:
            raise unknown(self.kind, name, sorted(self.parts))
        return self.parts[name]

    def __iter__(self) -> Iterator[Part[T]]:
        self._discover()
        return iter(sorted(self.parts.values(), key=lambda part: part.name))

    def parsed(self, text: str) -> tuple[str, dict[str, str]]:
        """Of `NAME:setting=value,...`: the name, which is known to exist, and the settings as text."""
        name, _, rest = text.partition(":")
        pairs = [item.partition("=") for item in rest.split(",") if item.strip()]
        if "=" in name:
            raise SensillaError(
                f"--{self.kind} {text}: settings follow a {self.kind}'s name, as in {self.example}:{text}."
            )
        if bare := next((key for key, sign, _ in pairs if not sign), None):
            raise SensillaError(f"--{self.kind} {text}: {bare} needs a value, as in {bare}=true or {bare}=8.")
        return self[name if name in self.parts else plain(name)].name, {plain(k): own.strip() for k, _, own in pairs}

    def _discover(self) -> None:
        for module in pkgutil.iter_modules(importlib.import_module(self.package).__path__):
            importlib.import_module(f"{self.package}.{module.name}")


def plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def defaults(part: type) -> dict[str, Any]:
    """A part's settings are its keywords."""
    parameters = inspect.signature(part).parameters
    return {name: item.default for name, item in parameters.items() if item.default is not item.empty}


def setting(part: type, key: str, value: Any, place: str, others: Iterable[str] = ()) -> Any:
    """The value, in the type and within the limits that the part's annotation gives."""
    if key not in (usual := defaults(part)):
        raise unknown("setting", key, [*usual, *others], place)
    types = get_type_hints(part.__init__, include_extras=True)  # type: ignore[misc]
    try:
        return TypeAdapter(types.get(key, type(usual[key]))).validate_python(value)
    except ValidationError as error:
        raise SensillaError(f"{place}: {key}={value}: {error.errors()[0]['msg'].lower()}.") from None
