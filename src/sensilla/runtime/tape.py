"""The latest rows of many streams, in one array."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sensilla.data.runs import Floats, Ints


class Tape:
    """Each slot keeps its last `keep` rows in one piece. They move to the front now and then, so a row costs O(1).

    At most `room` rows may be added at a time, and `spare` more may be written past the end.
    """

    def __init__(self, keep: int, room: int, width: int, kind: DTypeLike, spare: int) -> None:
        self.keep, self.limit = keep, keep + max(room, keep // 2)
        self.values = np.zeros((0, self.limit + spare, width), kind)
        self.end = np.zeros(0, np.int64)

    def grow(self, slots: int) -> None:
        self.values, self.end = grown(self.values, slots), grown(self.end, slots, self.keep)

    @property
    def flat(self) -> NDArray[Any]:
        return self.values.reshape(-1, self.values.shape[2])

    def position(self, slots: Ints) -> Ints:
        """Where each slot ends in `flat`."""
        return slots * self.values.shape[1] + self.end[slots]

    def extend(self, slots: Ints, counts: Ints | int) -> None:
        """Makes room for so many more rows, and moves the end past them."""
        for slot in slots[self.end[slots] + counts > self.limit].tolist():
            end, self.end[slot] = self.end[slot], self.keep
            self.values[slot, : self.keep] = self.values[slot, end - self.keep : end]
        self.end[slots] += counts


class Ring:
    """The last `size` rows of each slot. Slots lie side by side, so that streams in step are read in one sweep."""

    def __init__(self, size: int, width: int) -> None:
        self.values, self.end = np.zeros((size, 0, width), np.float32), np.zeros(0, np.int64)

    def grow(self, slots: int) -> None:
        self.values = np.pad(self.values, [(0, 0), (0, slots - len(self.end)), (0, 0)])
        self.end = grown(self.end, slots)

    def add(self, slots: Ints, rows: Floats) -> None:
        """[slot, row, width]."""
        self.values[(self.end[slots, None] + np.arange(rows.shape[1])) % len(self.values), slots[:, None]] = rows
        self.end[slots] += rows.shape[1]

    def past(self, slots: Ints, ages: range) -> Floats:
        """[age, slot, width]."""
        return self.values[(self.end[slots] - 1 - np.array(ages)[:, None]) % len(self.values), slots]


def as_slice(slots: Ints) -> slice | None:
    """Rising slots, if they are neighbours."""
    first, last = int(slots[0]), int(slots[-1])
    return slice(first, last + 1) if last - first == len(slots) - 1 else None


def grown(values: NDArray[Any], slots: int, fill: Any = 0) -> NDArray[Any]:
    return np.concatenate([values, np.full((slots - len(values), *values.shape[1:]), fill, values.dtype)])
