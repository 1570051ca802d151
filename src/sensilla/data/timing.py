"""What a recording's stamps show: its rate, gaps, restarts and lost samples."""

from dataclasses import dataclass

import numpy as np

from sensilla.data.recordings import Floats, Ints, Mask
from sensilla.errors import SensillaError

GAP_STEPS = 3.5  # a longer step is a gap; jitter and a lost sample or two stay below it
RESTART_STEPS = 16  # a longer step backwards is a new start; a shorter one is disorder


@dataclass(frozen=True)
class Timing:
    """What the stamps of one recording show. The masks follow `order`."""

    order: Ints | None
    rate: float | None
    gaps: Mask
    restarts: Mask
    steps: Floats
    lost: Ints  # samples missing just before each row


def measure(seconds: Floats) -> Timing:
    steps = np.diff(seconds, prepend=seconds[0])
    order, restarts = None, np.zeros(len(seconds), bool)
    if not np.isfinite(steps).all():
        raise SensillaError("the time column holds an infinite value.")
    if (steps < 0).any():
        # Sorting across a restart would shuffle two runs together.
        restarts = steps < -RESTART_STEPS * usual_step(np.abs(steps))
        if (steps < 0).mean() > 0.3:  # newest first, or shuffled
            restarts[:] = False
        order = np.lexsort((seconds, restarts.cumsum()))
        steps = np.diff(seconds[order], prepend=seconds[order[0]])
    usual = usual_step(steps)
    gaps = steps > GAP_STEPS * usual
    lost = _lost(steps / usual) * ~gaps
    regular = steps[1:][~(gaps | restarts)[1:]]
    moved = np.flatnonzero(regular)
    # The mean step, up to the last new stamp, is right for rounded stamps and for bursts alike.
    rate = float((moved[-1] + 1 + lost.sum()) / regular.sum()) if len(moved) else None
    return Timing(order, rate, gaps, restarts, steps, lost)


def _lost(steps: Floats) -> Ints:
    """A double or triple step on a steady clock, with no short one beside it to catch up, is a lost sample."""
    lost = np.zeros(len(steps), np.int8)
    long = np.flatnonzero((steps > 1.7) & (steps <= GAP_STEPS))
    if len(long) and (np.abs(steps[1:] - 1) < 0.3).mean() > 0.85:
        alone = (steps[np.maximum(long - 1, 1)] > 0.7) & (steps[np.minimum(long + 1, len(steps) - 1)] > 0.7)
        lost[long[alone]] = np.round(steps[long[alone]]) - 1
    return lost


def usual_step(steps: Floats) -> float:
    """The usual wait for a new stamp. Where samples come in bursts, the wait between bursts."""
    forward = steps[steps > 0]
    if not len(forward):
        return np.inf
    usual, long = np.quantile(forward[:: max(1, len(forward) // 99_991)], [0.5, 0.97], method="lower")
    return float(max(usual, long / 2) if long > GAP_STEPS * usual else usual)
