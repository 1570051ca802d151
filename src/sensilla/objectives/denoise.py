"""Denoising: a reading is moved towards what its neighbours say, as far as the noise explains their difference."""

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.spec import WindowSpec
from sensilla.networks import Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.objectives.squared import Squared
from sensilla.objectives.steps import BlindSpot, Masked, by_channel, interpolated
from sensilla.tasks import Task
from sensilla.tasks.denoise import Denoise

NEARBY, CHANCE = 9, 2.0  # a local variance must be so many times the usual one to count as a transient


class Bridged(nn.Module):
    def forward(self, scaled: Tensor) -> Tensor:
        return interpolated(scaled)[0]


class Shrunk(Decision):
    """By Tweedie's formula, the share to remove is the noise's part of the variance around the blind estimate."""

    noise: Tensor
    usual: Tensor

    def __init__(self, spec: WindowSpec) -> None:
        super().__init__()
        self.answered = slice(spec.lead, spec.lead + spec.span)
        self.register_buffer("noise", torch.zeros(len(spec.channels), 1))
        self.register_buffer("usual", torch.ones(len(spec.channels), 1))

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        blind = by_channel(raw, len(self.noise))
        surprise = torch.where(scaled.isnan(), 0.0, scaled - blind)
        local = nn.functional.avg_pool1d(surprise.square(), NEARBY, 1, NEARBY // 2) / CHANCE
        values = blind + surprise * (1 - self.noise / torch.maximum(local, self.usual))
        return scaling.restored(values)[..., self.answered], scaling.restored(blind)[..., self.answered]


@OBJECTIVES.register("denoise")
class Denoising(Squared):
    """Squared error of each reading from its neighbours."""

    forms, output_names = ("next", "whole"), ("values", "blind")
    check_examples = 256

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Denoise)
        super().__init__(task, spec)
        self.task, self.front, self.width = task, Bridged(), len(spec.channels) * spec.window

    def scaling(self) -> Scaling:
        return Scaling(len(self.spec.channels), keeps_nan=True)

    def member(self, network: Blueprint) -> Member:
        return (BlindSpot if network.form == "next" else Masked)(
            network, Shape(*self.spec.shape), len(self.spec.channels)
        )

    def pair(self, scaled: Tensor, targets: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """A reading beside a gap is no target: the line across the gap would give it away."""
        padded = nn.functional.pad(scaled, (1, 1), value=torch.nan)
        wanted = scaled + 0 * (padded[..., :-2] + padded[..., 2:])
        wanted[..., : self.spec.lead] = wanted[..., self.spec.lead + self.spec.span :] = torch.nan
        return self.front(scaled), wanted.mT.flatten(1)

    def novelty(self, window: int) -> int:
        return window // 8

    def decision(self) -> Shrunk:
        return Shrunk(self.spec)

    def calibrate(self, evidence: Evidence) -> Calibration:
        (weights, raw), decision = self.weighed(evidence), self.decision()
        squares = by_channel(evidence.targets - raw, len(decision.noise)).square().transpose(0, 1).flatten(1)
        # The median leaves transients out. For a normal error it is 0.455 of the variance.
        usual = torch.minimum(squares.nanmean(dim=1), squares.nanmedian(dim=1).values / 0.455).nan_to_num(1.0)
        decision.usual = usual.unsqueeze(1) + 1e-12
        decision.noise = torch.minimum(
            (torch.tensor(self.task.noise).unsqueeze(1) * evidence.scaling.gain).square(), decision.usual
        )
        return Calibration(weights, decision)
