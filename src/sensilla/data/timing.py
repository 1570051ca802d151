"""What a recording's stamps show: its order, rate, gaps, restarts and lost samples."""

from dataclasses import dataclass

import numpy as np

from sensilla.data import store
from sensilla.data.runs import Floats, Ints, Mask
from sensilla.errors import SensillaError

GAP_STEPS = 3.5  # a longer step is a gap; jitter and a lost sample or two stay below it
SHORT_STEP, LOST_STEP, STEADY_SHARE = 0.7, 1.7, 0.85
RESTART_STEPS = 16  # a longer step backwards is a new start; a shorter one is disorder
PACE_STEPS, PACE_TOLERANCE = 64, 0.2
SAMPLED_STEPS = 20_011


@dataclass(frozen=True)
class Timing:
    """What the stamps of one recording show, once they are in order. Each array holds rows."""

    rate: float | None
    peak_rate: float | None  # only where the pace varies
    gaps: Ints
    restarts: Ints
    lost: Ints  # a row for each sample that is missing just before it
    repeats: int


def in_order(seconds: Floats) -> Ints | None:
    """The rows in time order, or None if they already are. Sorting across a restart would shuffle two runs together."""
    back = sum(np.count_nonzero(seconds[1:][part] < seconds[:-1][part]) for part in store.ranges(len(seconds) - 1))
    if not back:
        return None
    order, restarts = store.array((len(seconds),), np.int64), []
    if not (is_reversed := back > 0.3 * len(seconds)):  # else newest first, or shuffled
        limit = -RESTART_STEPS * usual_step(np.abs(_sampled_steps(seconds)))
        for part in store.ranges(len(seconds)):
            restarts += (part.start + np.flatnonzero(_steps(seconds, part) < limit)).tolist()
    for low, high in zip([0, *restarts], [*restarts, len(seconds)], strict=True):
        parts = [slice(low + part.start, low + part.stop) for part in store.ranges(high - low)]
        _sort(seconds, parts[::-1] if is_reversed else parts, order[low:high])
    return order


def _sort(seconds: Floats, parts: list[slice], order: Ints) -> None:
    """Holds back only the rows that a later block may yet come before."""
    earliest = np.minimum.accumulate([np.inf, *(seconds[part].min() for part in parts[:0:-1])])[::-1]
    waiting, done = np.zeros(0, np.int64), 0
    for part, bound in zip(parts, earliest, strict=True):
        waiting = np.append(waiting, np.arange(part.start, part.stop))
        is_ready = seconds[waiting] < bound
        ready, waiting = np.sort(waiting[is_ready], kind="stable"), waiting[~is_ready]
        order[done : done + len(ready)] = ready[np.argsort(seconds[ready], kind="stable")]
        done += len(ready)


def measure(seconds: Floats) -> Timing:
    usual = usual_step(_sampled_steps(seconds))
    breaks, long, steady, repeats = [], [], 0, 0
    for part in store.ranges(len(seconds), 4):
        steps = _steps(seconds, part)
        odd = np.flatnonzero(~is_steady(steps, usual))
        rows, steps = part.start + odd, steps[odd]
        if not np.isfinite(steps).all():
            raise SensillaError("the time column holds an infinite value.")
        breaks.append(rows[(steps < 0) | (steps > GAP_STEPS * usual)])
        long.append(rows[(steps > LOST_STEP * usual) & (steps <= GAP_STEPS * usual)])
        steady, repeats = steady + part.stop - part.start - len(odd), repeats + int((steps == 0).sum())
    broken = np.concatenate(breaks)
    leaps = seconds[broken] - seconds[broken - 1]
    lost = _lost(seconds, np.concatenate(long), usual) if steady > STEADY_SHARE * (len(seconds) - 1) else broken[:0]
    rate = _rate(seconds, broken, len(lost))
    peak = rate and _peak_rate(seconds, round(PACE_STEPS * max(1.0, usual * rate)), rate, broken, lost)
    return Timing(rate, peak, broken[leaps > 0], broken[leaps < 0], lost, repeats - 1)


def is_steady(steps: Floats, usual: float = 1.0) -> Mask:
    return (steps > SHORT_STEP * usual) & (steps < (2 - SHORT_STEP) * usual)


def _steps(seconds: Floats, part: slice) -> Floats:
    """The time since the row before, which is zero for the first."""
    return np.diff(seconds[part.start - 1 : part.stop]) if part.start else np.diff(seconds[part], prepend=seconds[0])


def _sampled_steps(seconds: Floats) -> Floats:
    """All of them, or those of evenly spread stretches: single ones might all fall inside bursts."""
    if len(seconds) <= 4 * SAMPLED_STEPS:
        return np.diff(seconds)
    starts = np.linspace(0, len(seconds) - SAMPLED_STEPS // 4, 16).astype(int)
    return np.concatenate([np.diff(seconds[start : start + SAMPLED_STEPS // 4]) for start in starts])


def _lost(seconds: Floats, long: Ints, usual: float) -> Ints:
    """A double or triple step on a steady clock, with no short one beside it to catch up, is a lost sample."""

    def steps(rows: Ints) -> Floats:
        rows = rows.clip(1, len(seconds) - 1)
        return (seconds[rows] - seconds[rows - 1]) / usual

    alone = long[(steps(long - 1) > SHORT_STEP) & (steps(long + 1) > SHORT_STEP)]
    return np.repeat(alone, steps(alone).round().astype(int) - 1)


def _rate(seconds: Floats, broken: Ints, lost: int) -> float | None:
    """The mean step, up to the last new stamp, is right for rounded stamps and for bursts alike."""
    low, high = np.append(0, broken), np.append(broken, len(seconds))
    durations = seconds[high - 1] - seconds[low]
    if not durations.any():
        return None
    last = np.flatnonzero(durations)[-1]
    tail = seconds[low[last] : high[last]]
    steps = (high - low - 1)[:last].sum() + np.searchsorted(tail, tail[-1])
    return float((steps + lost) / durations.sum())


def _peak_rate(seconds: Floats, span: int, rate: float, broken: Ints, lost: Ints) -> float | None:
    """The highest rate of a clock whose pace varies, as a phone's does. Jitter evens out within a span."""
    knots = np.arange(0, len(seconds), span)
    whole = np.diff(np.searchsorted(broken, knots, "right")) == 0
    samples = span + np.diff(np.searchsorted(lost, knots, "right"))
    paces = (np.diff(seconds[knots]) * rate / samples)[whole]
    if len(paces) < 4 or (np.abs(paces - 1) > PACE_TOLERANCE).mean() < 0.05:
        return None
    return rate / max(float(np.quantile(paces, 0.05)), 1 / 16)


def usual_step(steps: Floats) -> float:
    """The usual wait for a new stamp. Where samples come in bursts, the wait between bursts."""
    forward = steps[steps > 0]
    if not len(forward):
        return np.inf
    usual, long = np.quantile(forward[:: max(1, len(forward) // 99_991)], [0.5, 0.97], method="lower")
    return float(max(usual, long / 2) if long > GAP_STEPS * usual else usual)
