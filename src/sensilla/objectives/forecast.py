"""Forecasting: the future's departure from the level of the past, with intervals that follow its spread."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.spec import PERIODS, WindowSpec
from sensilla.networks import Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.objectives.squared import Squared, quantile
from sensilla.tasks import COVERAGE, Task
from sensilla.tasks.forecast import Forecast

LEAST_SPREAD = 0.02


class Past(nn.Module):
    """Hides the future of all but the known channels, and spells the calendar out as sines and cosines."""

    angles: Tensor

    def __init__(self, task: Forecast, spec: WindowSpec) -> None:
        super().__init__()
        self.context, self.horizon, self.channels = spec.lead, spec.span, len(spec.channels)
        self.measured = self.channels - len(task.known)
        turns = [
            (torch.arange(spec.window) - spec.lead + 1) / (PERIODS[own] * (spec.rate or 1)) for own in spec.calendar
        ]
        self.register_buffer("angles", 2 * math.pi * torch.stack(turns) if turns else torch.zeros(0), persistent=False)

    def level(self, scaled: Tensor) -> Tensor:
        past = scaled[:, : self.measured, : self.context]
        count = (~past.isnan()).float().sum(dim=2, keepdim=True)
        return torch.where(past.isnan(), 0.0, past).sum(dim=2, keepdim=True) / count.clamp(min=1)

    def forward(self, scaled: Tensor) -> Tensor:
        past = scaled[:, : self.measured, : self.context] - self.level(scaled)
        parts = [nn.functional.pad(past, (0, self.horizon)), scaled[:, self.measured : self.channels]]
        if len(self.angles):
            angles = 2 * math.pi * scaled[:, self.channels :, :1] + self.angles
            parts += [angles.sin(), angles.cos()]
        inputs = torch.cat([part for part in parts if part.shape[1]], dim=1)
        return torch.where(inputs.isnan(), 0.0, inputs)


class EachChannel(Member):
    """One network for every target, each seen alone beside the known channels."""

    def __init__(self, network: Blueprint, shape: Shape, targets: int) -> None:
        super().__init__(network.build(shape), shape.horizon)
        self.copies, self.known = targets, shape.known

    def _folded(self, inputs: Tensor) -> Tensor:
        own = inputs[:, : self.copies].unsqueeze(2)
        if self.known and self.encoder.takes_known:
            own = torch.cat([own, inputs[:, None, -self.known :].expand(-1, self.copies, -1, -1)], dim=2)
        return own.flatten(end_dim=1)

    def adapt(self, sample: Tensor) -> None:
        self.encoder.adapt(self._folded(sample))

    def features(self, inputs: Tensor) -> Tensor:
        return super().features(self._folded(inputs)).unflatten(0, (-1, self.copies))


class Bands(Decision):
    sizes: Tensor
    levels: Tensor

    def __init__(self, task: Forecast, past: Past) -> None:
        super().__init__()
        self.past, self.shape = past, (len(task.targets), past.horizon)
        self.register_buffer("sizes", torch.ones(self.shape))  # the usual error, for a spread of one
        self.register_buffer("levels", torch.zeros(2 + len(task.quantiles)))  # each quantile, in usual errors

    def spread(self, past: Tensor) -> Tensor:
        """How lively each target has been of late: errors grow with it, from one series or season to the next."""
        recent = past[:, : self.shape[0], : self.past.context][..., -max(4 * self.shape[1], self.past.context // 4) :]
        return (recent - recent.mean(dim=2, keepdim=True)).abs().mean(dim=2, keepdim=True) + LEAST_SPREAD

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        targets = self.shape[0]
        level = self.past.level(scaled)[:, :targets]
        past = scaled[:, :targets, : self.past.context] - level
        prediction = scaling.restored(raw.unflatten(1, self.shape) + level)
        size = self.spread(torch.where(past.isnan(), 0.0, past)) * self.sizes * scaling.deviation[:targets]
        bounds = prediction.unsqueeze(1) + size.unsqueeze(1) * self.levels.view(-1, 1, 1)
        return prediction, bounds[:, 0], bounds[:, 1], *([bounds[:, 2:]] if len(self.levels) > 2 else [])


@OBJECTIVES.register("forecast")
class Forecasting(Squared):
    """Huber's loss on every step of every target."""

    forms, losses = ("forecast",), ("huber", "squared", "absolute")
    penalties = (1e-5, 1e-3, 0.01, 0.1, 0.3, 1.0, 3.0)
    check_examples = 512

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Forecast)
        super().__init__(task, spec)
        self.task, self.past = task, Past(task, spec)
        self.front, self.width = self.past, len(task.targets) * spec.span
        self.output_names = ("prediction", "lower", "upper", *["quantiles"] * bool(task.quantiles))

    def scaling(self) -> Scaling:
        return Scaling(self.spec.shape[0], keeps_nan=True)

    def member(self, network: Blueprint) -> Member:
        spec, calendar = self.spec, 2 * len(self.spec.calendar)
        known = len(self.task.known) + calendar
        if network.family.each_channel:
            shape = Shape(1 + known * network.family.takes_known, spec.lead, spec.span, known, calendar)
            return EachChannel(network, shape, len(self.task.targets))
        if network.family.forms == ("forecast",):
            return Member(
                network.build(Shape(len(spec.channels) + calendar, spec.lead, spec.span, known, calendar)), self.width
            )
        return Member(network.build(Shape(len(spec.channels) + calendar, spec.window, ahead=spec.span)), self.width)

    def pair(self, scaled: Tensor, targets: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        count = len(self.task.targets)
        return self.past(scaled), (scaled[:, :count, self.spec.lead :] - self.past.level(scaled)[:, :count]).flatten(1)

    def novelty(self, window: int) -> int:
        return self.spec.span // 8

    def decision(self) -> Bands:
        return Bands(self.task, self.past)

    def calibrate(self, evidence: Evidence) -> Calibration:
        (weights, raw), decision = self.weighed(evidence), self.decision()
        errors = (evidence.targets - raw).unflatten(1, decision.shape) / decision.spread(evidence.inputs)
        usual = errors.abs().nanmean(dim=0)
        decision.sizes = usual.nan_to_num(float(usual.nanmean())) + 1e-6
        errors, shares = errors / decision.sizes, evidence.weights.view(-1, 1, 1)
        step = 1 + errors.numel() // 2**20
        errors, shares = errors[::step], shares[::step]
        # The interval is symmetric: one held-out period says little of which way the next will lean.
        reach = quantile(errors.abs(), COVERAGE, shares)
        others = [
            math.copysign(float(quantile(errors.abs(), abs(2 * own - 1), shares)), own - 0.5) * (own != 0.5)
            for own in self.task.quantiles
        ]
        decision.levels = torch.tensor([-float(reach), float(reach), *others])
        return Calibration(weights, decision)
