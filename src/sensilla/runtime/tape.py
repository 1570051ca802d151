"""The latest rows of many streams, in one array."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sensilla.data.runs import Ints


class Tape:
    """Each slot keeps its last `keep` rows in one piece. They move to the front now and then, so a row costs O(1).

    At most `room` rows may be added at a time, and `spare` more may be written past the end.
    """

    def __init__(self, keep: int, room: int, width: int, kind: DTypeLike = np.float32, spare: int = 0) -> None:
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

    def appended(self, slots: Ints, rows: NDArray[Any]) -> NDArray[Any]:
        """Adds [slot, row, width] to rising slots, and returns it after the kept rows: a view, where they keep step."""
        self.extend(slots, count := rows.shape[1])
        ends = self.end[slots]
        if slots[-1] - slots[0] == len(slots) - 1 and (ends == ends[0]).all():
            latest = self.values[slots[0] : slots[-1] + 1, ends[0] - count - self.keep : ends[0]]
            latest[:, self.keep :] = rows
            return latest
        index = self.position(slots)[:, None] + np.arange(-count - self.keep, 0)
        self.flat[index[:, self.keep :]] = rows
        return self.flat.take(index, axis=0)


def grown(values: NDArray[Any], slots: int, fill: Any = 0) -> NDArray[Any]:
    return np.concatenate([values, np.full((slots - len(values), *values.shape[1:]), fill, values.dtype)])
