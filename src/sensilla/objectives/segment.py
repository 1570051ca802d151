"""A class for every step."""

from dataclasses import replace

import torch
from torch import Tensor

from sensilla.data.spec import WindowSpec
from sensilla.networks import Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence
from sensilla.objectives.classify import Classification, Verdict
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.objectives.steps import EachStep
from sensilla.tasks import Task

MOST_STEPS = 50_000


class EachVerdict(Verdict):
    """Outputs are [example, ..., step]."""

    def __init__(self, classes: int, spec: WindowSpec) -> None:
        super().__init__(classes)
        self.answered = slice(spec.lead, spec.lead + spec.span)

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        probabilities, candidates, prediction = super().forward(
            raw.unflatten(1, (-1, len(self.offsets)))[:, self.answered], scaled, scaling
        )
        return probabilities.mT, candidates.mT, prediction


@OBJECTIVES.register("segment")
class Segmentation(Classification):
    """Cross-entropy over classes, at each labelled step."""

    forms, augments, updates = ("around",), False, False
    check_examples = 128

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        super().__init__(task, spec)
        self.width = self.classes * spec.window

    def member(self, network: Blueprint) -> Member:
        return EachStep(network, Shape(*self.spec.shape), self.classes)

    def _steps(self, raw: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return raw.unflatten(-1, (-1, self.classes))[..., targets >= 0, :], targets[targets >= 0].long()

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return super().loss(*self._steps(raw, targets))

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        raw, targets = self._steps(raw, targets)
        step = 1 + len(targets) // MOST_STEPS
        return super().held_out_loss(raw[::step], targets[::step])

    def merit(self, raw: Tensor, targets: Tensor, decision: Decision) -> tuple[str, float, bool]:
        return super().merit(*self._steps(raw, targets), decision)

    def emphasis(self, targets: Tensor) -> Tensor:
        return (self.class_emphasis[targets.long()] * (targets >= 0)).mean(dim=1)

    def novelty(self, window: int) -> int:
        return window // 8

    def decision(self) -> EachVerdict:
        return EachVerdict(self.classes, self.spec)

    def calibrate(self, evidence: Evidence) -> Calibration:
        """On the steps that `predict` keeps."""
        targets, spec = torch.full_like(evidence.targets, -1), self.spec
        targets[:, spec.lead : spec.lead + spec.span] = evidence.targets[:, spec.lead : spec.lead + spec.span]
        weights = evidence.weights.repeat_interleave((targets >= 0).sum(dim=1))
        raw, targets = self._steps(evidence.raw, targets)
        step = 1 + len(targets) // MOST_STEPS
        return super().calibrate(
            replace(evidence, raw=raw[:, ::step], targets=targets[::step], weights=weights[::step])
        )
