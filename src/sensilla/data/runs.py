"""What holds for many rows at a time, such as a label, a group or a side, stored once for each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Runs:
    low: Ints  # where each run begins
    values: NDArray[Any]
    size: int

    @classmethod
    def of(cls, column: pl.Series) -> "Runs":
        """The values as 0, 1, 2, ... in sorted order, with -1 for none."""
        low, values = heads(column)
        return cls(low, values.rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1, len(column))

    @classmethod
    def where(cls, condition: pl.Series) -> "Runs":
        low, values = heads(condition)
        return cls(low, values.fill_null(False).to_numpy(), len(condition))

    @classmethod
    def numbered(cls, low: Ints, size: int) -> "Runs":
        return cls(low, np.arange(len(low)), size)

    @classmethod
    def covering(cls, start: Ints, end: Ints, size: int) -> "Runs":
        """True inside any of these spans."""
        low = np.unique(np.concatenate([[0], start, end[end < size]]))
        depth = np.searchsorted(np.sort(start), low, "right") - np.searchsorted(np.sort(end), low, "right")
        return cls(low, depth > 0, size).merged()

    @property
    def high(self) -> Ints:
        return np.append(self.low[1:], self.size)

    @property
    def lengths(self) -> Ints:
        return self.high - self.low

    def place(self, rows: Any) -> Any:
        """The run that each row lies in."""
        return np.searchsorted(self.low, rows, "right") - 1

    def __getitem__(self, rows: Any) -> Any:
        return self.values[self.place(rows)]

    def holding(self, values: NDArray[Any]) -> "Runs":
        return Runs(self.low, values, self.size)

    def merged(self) -> "Runs":
        """Without empty runs, and with like neighbours as one."""
        filled = self.lengths > 0
        low, values = self.low[filled], self.values[filled]
        return Runs(low[changes(values)], values[changes(values)], self.size)

    def total(self, start: Any = 0, end: Any = None) -> Any:
        """The sum of the rows' values from each start up to its end."""
        sums = np.append(0, (self.values * self.lengths).cumsum())

        def before(rows: Any) -> Any:
            run = self.place(rows)
            return sums[run] + (rows - self.low[run]) * self.values[run]

        return before(self.size if end is None else end) - before(start)

    def spread(self, part: slice | None = None) -> NDArray[Any]:
        """A value for each row, or for each of these."""
        start, end = (part.start, part.stop) if part else (0, self.size)
        inside = slice(self.place(start), self.place(end - 1) + 1)
        return np.repeat(self.values[inside], np.diff(self.low[inside].clip(start), append=end))


def in_step(runs: Sequence[Runs]) -> list[Runs]:
    """The same runs, each cut wherever any of them changes."""
    low = np.unique(np.concatenate([own.low for own in runs]))
    return [Runs(low, own[low], own.size) for own in runs]


def heads(column: pl.Series) -> tuple[Ints, pl.Series]:
    """Where each run of equal values begins, and its value."""
    lengths, values = column.rle().struct.unnest()
    return lengths.to_numpy().cumsum(dtype=np.int64) - lengths.to_numpy(), values.alias(column.name)


def codes(column: pl.Series) -> Ints:
    return Runs.of(column).spread()


def changes(values: NDArray[Any]) -> Mask:
    """True at the first item and wherever an item differs from the one before it."""
    mask = np.ones(len(values), bool)
    mask[1:] = values[1:] != values[:-1]
    return mask


def spans(starts: Mask) -> tuple[Ints, Ints]:
    """The first index and the end of each run, given where runs begin."""
    low = np.flatnonzero(starts)
    return low, np.append(low[1:], len(starts))[: len(low)]


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """For counts 2, 3: the owners 0, 0, 1, 1, 1 and the places 0, 1, 0, 1, 2."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def picked(values: pl.Series, index: Ints) -> pl.Series:
    """`values.gather(index)` without its query, which costs more than a stream's few answers do."""
    return values[pl.Series(index.astype(np.uint32))]


def distinct_rows(marks: Mask) -> tuple[Mask, Ints]:
    """The different rows, and which of them each row is."""
    packed = np.packbits(marks, axis=1)
    keys = packed[:, 0] if packed.shape[1] == 1 else np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return marks[firsts], which
