"""From one machine's held-out running, in the order of time, to its normal and its alarm's thresholds."""

import math

import numpy as np
import torch
from torch import Tensor

from sensilla.data.runs import Floats, Ints, Mask, Runs, changes
from sensilla.objectives.normal import Normal, Recent, independent, signs
from sensilla.tasks.anomaly import latched

FAR_OUT, MOST_FAULTS = 7.0, 0.2
BULK = 0.9  # the quantile from which the tail is extrapolated
MARGIN = 1.0  # how much further a machine goes in time than a very short history shows


def stand_out(recent: Recent, spans: Tensor) -> Mask:
    """Faults in the training data: far from the bulk, and unlike a normal state, not recurring all through it."""
    (count, channels, window), identity = recent.level.shape, torch.eye(recent.level.shape[1])
    values = torch.cat([*signs(recent, spans, identity, identity).values()], dim=2)
    values = torch.where(values.isnan(), values.nanmedian(dim=0).values, values).nan_to_num()
    low, middle, high = values[:: 1 + count * channels // 2**15].quantile(torch.tensor([0.15, 0.5, 0.85]), dim=0)
    spread = torch.maximum((high - low) / 2.07, 0.05 * values.std(dim=0)) + 1e-3
    distance = ((values - middle).abs() / spread).amax(dim=(1, 2)).numpy()
    for bar in (FAR_OUT * 2**power for power in range(4) if window > 1):
        start = np.flatnonzero(distance > bar)
        far = Runs.covering((start - window // 4).clip(0), (start + window // 4 + 1).clip(max=count), count)
        episodes = np.bincount(far.low[far.values] * 4 // count, minlength=4)
        if far.total() <= MOST_FAULTS * count and episodes.min() < 2:
            return far.spread()
    return np.zeros(count, bool)


def cross_fitted(recent: Recent, spans: Tensor, fold: Ints) -> tuple[Normal, Floats]:
    """The normal of all the examples, and each one's score under the normal of the other folds."""
    fold = fold if len(np.unique(fold)) > 1 else np.arange(len(fold)) * 4 // len(fold)
    scores = torch.empty(len(fold))
    for inside in (torch.from_numpy(fold == own) for own in np.unique(fold)):
        scores[inside] = Normal.of(recent[~inside], spans).distance(recent[inside], spans)[0]
    return Normal.of(recent, spans), scores.numpy()


def bars(scores: Floats, opens: Mask, allowed: float, counts_episodes: bool, holds: bool) -> tuple[Tensor, bool]:
    """Where an alarm starts and ends, for so many false samples or episodes; and whether that is extrapolated."""
    middle, bulk = np.quantile(scores, [0.5, BULK])

    def lower(bar: float) -> float:
        return min(bar, (middle + bar) / 2) if holds else bar

    def alarms(bar: float) -> int:
        on = latched((scores > bar) * 1 + (scores > lower(bar)), opens)
        return int((on & (changes(on) | opens)).sum() if counts_episodes else on.sum())

    falling = np.unique(np.quantile(scores, 1 - np.geomspace(0.5, 0.5 / len(scores), 120), method="higher"))[::-1]
    too_low = next((place for place, own in enumerate(falling) if alarms(own) > allowed), len(falling))
    bar = float(falling[max(0, too_low - 1)])
    # Few independent values seldom reach as high as the next will, so an exponential tail stands in for them.
    shown = allowed if counts_episodes else allowed * float(independent(torch.from_numpy(scores))) / len(scores)
    if (is_thin := shown < 3) and (scores > bulk).any():
        bar = max(bar, bulk + (scores[scores > bulk] - bulk).mean() * math.log(max(1, alarms(bulk) / allowed)))
    bar = max(bar, 1e-3) * (1 + 1e-4 + MARGIN * math.exp(-shown))
    return torch.tensor([bar, lower(bar)]).float(), is_thin
