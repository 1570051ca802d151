"""What every learner is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import NEVER, Deadline
from sensilla.data.runs import Ints
from sensilla.data.windows import Windows
from sensilla.objectives import Objective
from sensilla.objectives.model import Member, Scaling
from sensilla.training.augment import Augmentation
from sensilla.training.journal import Diary
from sensilla.training.team import ALONE, Team

CHUNK_VALUES = 2**19  # gathered and augmented at once
FORWARD_SAMPLES = 2**13  # run at once, so that feature maps stay in the processor's cache
Watch = Callable[[int, float], None]  # is told each held-out loss, and raises to call the work off


def unwatched(check: int, loss: float) -> None:
    pass


class Strategy(ABC):
    """A way of learning. Each gradient member gets one of its own, which may keep state."""

    @abstractmethod
    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        """The loss for one batch [batch, channel, time]."""


@dataclass(frozen=True)
class Job:
    windows: Windows
    targets: Tensor  # [example], on the CPU
    fold: Ints  # [example]: the fold that holds it out, or a negative number
    objective: Objective
    strategy: type[Strategy]
    scaling: Scaling
    augmentation: Augmentation | None
    device: torch.device
    epochs: float | None = None
    is_first: bool = True  # the members have learned nothing yet

    @property
    def folds(self) -> list[int]:
        return [int(fold) for fold in np.unique(self.fold) if fold >= 0]

    def batch(self, index: Ints, rng: np.random.Generator | None = None) -> tuple[Tensor, Tensor]:
        """These examples as members take them, with their targets. A generator adds the chance of training."""
        if rng is None or self.augmentation is None:
            signal = torch.from_numpy(self.windows.gather(index)).to(self.device)
        else:
            signal = self.augmentation.draw(self.windows, index, rng, self.device)
        return self.objective.pair(self.scaling(signal), self.targets[index].to(self.device), rng)

    def chunks(self, index: Ints) -> list[Ints]:
        return np.array_split(index, -(-len(index) // self.windows.batch_size(CHUNK_VALUES)))


@dataclass(frozen=True)
class HeldOut:
    """The examples on which members are stopped, weighed and calibrated, in random order."""

    index: Ints
    inputs: Tensor
    targets: Tensor
    fold: Ints


@dataclass(frozen=True)
class Turn:
    """One learner's share of chance and time."""

    rng: np.random.Generator
    deadline: Deadline = NEVER
    report: Callable[[float], None] = lambda done: None  # raises when the work is called off
    diary: Diary = field(default_factory=Diary)
    team: Team = ALONE
    watch: Watch = unwatched


@torch.no_grad()
def in_batches(function: Callable[[Tensor], Tensor], scaled: Tensor, deadline: Deadline = NEVER) -> Tensor:
    """The function's outputs for as many examples as there is time for, from the first."""
    samples = FORWARD_SAMPLES if scaled.device.type == "cpu" else 64 * FORWARD_SAMPLES
    outputs = []
    for batch in scaled.split(max(1, min(256 if scaled.shape[2] > 1 else 4096, samples // scaled.shape[2]))):
        outputs.append(function(batch).float())
        if deadline.passed and sum(map(len, outputs)) >= 32:
            break
    return torch.cat(outputs)
