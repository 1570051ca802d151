"""The default: learning from labelled examples alone."""

from torch import Tensor

from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES
from sensilla.training.job import Strategy


@STRATEGIES.register("supervised", supports=("gradient", "ridge"))
class Supervised(Strategy):
    """Learns from labelled examples, with sensor augmentations."""

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        return objective.loss(member(scaled), targets)
