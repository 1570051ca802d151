"""Bringing one stretch of readings to a steady rate, a push at a time.

The samples are the same however the readings are cut into pushes. Each is given out once the readings are
`LATENESS` samples past it, at the lower of the two rates.
"""

from fractions import Fraction

import numpy as np

from sensilla.data.runs import Floats, Ints, Mask

LATENESS = 10
LARGEST_READING = 1e30


def hold(values: Floats, starts: Ints) -> Mask | None:
    """Carries each channel's last reading forward, in place, but not into the rows in `starts`.

    To go on from an earlier push, begin with its last row. Returns which cells had no reading, if any.
    """
    if values.min() > -LARGEST_READING and values.max() < LARGEST_READING:
        return None
    missing = ~(np.abs(values) < LARGEST_READING)
    values[missing] = np.nan
    rows = np.arange(len(values))
    for channel in np.flatnonzero(missing.any(axis=0)):
        source = rows * ~missing[:, channel]
        source[starts] = starts
        values[:, channel] = values[np.maximum.accumulate(source), channel]
    return missing


def fraction(ratio: float) -> Fraction:
    return Fraction(ratio).limit_denominator(max(200, round(2 / ratio)))


class Aligner:
    """Puts readings on the ticks of a steady clock, then resamples those by `ratio` through a low-pass filter."""

    def __init__(self, channels: int, ratio: float, interpolates: bool = False) -> None:
        (self.up, self.down), self.interpolates = fraction(ratio).as_integer_ratio(), interpolates
        self.reach = LATENESS * max(self.up, self.down) if self.up != self.down else 0
        self.filter = _low_pass(self.up, self.reach) if self.reach else None
        self.last: tuple[Floats, Floats] = np.zeros(0), np.zeros((0, channels), np.float32)
        self.recent = np.zeros((0, channels))
        self.ticks = self.given = 0

    def push(self, values: Floats, ticks: Floats) -> Floats:
        """Takes readings [row, channel] with their rising ticks, from 0. Returns the samples that are now final."""
        self.recent = np.concatenate([self.recent, self._on_ticks(values, ticks)])
        return self._resampled(-(-(self.ticks * self.up - self.reach) // self.down))

    def finish(self) -> Floats:
        """The last samples, as if the last reading held."""
        return self._resampled(self.length(self.ticks))

    def source(self, samples: Ints, ticks: Floats, is_delayed: bool = False) -> Ints:
        """Which of the readings at these ticks each sample lies at, or if delayed, is the last to go into it."""
        tick = (samples * self.down + self.reach) // self.up if is_delayed else samples * self.down / self.up
        if is_delayed and self.interpolates:
            return np.searchsorted(ticks, tick).clip(max=len(ticks) - 1)
        return np.searchsorted(ticks, tick, "right") - 1

    def length(self, ticks: int) -> int:
        return -(-ticks * self.up // self.down)

    def _on_ticks(self, values: Floats, ticks: Floats) -> Floats:
        ticks, values = np.concatenate([self.last[0], ticks]), np.concatenate([self.last[1], values])
        wanted = np.arange(self.ticks, int(ticks[-1]) + 1)
        self.last, self.ticks = (ticks[-1:], values[-1:]), int(ticks[-1]) + 1
        if self.interpolates:
            return np.stack([np.interp(wanted, ticks, channel) for channel in values.T], axis=1)
        return values[np.searchsorted(ticks, wanted, "right") - 1]

    def _resampled(self, until: int) -> Floats:
        """`recent` begins on a tick that is also a sample, early enough for the filter to see all that it needs."""
        if until <= self.given:
            return self.recent[:0]
        first, samples = self.ticks - len(self.recent), self.recent
        if self.filter is not None:
            from scipy.signal import resample_poly

            samples = resample_poly(samples, self.up, self.down, window=self.filter, padtype="edge")
        offset = first * self.up // self.down
        samples, self.given = samples[self.given - offset : until - offset], until
        needed = max(0, (until * self.down - self.reach) // self.up // self.down * self.down)
        self.recent = self.recent[needed - first :]
        return samples


def _low_pass(up: int, reach: int) -> Floats:
    """Every phase passes a level unchanged: otherwise their ripple would turn a large offset into a tone."""
    taps = np.sinc(np.linspace(-LATENESS, LATENESS, 2 * reach + 1)) * np.kaiser(2 * reach + 1, 5.0)
    phase = np.arange(len(taps)) % up
    return taps / np.bincount(phase, taps)[phase] / up
