"""One stream's clock: order, gaps, lost samples, and another rate than the model's."""

import itertools
from dataclasses import replace

import numpy as np

from sensilla.data import align, timing
from sensilla.data.recordings import RATE_TOLERANCE
from sensilla.data.runs import Floats, Ints, Mask, spans
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError
from sensilla.runtime.live.rows import ADDED, MARKED, OPENS, Rows

FEWEST_STAMPS, MOST_STAMPS = 8, 256  # by which the rate is checked


class OtherRateError(SensillaError):
    def __init__(self, shown: float, wanted: float) -> None:
        super().__init__(
            f"the stamps show {shown:.4g} samples a second, not {wanted:g}. "
            f"Give the stream their rate, as in model.stream(rate={shown:.4g}), and they are resampled."
        )
        self.rate = float(f"{shown:.4g}")


class Pace:
    """The rules of `timing.measure`, from the past alone. The last `patience` rows wait for any that come late."""

    def __init__(self, spec: WindowSpec, rate: float | None, patience: int = 0) -> None:
        self.spec, self.rate, self.is_given, self.patience = spec, rate, rate is not None, patience
        self.stamps: Floats = np.zeros(0)
        self.waiting: Rows | None = None
        self.place, self.flags = np.nan, 0  # of the last row that went on
        self.step, self.burst, self.steps, self.steady = 1.0, 1, 0, 0

    def check(self, seconds: Floats) -> None:
        """Refuses another rate, before anything has changed."""
        if len(self.stamps) >= MOST_STAMPS:
            return
        stamps = np.append(self.stamps, seconds[:MOST_STAMPS])
        is_plain = self.is_given and len(stamps) and abs((stamps[-1] - stamps[0]) * self.rate - len(stamps) + 1) < 1
        distinct = 0 if is_plain else len(np.unique(stamps))
        if distinct >= FEWEST_STAMPS and (own := measured(stamps).rate):
            allowed = np.log(2) if self.spec.by_row and not _is_steady(stamps) else RATE_TOLERANCE + 2 / distinct
            if self.is_given and self.rate and abs(np.log(own / self.rate)) > allowed:
                raise OtherRateError(own, self.rate)
            self.rate = self.rate if self.is_given else own
        self.stamps = stamps

    def resume(self, seconds: Floats) -> None:
        self.stamps = seconds[-MOST_STAMPS:].copy()
        if not self.rate and len(np.unique(seconds)) >= FEWEST_STAMPS:
            self.rate = measured(seconds).rate

    @property
    def after(self) -> float:
        """The time from which steady rows may go straight on, or NaN if none may."""
        return np.nan if self.patience or self.waiting else self.place

    def passed(self, count: int, place: float, step: float, flags: int) -> None:
        """So many steady rows went on. The rest describes the last."""
        self.place, self.flags, self.step, self.burst = place, flags, step, 1
        self.steps, self.steady = self.steps + count, self.steady + count

    def take(self, rows: Rows, is_final: bool = False) -> Rows:
        rows = Rows.joined([self.waiting, rows]) if self.waiting else rows
        if not (self.rate and len(rows)):
            return rows
        steps = self._steps(rows)
        if steps.min() < 0:
            restarts = np.cumsum(steps < -timing.RESTART_STEPS * self.burst)
            steps = self._steps(rows := rows[np.lexsort((rows.place, restarts))])
        is_long = (steps > timing.LOST_STEP) & (steps <= timing.GAP_STEPS)
        # A long step is a lost sample only if no short one follows to catch up.
        ready = len(rows) if is_final else max(0, len(rows) - max(self.patience, int(is_long[-1])))
        self.waiting = rows[np.arange(ready, len(rows))]  # a copy: the caller may fill its buffer again
        if not ready:
            return rows[:0]
        return self._placed(rows[:ready], steps[:ready], is_long[:ready], np.append(steps[1:], 1)[:ready])

    def _steps(self, rows: Rows) -> Floats:
        assert self.rate
        first = rows.place[0] - 1 / self.rate if np.isnan(self.place) else self.place
        return (rows.place - np.concatenate([[first], rows.place[:-1]])) * self.rate

    def _placed(self, rows: Rows, steps: Floats, is_long: np.ndarray, following: Floats) -> Rows:
        is_steady, numbers = timing.is_steady(steps), np.arange(len(rows))
        if is_steady.all():
            self.passed(len(rows), rows.place[-1], steps[-1], rows.flags[-1])
            return rows
        last = replace(rows[:1], place=np.array([self.place]), flags=np.array([self.flags]))
        # Samples that share a stamp earn the next one a longer wait.
        bursts = numbers + 1 - np.maximum.accumulate(np.where(np.abs(steps) > 0.3, numbers, -self.burst))
        scale, before = np.append(self.burst, bursts[:-1]), np.append(self.step, steps[:-1])
        steady = self.steady + is_steady.cumsum()
        is_lost = is_long & (np.minimum(before, following) > timing.SHORT_STEP)
        is_lost &= steady + 2 > timing.STEADY_SHARE * (self.steps + numbers + 1)
        is_gap = steps > timing.GAP_STEPS * scale
        is_bridged = is_gap & (steps - 1 <= self.spec.bridge * (self.rate or 0) / (self.spec.rate or np.inf) + 0.5)
        lost = np.where(is_lost | (is_bridged & (self.spec.unheld != "nothing")), steps.round() - 1, 0).astype(int)
        opens = (is_gap & ~is_bridged) | (steps < -timing.RESTART_STEPS * scale)
        self.place, self.flags, self.step, self.burst = rows.place[-1], rows.flags[-1], steps[-1], bursts[-1]
        self.steps, self.steady = self.steps + len(rows), steady[-1]

        rows = Rows.joined([last, replace(rows, flags=rows.flags | OPENS * opens)])
        source = np.repeat(np.arange(len(rows)), np.append(lost, 0) + 1)
        rows, is_added = rows[source[1:]], np.diff(source) == 0
        rows.values[is_added] = np.nan
        rows.flags[is_added] = rows.flags[is_added] & ~(OPENS | MARKED) | ADDED
        return rows


