"""Windows: indices into signals that are stored once, so that a batch is one gather."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from sensilla.data.recordings import Floats, Ints, Mask, spans
from sensilla.data.signals import Signals
from sensilla.errors import count

MAX_WINDOW = 2**17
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
        return self.values.take(low + offsets, axis=0).transpose(0, 2, 1)

    def covered(self) -> Mask:
        """[sample]: whether any window holds it."""
        return covered(len(self.values), self.start, self.end)

    def batch_size(self, values: int) -> int:
        """How many windows hold about this many values."""
        return max(1, values // (self.length * self.values.shape[1]))


def cut(signals: Signals, window: int, hop: int | None) -> Windows:
    """A window every `hop` samples in each stretch, or with no hop, one for each stretch."""
    low, high = spans(signals.stretch_starts)
    stretch, place = _spread(_counts(high - low, window, hop))
    windows = Windows(signals.values, window, low[stretch] + place * (hop or 0), low[stretch], high[stretch])
    if signals.silent is None or hop is None:
        return windows
    # A window that is mostly held values says nothing about its time.
    return windows[2 * count_between(signals.silent, windows.start, windows.end) <= window]


def left_out(signals: Signals, windows: Windows, hop: int | None) -> list[str]:
    """Notes on the stretches and windows that `cut` could not use."""
    low, high = spans(signals.stretch_starts)
    lengths = high - low
    notes = []
    if hop and len(short := lengths[lengths < windows.length]):
        notes.append(
            f"Left out {count(int(short.sum()), 'sample')} in {count(len(short), 'piece')} "
            f"shorter than the window of {windows.length:,}."
        )
    if silent := int(_counts(lengths, windows.length, hop).sum()) - len(windows):
        notes.append(f"Left out {count(silent, 'window')} with no readings for over half the time.")
    return notes


def _counts(lengths: Ints, window: int, hop: int | None) -> Ints:
    return np.maximum(0, (lengths - window) // hop + 1) if hop else np.ones(len(lengths), np.int64)


def covering(cases: Windows) -> tuple[Windows, Ints]:
    """Evenly spaced windows that cover each whole case, and the first of each case's windows."""
    spare = np.maximum(0, cases.high - cases.low - cases.length)
    counts = 1 + -(-spare // cases.length)
    case, place = _spread(counts)
    start = cases.low[case] + place * spare[case] // np.maximum(1, counts[case] - 1)
    return replace(cases[case], start=start), counts.cumsum() - counts


def covered(size: int, start: Ints, end: Ints) -> Mask:
    return (np.bincount(start, minlength=size + 1) - np.bincount(end, minlength=size + 1)).cumsum()[:size] > 0


def count_between(mask: Mask, start: Ints, end: Ints) -> Ints:
    marked = np.flatnonzero(mask)
    return np.searchsorted(marked, end) - np.searchsorted(marked, start)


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
