"""Several labels at once: a logistic loss for each."""

import torch
from torch import Tensor
from torch.nn import functional

from sensilla.data.spec import WindowSpec
from sensilla.objectives import OBJECTIVES, Calibration, Evidence, Objective
from sensilla.objectives.classify import focused
from sensilla.objectives.model import Decision, Scaling
from sensilla.tasks import Task
from sensilla.tasks.multilabel import Multilabel

SHRINKAGE = 0.01


class Independent(Decision):
    scales: Tensor
    offsets: Tensor

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.register_buffer("scales", torch.ones(labels))
        self.register_buffer("offsets", torch.zeros(labels))

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        return ((raw * self.scales + self.offsets).sigmoid(),)


@OBJECTIVES.register("multilabel")
class Labelling(Objective):
    """Binary cross-entropy for each label."""

    output_names, updates = ("probabilities",), True
    forms, losses, augments = ("pattern", "window"), ("cross_entropy", "focal"), True

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Multilabel)
        super().__init__(task, spec)
        self.width = len(task.labels)

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if self.loss_name == "focal":
            return focused(functional.binary_cross_entropy_with_logits(raw.float(), targets, reduction="none"))
        return _cross_entropy(raw, targets)

    def harm(self, raw: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(raw.float(), targets)

    def linear_targets(self, targets: Tensor) -> Tensor:
        return 6 * targets - 3  # of about the size of a trained network's logits

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        return min(float(_cross_entropy(raw * scale, targets)) for scale in (0.25, 0.5, 1, 2, 4))

    def unsettled(self, was: Tensor, now: Tensor, decision: Decision, known: int | None) -> Tensor:
        """A label that was clear has lost half of its odds' logarithm."""
        was, now = (own * decision.get_buffer("scales") + decision.get_buffer("offsets") for own in (was, now))
        return ((was.abs() > 1) & (now / was < 0.5)).any(dim=1)

    def decision(self) -> Independent:
        return Independent(self.width)

    def calibrate(self, evidence: Evidence) -> Calibration:
        """Platt scaling of each label, on a weighted sum of the families."""
        families, count = evidence.raw.shape[:2]
        shifts, logs, offsets = (torch.zeros(size, requires_grad=True) for size in (families, self.width, self.width))
        targets, shares = (evidence.targets * count + 1) / (count + 2), evidence.weights / evidence.weights.sum()
        optimiser = torch.optim.LBFGS([shifts, logs, offsets], max_iter=40, line_search_fn="strong_wolfe")

        def closure() -> Tensor:
            optimiser.zero_grad()
            logits = torch.tensordot(shifts.softmax(0), evidence.raw, 1) * logs.exp() + offsets
            losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=1)
            loss = (
                losses @ shares + SHRINKAGE * shifts.square().sum() + (logs.square() + offsets.square()).sum() / count
            )
            loss.backward()
            return loss

        optimiser.step(closure)
        decision = self.decision()
        decision.scales, decision.offsets = logs.detach().exp(), offsets.detach()
        return Calibration(shifts.detach().softmax(0), decision)


def _cross_entropy(raw: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(raw.float(), targets * 0.95 + 0.025)
