"""A module per task: the head, the loss, and the step from raw outputs to calibrated answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.examples import Examples
from sensilla.data.runs import Ints
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.networks import Form, Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.parts import Registry
from sensilla.tasks import Task

MOST_HELD_OUT, HELD_OUT_VALUES = 8000, 2**23


@dataclass(frozen=True)
class Evidence:
    """Held-out examples in their own order, with outputs from members that never learned from them."""

    raw: Tensor  # [family, example, width]
    inputs: Tensor
    targets: Tensor
    weights: Tensor  # [example]: with these, every group counts alike
    examples: Examples
    scaling: Scaling


@dataclass(frozen=True)
class Calibration:
    weights: Tensor  # [family]
    decision: Decision
    notes: list[str] = field(default_factory=list)


class Objective(ABC):
    width: int  # of a member's raw output
    output_names: tuple[str, ...]  # of the graph, in the order that the decision gives them

    forms: ClassVar[tuple[Form, ...]] = ("window",)  # the networks that suit it
    losses: ClassVar[tuple[str, ...]] = ("default",)  # that `loss_name` may be, with the usual one first
    augments: ClassVar[bool] = False  # whether a change of speed, gain or attitude leaves the target as it is
    penalties: ClassVar[tuple[float, ...]] = (0.003, 0.03, 0.3)  # of ridge regression
    precision: ClassVar[torch.dtype] = torch.float32  # of its sums
    tolerance: ClassVar[tuple[float, float]] = (1.2, 0.02)  # a factor and a margin, within which a loss is no worse
    check_examples: ClassVar[int] = 512
    updates: ClassVar[bool] = False  # its model keeps a memory, with which `update` can change the head

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        self.spec, self.loss_name = spec, self.losses[0]
        self.front: nn.Module = nn.Identity()  # from scaled windows to what members take

    @classmethod
    def forms_for(cls, layout: str) -> tuple[Form, ...]:
        return ("table",) if layout == "table" and "window" in cls.forms else cls.forms

    def scaling(self) -> Scaling:
        return Scaling(self.spec.shape[0])

    def member(self, network: Blueprint) -> Member:
        return Member(network.build(self.shape()), self.width)

    def shape(self, marks: int = 0) -> Shape:
        """Of the windows, with so many channels of the front's own."""
        return Shape(self.spec.shape[0] + marks, self.spec.window, rate=self.spec.rate)

    def pair(self, scaled: Tensor, targets: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """What members take, and what they should give, from a batch and its encoded targets."""
        return self.front(scaled), targets

    def arranged(self, drawn: Ints, pool: Ints, targets: Tensor, rng: np.random.Generator) -> Ints:
        """The examples of some batches, where a loss needs more than a fair draw."""
        return drawn

    def held_out(self, candidates: Ints, windows: Windows, rng: np.random.Generator) -> Ints:
        """The examples to stop, weigh and calibrate on, so that any leading part is a fair sample."""
        return rng.permutation(candidates)[: np.clip(windows.batch_size(HELD_OUT_VALUES), 256, MOST_HELD_OUT)]

    def novelty(self, window: int) -> int:
        """How many samples apart two windows must be to count as two examples."""
        return window // 2

    def emphasis(self, targets: Tensor) -> Tensor:
        """How much each training example counts."""
        return torch.ones(len(targets))

    def kinds(self, targets: Tensor) -> Tensor:
        """[example]: those with different numbers must not be averaged."""
        return torch.zeros(len(targets), dtype=torch.long)

    def aim(self, raw: Tensor, targets: Tensor, usual: Tensor, decision: Decision) -> Tensor:
        """What a calibrated model should give in place of `raw`. `usual` is what it gives for data that it knows."""
        return self.linear_targets(targets)

    def unsettled(self, was: Tensor, now: Tensor, decision: Decision, known: int | None) -> Tensor:
        """[example]: whether raw outputs have moved enough to put the old answer in doubt. So many were `known`."""
        raise NotImplementedError

    def widened(self, decision: Decision, usual: Tensor, learned: Tensor) -> Decision:
        """A model's decision, for a task with further outputs that have each `learned` from so many examples."""
        return decision

    def shares(self, weights: Tensor, raw: Tensor) -> Tensor:
        """Each family's say in the answer."""
        return weights / weights.sum()

    def probe_error(self, raw: Tensor, targets: Tensor) -> float:
        """What augmentations are chosen by. It is squared, since log loss is perfect on easy validation data."""
        return float((raw - self.linear_targets(targets)).square().mean())

    def merit(self, raw: Tensor, targets: Tensor, decision: Decision) -> tuple[str, float, bool]:
        """What networks are ranked by: its name, its value, and whether it is an error."""
        return "loss", self.held_out_loss(raw, targets), True

    def harm(self, raw: Tensor, targets: Tensor) -> Tensor:
        """What an adversary would raise."""
        return self.loss(raw, targets)

    def imitation(self, raw: Tensor, taught: Tensor) -> Tensor:
        """The loss for giving a teacher's raw outputs."""
        return (raw - taught).square().mean()

    @abstractmethod
    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        """What the gradient loop minimises."""

    @abstractmethod
    def linear_targets(self, targets: Tensor) -> Tensor:
        """[example, width]: what a closed-form learner regresses on, with NaN where that is unknown."""

    @abstractmethod
    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        """A loss that compares fairly across learners, whatever the scale of their outputs."""

    @abstractmethod
    def decision(self) -> Decision:
        """The last step of the graph, not yet calibrated."""

    @abstractmethod
    def calibrate(self, evidence: Evidence) -> Calibration: ...


OBJECTIVES: Registry[type[Objective]] = Registry("task", __name__)
