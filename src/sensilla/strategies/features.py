"""Transfer by features: making those of the labelled and the new, unlabelled data alike."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensilla.errors import SensillaError
from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Weight
from sensilla.training.job import Job
from sensilla.training.strategy import BOTH, POOLED, Desk, Strategy, together

RAMP, CRITIC, MOST_MEASURED = 0.3, 64, 2048


class Aligning(Strategy, ABC):
    needs, tasks = ("unlabelled",), POOLED

    def __init__(self, weight: Weight = 1.0) -> None:
        self.weight = weight

    def begin(self, member: Member, desk: Desk) -> None:
        self.desk, self.batches = desk, desk.unlabelled()

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        source, target = together(member, scaled, next(self.batches))
        with torch.autocast(scaled.device.type, enabled=False):
            both = functional.batch_norm(torch.cat([source, target]), None, None, training=True, eps=1e-2)
            gap = self.gap(both[: len(source)], both[len(source) :], self.weight * min(1, self.desk.done / RAMP))
        return objective.loss(member.answer(source), targets) + gap

    @abstractmethod
    def gap(self, source: Tensor, target: Tensor, weight: float) -> Tensor:
        """From features [example, feature] that are standardised, so that shrinking them gains nothing."""


@STRATEGIES.register("mmd", supports=("gradient",))
class MMD(Aligning):
    """Lowers the maximum mean discrepancy between the labelled and the new data's features.

    With several Gaussian kernels, as in DAN (Long et al., 2015).
    """

    def gap(self, source: Tensor, target: Tensor, weight: float) -> Tensor:
        both = torch.cat([source, target])
        sizes = both.square().sum(dim=1)
        squares = (sizes + sizes.unsqueeze(1) - 2 * both @ both.T) / both.shape[1]
        signs = torch.cat([torch.full_like(own[:, 0], sign / len(own)) for own, sign in [(source, 1), (target, -1)]])
        return weight * signs @ torch.stack([(-squares / width).exp() for width in (0.25, 0.5, 1, 2)]).sum(0) @ signs


@STRATEGIES.register("coral", supports=("gradient",))
class CORAL(Aligning):
    """Matches the means and covariances of the labelled and the new data's features.

    Deep CORAL (Sun and Saenko, 2016).
    """

    def gap(self, source: Tensor, target: Tensor, weight: float) -> Tensor:
        means = (source.mean(dim=0) - target.mean(dim=0)).square().mean()
        return weight * (means + (source.T.cov() - target.T.cov()).square().mean())


@STRATEGIES.register("dann", supports=("gradient",))
class DANN(Aligning):
    """Trains the encoder to fool a critic that tells the labelled data from the new.

    Ganin et al. (2016).
    """

    def begin(self, member: Member, desk: Desk) -> None:
        super().begin(member, desk)
        self.critic = desk.aid(nn.Linear(member.head.in_features, CRITIC), nn.ReLU(), nn.Linear(CRITIC, 1))

    def gap(self, source: Tensor, target: Tensor, weight: float) -> Tensor:
        both = torch.cat([source, target])
        reversed_gradient = (1 + weight) * both.detach() - weight * both
        is_new = (torch.arange(len(both), device=both.device) >= len(source)).float()
        return functional.binary_cross_entropy_with_logits(self.critic(reversed_gradient)[:, 0], is_new)


@STRATEGIES.register("adabn", supports=("gradient",))
class AdaBN(Strategy):
    """Measures batch normalisation's statistics again on the new data, which must have a like mix of classes.

    Li et al. (2016).
    """

    needs, tasks, commands = ("unlabelled",), POOLED, BOTH

    def begin(self, member: Member, desk: Desk) -> None:
        _norms(member)

    @torch.no_grad()
    def finish(self, member: Member, job: Job, rng: np.random.Generator) -> None:
        job, norms = job.on(job.unlabelled), _norms(member.eval())
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean over the batches
        index = rng.permutation(len(job.fold))[:MOST_MEASURED]
        for chunk in np.array_split(index, -(-len(index) // 128)):
            member(job.batch(chunk)[0])
        member.eval()


def _norms(member: Member) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    if not (found := [own for own in member.encoder.modules() if isinstance(own, nn.BatchNorm1d | nn.BatchNorm2d)]):
        raise SensillaError("--strategy adabn needs a network with batch normalisation, such as cnn.")
    return found