def measured(stamps: Floats) -> timing.Timing:
    order = timing.in_order(stamps)
    return timing.measure(stamps if order is None else stamps[order])


def pass_steady(paces: list[Pace], rows: Rows, low: Ints, high: Ints) -> Mask:
    """Which streams' rows go on as they are, found for all at once."""
    before = np.roll(rows.place, 1)
    before[low] = [own.after for own in paces]
    steps = (rows.place - before) * np.repeat([own.rate or np.nan for own in paces], high - low)
    is_steady, last = np.logical_and.reduceat(timing.is_steady(steps), low), high - 1
    facts = (own.tolist() for own in (high - low, rows.place[last], steps[last], rows.flags[last]))
    for pace, *own in itertools.compress(zip(paces, *facts, strict=True), is_steady.tolist()):
        pace.passed(*own)
    return is_steady


def _is_steady(stamps: Floats) -> bool:
    steps = np.diff(stamps)
    return bool(timing.is_steady(steps / timing.usual_step(steps)).mean() > timing.STEADY_SHARE)


class Resampler:
    """Rows at another rate, as samples at the model's. Each takes its place and its flags from one of the rows."""

    def __init__(self, spec: WindowSpec, ratio: float) -> None:
        is_held = spec.resampling == "held"
        self.spec, self.ratio = spec, 1.0 if is_held else ratio
        self.ticks_per_row = float(align.fraction(ratio)) if is_held else 1.0
        self.recent: Rows | None = None

    def take(self, rows: Rows, is_final: bool = False) -> Rows:
        parts = [rows[:0]]
        for low, high in zip(*spans(rows.have(OPENS) | (np.arange(len(rows)) == 0)), strict=True) if len(rows) else []:
            parts += [*(self._finish() if rows.flags[low] & OPENS else []), self._push(rows[low:high])]
        return Rows.joined(parts + (self._finish() if is_final else []))

    def _push(self, rows: Rows) -> Rows:
        if self.recent is None:
            self.aligner, self.count, self.source = align.Aligner(rows.values.shape[1], self.ratio), 0, -1
        self.recent = Rows.joined([self.recent or rows[:0], replace(rows, values=rows.values.astype(np.float32))])
        align.hold(self.recent.values, np.zeros(1, int))
        self.count += len(rows)
        return self._placed(self.aligner.push(self.recent.values[-len(rows) :], self._ticks[-len(rows) :]))

    def _finish(self) -> list[Rows]:
        last = [] if self.recent is None else [self._placed(self.aligner.finish())]
        self.recent = None
        return last

    @property
    def _ticks(self) -> Floats:
        return (np.arange(self.count - len(self.recent or ()), self.count) * self.ticks_per_row).round(6)

    def _placed(self, samples: Floats) -> Rows:
        assert self.recent is not None
        aligner, offset = self.aligner, self.count - len(self.recent)
        numbers = np.arange(aligner.given - len(samples), aligner.given)
        source = aligner.source(numbers, self._ticks, self.spec.resampling == "delayed")
        before = np.append(self.source - offset, source)[:-1]
        marks, rows = np.append(0, self.recent.have(MARKED).cumsum()), self.recent[source]
        flags = rows.flags & ~(OPENS | MARKED) | OPENS * (numbers == 0) | ADDED * (source == before)
        flags |= MARKED * (marks[source + 1] > marks[before + 1])
        if len(source):
            self.source, self.recent = offset + int(source[-1]), self.recent[int(source[-1]) :]
        return Rows(rows.slot, samples, rows.place, flags)
