"""Regression and remaining life: squared error, and intervals whose width follows the prediction."""

import torch
from torch import Tensor, nn

from sensilla.data.spec import WindowSpec
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.objectives.squared import Squared, quantile
from sensilla.tasks import COVERAGE, Task
from sensilla.tasks.regress import Regress

KNOTS, EXAMPLES_FOR_A_KNOT, OPENING = 8, 100, 8


class Padded(nn.Module):
    """Before a history began, each channel is as it was in its first readings. A further channel marks that time."""

    def forward(self, scaled: Tensor) -> Tensor:
        is_known = ~scaled.isnan()
        known, readings = is_known.float(), torch.where(is_known, scaled, 0.0)
        weights = known * (known.cumsum(dim=2) / -OPENING).exp()
        opening = (readings * weights).sum(dim=2, keepdim=True) / (weights.sum(dim=2, keepdim=True) + 1e-6)
        return torch.cat([torch.where(is_known, readings, opening), 1 - known.amax(dim=1, keepdim=True)], dim=1)


class Interval(Decision):
    knots: Tensor
    reaches: Tensor

    def __init__(self, task: Regress) -> None:
        super().__init__()
        self.mean, self.deviation, self.bounds = task.mean, task.deviation, (task.lowest, task.highest)
        self.register_buffer("knots", torch.arange(KNOTS, dtype=torch.float32))
        self.register_buffer("reaches", torch.zeros(KNOTS, 2))  # below and above the prediction, at each knot

    def reach(self, raw: Tensor) -> Tensor:
        """[example, 2], linear between the knots."""
        passed = ((raw - self.knots[:-1]) / (self.knots[1:] - self.knots[:-1] + 1e-3)).clamp(0, 1)
        return self.reaches[0] + passed @ (self.reaches[1:] - self.reaches[:-1])

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        reach = self.reach(raw)
        values = torch.cat([raw, raw - reach[:, :1], raw + reach[:, 1:]], dim=1) * self.deviation + self.mean
        return (values.clamp(*self.bounds) if self.bounds != (None, None) else values).unbind(dim=1)


@OBJECTIVES.register("rul")
@OBJECTIVES.register("regress")
class Regression(Squared):
    """Squared error on one quantity."""

    width, output_names, updates = 1, ("prediction", "lower", "upper"), True

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Regress)
        super().__init__(task, spec)
        self.task, self.front = task, Padded() if spec.pads else self.front

    def scaling(self) -> Scaling:
        return Scaling(len(self.spec.channels), keeps_nan=self.spec.pads)

    def member(self, network: Blueprint) -> Member:
        return Member(network.build(self.shape(marks=self.spec.pads)), 1)

    def merit(self, raw: Tensor, targets: Tensor, decision: Decision) -> tuple[str, float, bool]:
        return "RMSE", self.held_out_loss(raw, targets) ** 0.5 * self.task.deviation, True

    def novelty(self, window: int) -> int:
        return window // 16 if self.spec.pads else window // 2

    def unsettled(self, was: Tensor, now: Tensor, decision: Decision, known: int | None) -> Tensor:
        """It has left the old interval."""
        assert isinstance(decision, Interval)
        return (torch.cat([was - now, now - was], dim=1) > decision.reach(was)).any(dim=1)

    def decision(self) -> Interval:
        return Interval(self.task)

    def calibrate(self, evidence: Evidence) -> Calibration:
        """Each range of predictions gets its own reach, and one factor then brings all to the coverage."""
        (weights, raw), decision = self.weighed(evidence), self.decision()
        errors, order = (evidence.targets - raw)[:, 0], raw[:, 0].argsort()
        centres = ((torch.arange(KNOTS) + 0.5) / KNOTS * len(raw)).long()
        decision.knots = raw[order[centres], 0].clone()
        half = max(EXAMPLES_FOR_A_KNOT, len(raw) // KNOTS) // 2
        for knot, centre in enumerate(centres.tolist()):
            near = errors[order[max(0, centre - half) : centre + half]]
            decision.reaches[knot] = torch.stack([quantile(sign * near, (1 + COVERAGE) / 2) for sign in (-1, 1)])
        decision.reaches.clamp_(min=1e-6 + 0.05 * float(errors.abs().mean()))
        below, above = decision.reach(raw).T
        decision.reaches *= quantile(torch.maximum(-errors / below, errors / above), COVERAGE, evidence.weights)
        return Calibration(weights, decision)
