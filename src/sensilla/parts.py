"""The catalogue. Parts register themselves and are imported when first asked for."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from sensilla.errors import unknown

T = TypeVar("T")


@dataclass(frozen=True)
class Part(Generic[T]):
    name: str
    value: T
    summary: str
    supports: tuple[str, ...]


class Registry(Generic[T]):
    """The parts of one kind: every module of `package`, and whatever users register."""

    def __init__(self, kind: str, package: str) -> None:
        self.kind = kind
        self.package = package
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

    def _discover(self) -> None:
        for module in pkgutil.iter_modules(importlib.import_module(self.package).__path__):
            importlib.import_module(f"{self.package}.{module.name}")
