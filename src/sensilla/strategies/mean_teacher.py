"""A slowly moving average of the network as its own teacher."""

import copy

import torch
from torch import Tensor

from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Share, Weight
from sensilla.training.strategy import POOLED, Desk, Strategy, together

NOISE, RAMP = 0.1, 0.4


@STRATEGIES.register("mean_teacher", supports=("gradient",))
class MeanTeacher(Strategy):
    """Makes the network answer one view of an unlabelled window as its own average answers another.

    Tarvainen and Valpola (2017).
    """

    needs, tasks = ("unlabelled",), POOLED[:-1]

    def __init__(self, weight: Weight = 4.0, decay: Share = 0.97) -> None:
        self.weight, self.decay = weight, decay

    def begin(self, member: Member, desk: Desk) -> None:
        self.desk, self.pairs = desk, desk.unlabelled(views=2)
        self.teacher = desk.aid(copy.deepcopy(member).requires_grad_(False))

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        views = next(self.pairs)
        with torch.no_grad():
            for slow, own in zip(self.teacher.state_dict().values(), member.state_dict().values(), strict=True):
                slow.lerp_(own, 1 - self.decay) if slow.is_floating_point() else slow.copy_(own)
            taught = self.teacher.eval()(views[::2]).float()
        noisy = views[1::2] + NOISE * self.desk.normal(views[1::2])
        labelled, unlabelled = map(member.answer, together(member, scaled, noisy))
        weight = self.weight * min(1, self.desk.done / RAMP) ** 2  # at first the teacher knows nothing
        return objective.loss(labelled, targets) + weight * objective.imitation(unlabelled.float(), taught)
