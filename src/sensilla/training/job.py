"""What every learner is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import NEVER, Deadline
from sensilla.data.runs import Floats, Ints
from sensilla.data.windows import Windows
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import Objective
from sensilla.objectives.model import Member, Scaling
from sensilla.training.augment import Augmentation
from sensilla.training.journal import Diary
from sensilla.training.team import ALONE, Team

if TYPE_CHECKING:
    from sensilla.training.strategy import Strategy

CHUNK_VALUES = 2**19  # gathered and augmented at once
FORWARD_SAMPLES = 2**13  # run at once, so that feature maps stay in the processor's cache
Watch = Callable[[int, float], None]  # is told each held-out loss, and raises to call the work off


def unwatched(check: int, loss: float) -> None:
    pass


@dataclass(frozen=True)
class Extra:
    """Examples beside a job's own, which are never validated on."""

    windows: Windows
    targets: Tensor
    fold: Ints
    objective: Objective


@dataclass(frozen=True)
class Job:
    windows: Windows
    targets: Tensor  # [example], on the CPU
    fold: Ints  # [example]: the fold that holds it out, or a negative number
    objective: Objective
    strategy: "Callable[[], Strategy]"
    scaling: Scaling
    augmentation: Augmentation | None
    device: torch.device
    epochs: float | None = None
    is_first: bool = True  # the members have learned nothing yet
    known: int | None = None  # how many of the outputs they know, if not all
    weights: Tensor | None = None  # [example]: a factor on the objective's emphasis
    bags: Ints | None = None  # [example], where a label is for a bag of examples
    spoil: Callable[[Floats, np.random.Generator], Floats] | None = None  # done to training windows, in their units
    unlabelled: Extra | None = None
    old: Extra | None = None
    others: tuple[Extra, ...] = ()  # with targets of their own

    @property
    def folds(self) -> list[int]:
        return [int(fold) for fold in np.unique(self.fold) if fold >= 0]

    @property
    def emphasis(self) -> Tensor:
        """[example]: how much each counts."""
        return self.objective.emphasis(self.targets) * (1 if self.weights is None else self.weights)

    @property
    def is_varied(self) -> bool:
        """Whether training makes other windows of an example each time."""
        return bool(self.spoil or (self.augmentation and self.windows.length > 1))

    def only(self, index: Ints) -> "Job":
        weights = None if self.weights is None else self.weights[index]
        own = Extra(self.windows[index], self.targets[index], self.fold[index], self.objective)
        return replace(self, **vars(own), weights=weights, bags=None if self.bags is None else self.bags[index])

    def on(self, extra: Extra | None) -> "Job":
        """The same work, on those examples alone."""
        assert extra
        return replace(self, **vars(extra), weights=None, bags=None, unlabelled=None, old=None, others=())

    def joined(self, other: "Job", share: float) -> "Job":
        """With the other's examples after its own, where they have this share of the say."""
        weights = [torch.ones(len(own.fold)) if own.weights is None else own.weights for own in (self, other)]
        factor = share / (1 - share) * self.emphasis.sum() / other.emphasis.sum()
        return replace(
            self,
            windows=Windows.joined(self.windows, other.windows),
            targets=torch.cat([self.targets, other.targets]),
            fold=np.append(self.fold, other.fold),
            weights=torch.cat([weights[0], weights[1] * factor]),
        )

    def member(self, network: Blueprint, rng: np.random.Generator) -> Member:
        """A new one, which has had a look at some examples."""
        member, size = self.objective.member(network), self.windows.batch_size(2**17) + 16
        member.adapt(
            self.batch(rng.choice(len(self.fold), min(128 if self.windows.length > 1 else 4096, size)))[0].cpu()
        )
        return member.to(self.device)

    def batch(self, index: Ints, rng: np.random.Generator | None = None) -> tuple[Tensor, Tensor]:
        """These examples as members take them, with their targets. A generator adds the chance of training."""
        if rng is None or self.augmentation is None:
            signal = torch.from_numpy(self.windows.gather(index)).to(self.device)
        else:
            with torch.autocast(self.device.type, enabled=False):  # a strategy draws from inside a step
                signal = self.augmentation.draw(self.windows, index, rng, self.device)
        if rng and self.spoil:
            signal = torch.from_numpy(self.spoil(signal.cpu().numpy(), rng)).to(self.device)
        return self.objective.pair(self.scaling(signal), self.targets[index].to(self.device), rng)

    def batches(
        self, index: Ints, size: int, rng: np.random.Generator, views: int = 1
    ) -> Iterator[tuple[Tensor, Tensor, bool]]:
        """Endless batches, several gathered and augmented at a time. The flag marks the last of a draw.

        Each example comes `views` times in a row.
        """
        odds = self.emphasis[index].double().cumsum(0).numpy()
        count = int(np.clip(self.windows.batch_size(CHUNK_VALUES) // (size * views), 1, 16))
        while total := count * size:
            # Evenly spaced draws cover the data and the classes more evenly than independent ones.
            drawn = index[np.searchsorted(odds, (np.arange(total) + rng.random(total)) / total * odds[-1])]
            drawn = self.objective.arranged(rng.permutation(drawn), index, self.targets, rng)
            inputs, targets = (own.split(size * views) for own in self.batch(drawn.repeat(views), rng))
            yield from zip(inputs, targets, [False] * (count - 1) + [True], strict=True)

    def chunks(self, index: Ints) -> list[Ints]:
        return np.array_split(index, -(-len(index) // self.windows.batch_size(CHUNK_VALUES)))

    def mapped(
        self, function: Callable[[Tensor], Tensor], index: Ints, rng: np.random.Generator | None = None
    ) -> Tensor:
        """The function's outputs for these examples, on the CPU."""
        return torch.cat([in_batches(function, self.batch(chunk, rng)[0]).cpu() for chunk in self.chunks(index)])

    def spread(self, most: int, rng: np.random.Generator) -> Ints:
        """At most this many examples, with the rare kinds kept for as long as possible."""
        if len(self.fold) <= most:
            return np.arange(len(self.fold))
        return np.argsort(rng.random(len(self.fold)) / self.emphasis.numpy())[:most]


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
