"""Several targets or domains at once."""

import copy

from torch import Tensor, nn

from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Weight
from sensilla.training.strategy import POOLED, Desk, Strategy, together


@STRATEGIES.register("joint", supports=("gradient",))
class Joint(Strategy):
    """Learns other targets or domains too, each with a head of its own, on one encoder or on softly tied ones.

    Caruana (1997). With `tie` above zero each has its own encoder, and their distance is a loss (Duong et al., 2015).
    """

    takes, tasks, keeps_old_apart = ("also",), POOLED, True

    def __init__(self, weight: Weight = 1.0, tie: Weight = 0.0) -> None:
        self.weight, self.tie = weight, tie

    def begin(self, member: Member, desk: Desk) -> None:
        self.others = desk.job.others
        self.batches = [desk.batches(desk.job.on(own)) for own in self.others]
        self.heads = [desk.aid(nn.Linear(member.head.in_features, own.objective.width)) for own in self.others]
        self.twins = [copy.deepcopy(member) for _ in self.others] if self.tie else []
        desk.aid(*(own.encoder for own in self.twins))

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        inputs, wanted, _ = zip(*map(next, self.batches), strict=True)
        if self.tie:
            own, *features = (
                each.features(batch) for each, batch in zip([member, *self.twins], [scaled, *inputs], strict=True)
            )
        else:
            own, *features = together(member, scaled, *inputs)
        loss = objective.loss(member.answer(own), targets)
        for other, head, theirs, their_targets in zip(self.others, self.heads, features, wanted, strict=True):
            loss = loss + self.weight / len(self.others) * other.objective.loss(head(theirs), their_targets)
        for twin in self.twins:
            pairs = zip(member.encoder.parameters(), twin.encoder.parameters(), strict=True)
            loss = loss + self.tie * sum((ours - theirs).square().sum() for ours, theirs in pairs)
        return loss
