"""Each device's last rows: for the dashboard, for drift, and to warm another model or the next process."""

import numpy as np

from sensilla.data.runs import Floats, Ints
from sensilla.runtime.live.intake import Pushed
from sensilla.runtime.tape import Tape, grown

PLACE, FLAGS, STOPPED = -3, -2, -1  # columns after the channels


class History:
    def __init__(self, channels: int, keep: int) -> None:
        self.tape, self.keep = Tape(keep, keep, channels + 3, np.float64, 0), keep
        self.count = np.zeros(0, np.int64)
        self.free: list[int] = []

    def new(self) -> int:
        if not self.free:
            self.free = list(range(size := len(self.count) * 5 // 4 + 1))[len(self.count) :][::-1]
            self.tape.grow(size)
            self.count = grown(self.count, size)
        self.count[slot := self.free.pop()] = 0
        return slot

    def add(self, slots: Ints, counts: Ints, rows: Floats) -> None:
        behind = np.arange(len(rows)) - np.repeat(counts.cumsum(), counts)
        self.tape.extend(slots, np.minimum(counts, self.keep))
        index, is_kept = np.repeat(self.tape.position(slots), counts) + behind, behind >= -self.keep
        self.tape.flat[index[is_kept]] = rows[is_kept]
        self.count[slots] += counts

    def last(self, slot: int, most: int | None = None) -> Floats:
        end = self.tape.end[slot]
        return self.tape.values[slot, end - min(self.count[slot], most or self.keep, self.keep) : end].copy()

    def blocks(self, slots: Ints, ago: Ints, length: int) -> Floats:
        """[slot, time, column], each ending so many rows ago."""
        return self.tape.flat[(self.tape.position(slots) - ago)[:, None] + np.arange(-length, 0)]


def as_rows(pushed: Pushed, places: Floats) -> Floats:
    rows = np.empty((len(places), pushed.values.shape[1] + 3))
    rows[:, :PLACE], rows[:, PLACE], rows[:, FLAGS] = pushed.values, places, pushed.flags
    rows[:, STOPPED] = 0 if pushed.idle is None else pushed.idle
    return rows


def as_pushed(rows: Floats, is_timed: bool, idles: bool) -> Pushed:
    flags, stopped = rows[:, FLAGS].astype(int), rows[:, STOPPED].astype(int)
    return Pushed(rows[:, :PLACE], rows[:, PLACE] if is_timed else None, flags, stopped if idles else None)
