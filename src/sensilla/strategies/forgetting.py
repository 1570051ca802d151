"""Ways for `update` to learn the new without losing the old."""

import copy

import torch
from torch import Tensor

from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Weight
from sensilla.training.strategy import Desk, Strategy

PROBES, PROBE_SIZE = 48, 2


@STRATEGIES.register("memory", supports=("ridge",))
class FromMemory(Strategy):
    """Solves the heads again in closed form, with the model's memory in place of its old data: takes seconds."""

    commands = ("update",)


@STRATEGIES.register("clusters", supports=("ridge",))
class Clusters(Strategy):
    """Follows data with no labels: clusters it along its main directions, and learns its evened-out answers."""

    needs, tasks, commands = ("unlabelled",), ("classify",), ("update",)


@STRATEGIES.register("ewc", supports=("gradient",))
class EWC(Strategy):
    """Fine-tunes, and holds each weight in place by how much the old answers depend on it.

    Elastic weight consolidation (Kirkpatrick et al., 2017). The Fisher information is measured on old examples if there
    are any, and otherwise on the new ones. The weight is large, as the diagonal misses that changes add up.
    """

    commands = ("update",)

    def __init__(self, weight: Weight = 1000.0) -> None:
        self.weight = weight

    def begin(self, member: Member, desk: Desk) -> None:
        job = desk.job.on(desk.job.old) if desk.job.old else desk.job
        self.weights = [own for own in member.parameters() if own.requires_grad]
        self.anchors = [own.detach().clone() for own in self.weights]
        self.fisher = [torch.zeros_like(own) for own in self.weights]
        for inputs in job.batch(desk.rng.integers(len(job.fold), size=PROBES * PROBE_SIZE))[0].split(PROBE_SIZE):
            raw = member(inputs)
            slopes = torch.autograd.grad((raw * desk.normal(raw)).sum(), self.weights, materialize_grads=True)
            for total, slope in zip(self.fisher, slopes, strict=True):
                total += slope.square() / (PROBES * raw.numel())
        for total in self.fisher:  # a unit that is silent on these examples may be what the old classes rest on
            total += total.mean()

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        member.encoder.eval()  # normalisation's statistics are weights too
        held = zip(self.fisher, self.weights, self.anchors, strict=True)
        moved = sum((fisher * (weight - anchor).square()).sum() for fisher, weight, anchor in held)
        return super().loss(member, objective, scaled, targets) + self.weight * moved


@STRATEGIES.register("distill", supports=("gradient",))
class Distill(Strategy):
    """Fine-tunes, while the old model teaches its answers for the new examples.

    Learning without forgetting (Li and Hoiem, 2016).
    """

    commands = ("update",)

    def __init__(self, weight: Weight = 10.0) -> None:
        self.weight = weight

    def begin(self, member: Member, desk: Desk) -> None:
        self.teacher, self.known = copy.deepcopy(member).eval(), desk.job.known

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        member.encoder.eval()  # normalisation's statistics would follow the new data alone
        with torch.no_grad():
            taught = self.teacher(scaled).float()
        raw = member(scaled).float()
        kept = objective.imitation(raw[:, : self.known], taught[:, : self.known])
        return objective.loss(raw, targets) + self.weight * kept
