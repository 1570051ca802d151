"""Learning from labelled examples alone: afresh, from a model, or beside older data."""

from torch import Tensor

from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Share
from sensilla.training.job import Job, Turn
from sensilla.training.strategy import BOTH, OLD_SHARE, POOLED, Desk, Strategy


@STRATEGIES.register("supervised", supports=("gradient", "ridge"))
class Supervised(Strategy):
    """Learns from labelled examples, with sensor augmentations."""


@STRATEGIES.register("fine_tune", supports=("gradient", "ridge"))
class FineTune(Strategy):
    """Trains all of a model's weights on, at a lower learning rate."""

    needs, commands = ("from",), BOTH


@STRATEGIES.register("freeze", supports=("gradient", "ridge"))
class Freeze(Strategy):
    """Keeps a model's encoders as they are, and trains its heads."""

    needs, pace = ("from",), 1.0

    def begin(self, member: Member, desk: Desk) -> None:
        for name, parameter in member.named_parameters():
            parameter.requires_grad_(name.startswith(("head.", "encoder.mixing.")))

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        member.encoder.eval()  # its normalisation is frozen too
        return super().loss(member, objective, scaled, targets)


@STRATEGIES.register("replay", supports=("gradient", "ridge"))
class Replay(Strategy):
    """Mixes old examples in with the new ones."""

    needs, tasks, commands = ("old",), POOLED, BOTH

    def __init__(self, share: Share = OLD_SHARE) -> None:
        self.share = share

    def arranged(self, job: Job, turn: Turn) -> Job:
        return job.joined(job.on(job.old), self.share)
