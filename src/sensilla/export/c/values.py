"""Tensors as C expressions, which take no memory until they are stored."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensilla.data.runs import Ints

TYPES = {"float32": "float", "int8": "int8_t", "int32": "int32_t", "uint16": "uint16_t", "bool": "bool"}
BYTES = {name: np.dtype(kind).itemsize for kind, name in TYPES.items()}


def c_type(kind: Any) -> str:
    kind = np.dtype(kind)
    return TYPES.get(kind.name) or ("float" if kind.kind == "f" else "int32_t")


def literal(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(int(value))
    if not math.isfinite(value := np.float32(value)):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{value!s}f"


@dataclass(frozen=True)
class Value:
    """`text` takes its `parts`, or else its `index` into an array. A literal has neither."""

    shape: tuple[int, ...]
    kind: str
    text: str
    parts: tuple["Value", ...] = ()
    index: Ints | None = None
    exact: tuple["Value", "Value"] | None = None  # integers, and the powers of two that they count

    @classmethod
    def of(cls, text: str, kind: str, shape: Sequence[int]) -> "Value":
        return cls(tuple(shape), kind, text, index=np.arange(math.prod(shape)).reshape(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def numbers(self) -> Ints:
        return np.arange(self.size).reshape(self.shape)

    def picked(self, numbers: Ints) -> "Value":
        return replace(
            self,
            shape=numbers.shape,
            parts=tuple(own.picked(numbers) for own in self.parts),
            index=None if self.index is None else self.index.ravel()[numbers],
            exact=self.exact and (self.exact[0].picked(numbers), self.exact[1].picked(numbers)),
        )

    def reshaped(self, shape: Sequence[int]) -> "Value":
        return self.picked(self.numbers.reshape(shape))


@dataclass
class Code:
    """The statements of one function, and the arrays that they use."""

    lines: list[str] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    scratch: dict[str, tuple[str, int]] = field(default_factory=dict)
    spans: list[tuple[int, int]] = field(default_factory=list)  # the lines of each outermost loop
    depth: int = 1
    loops: int = 0

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(f"{opening} {{".strip())
        self.depth += 1
        yield
        self.depth -= 1
        self.add("}")

    @contextmanager
    def each(self, shape: Sequence[int]) -> Iterator[list[str]]:
        """Loops over a shape, and gives the counters."""
        if not shape:
            yield []
        elif shape[0] == 1:
            with self.each(shape[1:]) as inner:
                yield ["0", *inner]
        else:
            name, first, self.loops = f"i{self.loops}", len(self.lines), self.loops + 1
            with self.block(f"for (int32_t {name} = 0; {name} < {shape[0]}; {name}++)"), self.each(shape[1:]) as inner:
                yield [name, *inner]
            self.loops -= 1
            self.spans += [] if self.loops else [(first, len(self.lines))]

    def array(self, values: NDArray[Any]) -> str:
        """The name of a constant."""
        values = values.astype(next(name for name, own in TYPES.items() if own == c_type(values.dtype))).ravel()
        same = (
            name for name, own in self.constants.items() if own.dtype == values.dtype and np.array_equal(own, values)
        )
        self.constants[name := next(same, f"c{len(self.constants)}")] = values
        return name

    def constant(self, values: NDArray[Any]) -> Value:
        if len(np.unique(values)) == 1:
            return Value(values.shape, c_type(values.dtype), f"({literal(values.ravel()[0])})")
        return Value.of(f"{self.array(values)}[{{}}]", c_type(values.dtype), values.shape)

    def new(self, kind: str, shape: Sequence[int]) -> Value:
        self.scratch[name := f"t{len(self.scratch)}"] = kind, math.prod(shape)
        return Value.of(f"{name}[{{}}]", kind, shape)

    def at(self, value: Value, counters: Sequence[str]) -> str:
        if value.index is None:
            return value.text.format(*(self.at(own, counters) for own in value.parts))
        return value.text.format(self._position(value.index, counters))

    def _position(self, index: Ints, counters: Sequence[str]) -> str:
        """A sum with a term for each axis where there is one, which is nearly always."""
        first = int(index.flat[0])
        steps = [np.moveaxis(index, axis, -1)[(0,) * (index.ndim - 1)] - first for axis in range(index.ndim)]
        if not np.array_equal(index, first + sum(np.ix_(*steps))):
            return f"{self._table(index)}[{self._position(np.arange(index.size).reshape(index.shape), counters)}]"
        terms = []
        for own, counter in zip(steps, counters, strict=True):
            if np.diff(own, 2).any():
                terms.append(f"{self._table(own - own.min())}[{counter}]")
                first += int(own.min())
            elif own.any():
                terms.append(counter if own[1] == 1 else f"{own[1]} * {counter}")
        return " + ".join(terms + [str(first)] * bool(first or not terms))

    def _table(self, index: Ints) -> str:
        return self.array(index.astype(np.uint16 if index.max() < 2**16 else np.int32))

    def assign(self, target: Value, value: Value) -> None:
        with self.each(value.shape) as counters:
            self.add(f"{self.at(target, counters)} = {self.at(value, counters)};")

    def stored(self, value: Value) -> Value:
        """For a value that is read more than once."""
        if not value.parts:
            return value
        self.assign(target := self.new(value.kind, value.shape), value)
        return target

    def moved(self, value: Value, numbers: Ints) -> Value:
        return (self.stored(value) if numbers.size > value.size else value).picked(numbers)

    def combined(self, text: str, kind: str, *parts: Value) -> Value:
        shape = np.broadcast_shapes(*(own.shape for own in parts))
        return Value(shape, kind, text, tuple(self.moved(own, np.broadcast_to(own.numbers, shape)) for own in parts))
