"""What a way of learning may do: before the loop, in it and after it."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.networks import Lesson
from sensilla.networks.blocks import Chance
from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.tasks import Task
from sensilla.training.job import Job, Turn

POOLED = ("classify", "multilabel", "regress", "rul", "embed")  # one answer for a window, from its pooled features
BOTH, OLD_SHARE = ("fit", "update"), 0.5


class Desk(Chance):
    """One member's place in the loop."""

    def __init__(self, job: Job, fold: int, batch: int) -> None:
        super().__init__()
        self.job, self.fold, self.batch = job, fold, batch
        self.done = 0.0  # the share of the training on the task's loss
        self.aids = nn.ModuleList()

    def aid(self, *layers: nn.Module) -> nn.Module:
        """These layers in turn. They train with the member and checkpoints keep them, but the model does not."""
        self.aids.append(joined := nn.Sequential(*layers))
        return joined

    def batches(self, job: Job, views: int = 1) -> Iterator[tuple[Tensor, Tensor, bool]]:
        """From other examples than the loop's, without those of the member's own fold."""
        index = np.flatnonzero(job.fold != self.fold)
        return job.batches(index if len(index) else np.arange(len(job.fold)), self.batch, self.rng, views)

    def unlabelled(self, views: int = 1) -> Iterator[Tensor]:
        """Batches of the unlabelled examples or, if there are none, of the job's own."""
        job = self.job.on(self.job.unlabelled) if self.job.unlabelled else self.job
        return (inputs for inputs, _, _ in self.batches(job, views))

    def sample(self) -> Tensor:
        """Two inputs, from which to learn a layer's sizes."""
        return self.job.batch(np.zeros(2, int))[0]


class Strategy:
    """A way of learning, whose annotated keywords are its settings. Each gradient member gets one of its own."""

    needs: ClassVar[tuple[str, ...]] = ()  # of the options `unlabelled`, `from` and `old`
    takes: ClassVar[tuple[str, ...]] = ()  # `unlabelled` or `also`, if given. All take `from` and `old`
    tasks: ClassVar[tuple[str, ...]] = ()  # that it suits, if not all
    commands: ClassVar[tuple[str, ...]] = ("fit",)
    hardens: ClassVar[bool] = False  # its gain shows under stress, and not on clean data
    pace: ClassVar[float] = 0.3  # of the usual learning rate, for a member that has learned before
    keeps_old_apart: ClassVar[bool] = False  # `--old` has a task of its own, and comes among the job's `others`

    def posed(self, task: Task) -> Task:
        """The task, with anything that the model must remember of this way of learning."""
        return task

    def arranged(self, job: Job, turn: Turn) -> Job:
        """The examples and their weights, for every learner. A job's own examples stay first, and in order."""
        return job.joined(job.on(job.old), OLD_SHARE) if job.old else job

    def begin(self, member: Member, desk: Desk) -> None:
        """Before the first step."""

    def lessons(self, member: Member) -> list[Lesson]:
        """Losses that the loop minimises in turn before the task's own."""
        return []

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        """The loss for one batch [batch, channel, time]."""
        return objective.loss(member(scaled), targets)

    def finish(self, member: Member, job: Job, rng: np.random.Generator) -> None:
        """After the last step, and after the member has answered for its held-out examples."""


def together(member: Member, *batches: Tensor) -> tuple[Tensor, ...]:
    """Each batch's features, from one pass: batch normalisation must see the mixture that it will remember."""
    return member.features(torch.cat([own.mT for own in batches]).mT).float().split(list(map(len, batches)))
