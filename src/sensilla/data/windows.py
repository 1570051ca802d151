"""Windows: indices into signals that are stored once, so that a batch is one gather."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from sensilla.data import store
from sensilla.data.runs import Floats, Ints, Mask, Runs
from sensilla.data.signals import Signals
from sensilla.errors import count

MAX_WINDOW = 2**17
MOST_WINDOWS = 2**20  # that are learned from and scored
SHORTEST_WINDOW, LONGEST_CHOSEN_WINDOW = 4, 1024


class WindowSpec(BaseModel, frozen=True, defer_build=True):
    """An input of a model: float32 [example, channel, time] in the sensor's own units."""

    kind: Literal["windows"] = "windows"
    channels: list[str] = Field(min_length=1)
    units: list[str | None]
    rate: float | None = Field(gt=0)
    window: int = Field(gt=0, le=MAX_WINDOW)
    hop: int | None = Field(gt=0)  # none: each recording is one case


@dataclass(frozen=True)
class Windows:
    """Each window may be moved between its `low` and `high` without changing its meaning."""

    values: Floats  # [sample, channel]
    length: int
    start: Ints
    low: Ints
    high: Ints
    stand_ins: Floats | None = None  # [channel]: what is gathered in place of NaN

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, index: Ints | Mask) -> "Windows":
        return replace(self, start=self.start[index], low=self.low[index], high=self.high[index])

    @property
    def end(self) -> Ints:
        return np.minimum(self.start + self.length, self.high)

    def gather(self, index: Ints | slice, shift: Ints | int = 0, length: int | None = None) -> Floats:
        """[example, channel, time]. A case shorter than the window repeats; past the bounds, the edge holds."""
        low, size = self.low[index, None], (self.high[index] - self.low[index])[:, None]
        offsets = (self.start[index] + shift)[:, None] - low + np.arange(length or self.length)
        if (offsets[:, :1] < 0).any() or (offsets[:, -1:] >= size).any():
            offsets = offsets.clip(0, np.maximum(size, self.length) - 1) % size
        samples = self.values.take(low + offsets, axis=0)
        if self.stand_ins is not None:
            samples = np.where(np.isnan(samples), self.stand_ins, samples)
        return samples.transpose(0, 2, 1)

    def covered(self) -> Runs:
        """Whether any window holds a sample."""
        return Runs.covering(self.start, self.end, len(self.values))

    def samples(self) -> Iterator[Floats]:
        """The covered samples [sample, channel], in blocks."""
        covered = self.covered()
        for part in store.ranges(*self.values.shape):
            yield self.values[part][covered.spread(part)]

    def batch_size(self, values: int) -> int:
        """How many windows hold about this many values."""
        return max(1, values // (self.length * self.values.shape[1]))


@dataclass(frozen=True)
class Grid:
    """A window every `hop` samples in each stretch, or with no hop, one for each stretch."""

    signals: Signals
    window: int
    hop: int | None

    @property
    def counts(self) -> Ints:
        lengths = self.signals.stretches.lengths
        return np.maximum(0, (lengths - self.window) // self.hop + 1) if self.hop else np.ones(len(lengths), np.int64)

    @property
    def thinning(self) -> int:
        return -(-int(self.counts.sum()) // MOST_WINDOWS) if self.hop else 1

    def cut(self, part: slice | None = None) -> Windows:
        """These windows, or else all of them, evenly thinned where there are too many."""
        counts, stretches = self.counts, self.signals.stretches
        every = Runs.numbered(counts.cumsum() - counts, int(counts.sum()))
        numbers = np.arange(*(part or slice(None, None, self.thinning or 1)).indices(every.size))
        stretch = every.place(numbers)
        low, high = stretches.low[stretch], stretches.high[stretch]
        start = low + (numbers - every.low[stretch]) * (self.hop or 0)
        windows = Windows(self.signals.values, self.window, start, low, high)
        if self.signals.silent is None or self.hop is None:
            return windows
        # A window that is mostly held values says nothing about its time.
        return windows[2 * self.signals.silent.total(windows.start, windows.end) <= self.window]

    def chunks(self) -> Iterator[Windows]:
        return filter(len, map(self.cut, store.ranges(int(self.counts.sum()), 4)))

    def left_out(self) -> list[str]:
        """Notes on the stretches and windows that cannot be used."""
        lengths, notes = self.signals.stretches.lengths, []
        if self.hop and len(short := lengths[lengths < self.window]):
            notes.append(
                f"Left out {count(int(short.sum()), 'sample')} in {count(len(short), 'piece')} "
                f"shorter than the window of {self.window:,}."
            )
        if self.signals.silent and (silent := int(self.counts.sum()) - sum(map(len, self.chunks()))):
            notes.append(f"Left out {count(silent, 'window')} with no readings for over half the time.")
        return notes

    def thinned(self) -> list[str]:
        return [f"Of {self.counts.sum():,} windows, one in {self.thinning:,} is used."] if self.thinning > 1 else []


def covering(cases: Windows) -> tuple[Windows, Ints]:
    """Evenly spaced windows that cover each whole case, and the first of each case's windows."""
    spare = np.maximum(0, cases.high - cases.low - cases.length)
    counts = 1 + -(-spare // cases.length)
    case, place = _spread(counts)
    start = cases.low[case] + place * spare[case] // np.maximum(1, counts[case] - 1)
    return replace(cases[case], start=start), counts.cumsum() - counts


def _spread(counts: Ints) -> tuple[Ints, Ints]:
    """For counts 2, 3: the owners 0, 0, 1, 1, 1 and the places 0, 1, 0, 1, 2."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def choose_length(run_lengths: Ints, run_kinds: Ints) -> int:
    """The longest power of two that fits four times into a usual run of one label, and leaves enough windows.

    Longer windows are nearly always more accurate, until they straddle labels or starve training.
    """
    usual = np.median(run_lengths)
    briefest = min(np.median(run_lengths[run_kinds == kind]) for kind in np.unique(run_kinds))
    limit = min(usual / 4, max(briefest, usual / 16), run_lengths.sum() / 200, LONGEST_CHOSEN_WINDOW)
    return 2 ** int(np.log2(max(limit, min(16, usual / 2), 1)))
