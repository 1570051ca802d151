"""Windows: indices into signals that are stored once, so that a batch is one gather."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sensilla.data import store
from sensilla.data.runs import Floats, Ints, Mask, Runs, spread

PLACES = ("start", "low", "high")


@dataclass(frozen=True)
class Windows:
    """Each window may be moved between its `low` and `high` without changing its meaning."""

    values: Floats  # [sample, channel]
    length: int
    start: Ints
    low: Ints
    high: Ints
    pads: bool = False
    missing: Mask | None = None  # [sample, channel]: gathered as NaN from the step `unheld` on
    unheld: int = 0
    constants: Floats | None = None  # [example, value]: gathered as further channels
    stand_ins: Floats | None = None  # [channel]: what is gathered in place of NaN

    @classmethod
    def of(cls, batch: Floats) -> "Windows":
        """For windows [example, channel, time] that are already cut."""
        count, channels, length = batch.shape
        start = np.arange(count) * length
        return cls(batch.transpose(0, 2, 1).reshape(-1, channels), length, start, start, start + length)

    @classmethod
    def joined(cls, first: "Windows", second: "Windows") -> "Windows":
        """Both, over one array of samples. For windows with no `missing` and no `constants`."""
        size = len(first.values)
        values = store.array((size + len(second.values), first.values.shape[1]), np.float32)
        values[:size], values[size:] = first.values, second.values
        places = {name: np.append(getattr(first, name), getattr(second, name) + size) for name in PLACES}
        stand_ins = second.stand_ins if first.stand_ins is None else first.stand_ins
        return replace(first, values=values, stand_ins=stand_ins, **places)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, index: Ints | Mask | slice) -> "Windows":
        constants = None if self.constants is None else self.constants[index]
        return replace(self, start=self.start[index], low=self.low[index], high=self.high[index], constants=constants)

    @property
    def first(self) -> Ints:
        return np.maximum(self.start, self.low)

    @property
    def end(self) -> Ints:
        return np.minimum(self.start + self.length, self.high)

    def part(self, offset: int, length: int) -> "Windows":
        return replace(self, start=self.start + offset, length=length, unheld=max(0, self.unheld - offset))

    def detached(self, whole: bool) -> "Windows":
        """The same windows, or whole cases, with only the samples that they need."""
        first, end = self.low.min(), self.high.max()
        if not whole:
            first, end = max(first, self.start.min() - self.length), min(end, self.start.max() + 2 * self.length)
        low, high = (own.clip(first, end) - first for own in (self.low, self.high))
        missing = None if self.missing is None else np.array(self.missing[first:end])
        values = np.array(self.values[first:end])
        return replace(self, values=values, missing=missing, start=self.start - first, low=low, high=high)

    def gather(self, index: Ints | slice, shift: Ints | int = 0, length: int | None = None) -> Floats:
        """[example, channel, time]. Unless it pads, a short case repeats, and past the bounds the edge holds."""
        low, size = self.low[index, None], (self.high[index] - self.low[index])[:, None]
        offsets = wanted = (self.start[index] + shift)[:, None] - low + np.arange(length or self.length)
        if is_outside := (offsets[:, :1] < 0).any() or (offsets[:, -1:] >= size).any():
            offsets = offsets.clip(0, np.maximum(size, self.length) - 1) % size
        samples = self.values.take(low + offsets, axis=0)
        if self.missing is not None:
            samples[:, self.unheld :][self.missing.take(low + offsets[:, self.unheld :], axis=0)] = np.nan
        if self.pads and is_outside:
            samples[offsets != wanted] = np.nan
        if self.stand_ins is not None:
            samples = np.where(np.isnan(samples), self.stand_ins, samples)
        if self.constants is not None:
            samples = np.concatenate([samples, self.constants[index, None].repeat(samples.shape[1], axis=1)], axis=2)
        return samples.transpose(0, 2, 1)

    def covered(self) -> Runs:
        """Whether any window holds a sample."""
        return Runs.covering(self.first, self.end, len(self.values))

    def samples(self) -> Iterator[Floats]:
        """The covered samples [sample, channel], in blocks."""
        covered = self.covered()
        for part in store.ranges(*self.values.shape):
            if (kept := covered.spread(part)).any():
                block = self.values[part][kept]
                yield block if self.missing is None else np.where(self.missing[part][kept], np.nan, block)

    def batch_size(self, values: int) -> int:
        """How many windows hold about this many values."""
        return max(1, values // (self.length * self.values.shape[1]))


def covering(cases: Windows) -> tuple[Windows, Ints]:
    """Evenly spaced windows that cover each whole case, and the first of each case's windows."""
    spare = np.maximum(0, cases.high - cases.low - cases.length)
    counts = 1 + -(-spare // cases.length)
    case, place = spread(counts)
    start = cases.low[case] + place * spare[case] // np.maximum(1, counts[case] - 1)
    return replace(cases[case], start=start), counts.cumsum() - counts
