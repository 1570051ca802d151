"""Filling gaps: readings are hidden in training, and the network corrects the straight line across each gap."""

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.spec import WindowSpec
from sensilla.networks import Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.objectives.squared import Squared
from sensilla.objectives.steps import EachStep, by_channel, interpolated
from sensilla.tasks import Task
from sensilla.tasks.impute import Impute

OUTAGES, SPECKLED = 0.15, 0.2  # shares of the windows in which all channels fail together, and lone samples do


class Lines(nn.Module):
    """Each channel with straight lines across its gaps, and how deep in a gap each step lies."""

    def forward(self, scaled: Tensor) -> Tensor:
        line, depth = interpolated(scaled)
        return torch.cat([line, depth.log1p()], dim=1)


class Filled(Decision):
    def __init__(self, spec: WindowSpec, targets: int) -> None:
        super().__init__()
        self.targets, self.answered = targets, slice(spec.lead, spec.lead + spec.span)

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        own = scaled[:, : self.targets]
        filled = interpolated(own)[0] + by_channel(raw, self.targets) * own.isnan()
        return (scaling.restored(filled)[..., self.answered],)


@OBJECTIVES.register("impute")
class Imputation(Squared):
    """Squared error on hidden readings."""

    forms, output_names = ("around",), ("values",)
    check_examples = 512

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Impute)
        super().__init__(task, spec)
        self.targets, self.gap = len(task.targets), task.gap
        self.front, self.width = Lines(), self.targets * spec.window

    def scaling(self) -> Scaling:
        return Scaling(len(self.spec.channels), keeps_nan=True)

    def member(self, network: Blueprint) -> Member:
        return EachStep(network, Shape(2 * len(self.spec.channels), self.spec.window), self.targets)

    def pair(self, scaled: Tensor, targets: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        hidden = torch.from_numpy(self._hidden(len(scaled), scaled.shape[1], rng or np.random.default_rng(0))).to(
            scaled.device
        )
        inputs = self.front(scaled.masked_fill(hidden, torch.nan))
        corrections = (scaled - inputs[:, : scaled.shape[1]]).masked_fill(~hidden, torch.nan)
        return inputs, corrections[:, : self.targets].mT.flatten(1)

    def _hidden(self, count: int, channels: int, rng: np.random.Generator) -> np.ndarray:
        """About a gap in each channel, which seldom meet. An outage puts them all in one place."""
        length = self.spec.window
        sizes = np.ceil(2 * self.gap * rng.random((count, channels, 1)) ** 1.5)
        starts = rng.random(sizes.shape) * (length + sizes) - sizes
        is_outage = rng.random((count, 1, 1)) < OUTAGES
        sizes, starts = np.where(is_outage, sizes[:, :1], sizes), np.where(is_outage, starts[:, :1], starts)
        fails = (rng.random(sizes.shape) < 0.7) | is_outage | (channels == 1)
        hidden = fails & (starts <= np.arange(length)) & (np.arange(length) < starts + sizes)
        share = (rng.random((count, 1, 1)) < SPECKLED) * rng.random((count, 1, 1)) * 0.3
        return hidden | (rng.random(hidden.shape, np.float32) < share)

    def novelty(self, window: int) -> int:
        return window // 32

    def decision(self) -> Filled:
        return Filled(self.spec, self.targets)

    def calibrate(self, evidence: Evidence) -> Calibration:
        """The correction is kept only as far as it helped on held-out gaps."""
        weights, raw = self.weighed(evidence)
        raw = raw * ~evidence.targets.isnan()
        trust = (raw * evidence.targets.nan_to_num()).sum() / (raw.square().sum() + 1e-30)
        return Calibration(weights * trust.clamp(0.01, 1), self.decision())
