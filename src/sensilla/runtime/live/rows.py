"""Samples on their way into streams."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sensilla.data.align import LARGEST_READING
from sensilla.data.runs import Floats, Ints, Mask

OPENS = 1  # a stretch
IDLE = 2  # by `--active`
MARKED = 4  # an instant to answer for
SILENT = 8  # no channel had a reading
ADDED = 16  # it is no row of the input, but stands for a lost sample


@dataclass(frozen=True)
class Rows:
    """Each stream's rows lie together, in order."""

    slot: Ints
    values: Floats  # [row, channel], with NaN for no reading
    place: Floats  # seconds, or the row's number from 1
    flags: Ints

    @classmethod
    def of(cls, slot: Ints, values: Floats, place: Floats, flags: Ints | int = 0) -> "Rows":
        flags = np.zeros(len(values), np.int64) | flags
        if not (is_read := np.abs(values) < LARGEST_READING).all():
            values, flags = np.where(is_read, values, np.nan), flags | SILENT * ~is_read.any(axis=1)
        return cls(slot, values, place, flags)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__annotations__))

    def __len__(self) -> int:
        return len(self.slot)

    def __getitem__(self, index: Ints | Mask | slice) -> "Rows":
        return Rows(self.slot[index], self.values[index], self.place[index], self.flags[index])

    def have(self, flag: int) -> Mask:
        return self.flags & flag > 0
