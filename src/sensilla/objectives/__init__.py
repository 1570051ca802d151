"""A module per task: the head's width, the loss, and the step from raw outputs to calibrated answers."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sensilla.parts import Registry
from sensilla.tasks import Task


class Objective(ABC):
    width: int  # of a member's raw output
    output_names: tuple[str, ...]  # of the graph, in the order that the decision gives them

    @abstractmethod
    def __init__(self, task: Task) -> None: ...

    @abstractmethod
    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        """What the gradient loop minimises."""

    @abstractmethod
    def linear_targets(self, targets: Tensor) -> Tensor:
        """[example, width]: what a closed-form learner regresses on."""

    @abstractmethod
    def emphasis(self, targets: Tensor) -> Tensor:
        """How much each training example counts."""

    @abstractmethod
    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        """A loss that compares fairly across learners, whatever the scale of their outputs."""

    @abstractmethod
    def decision(self) -> nn.Module:
        """The last step of the graph, not yet calibrated."""

    @abstractmethod
    def calibrate(self, raw: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, nn.Module]:
        """From held-out outputs [family, example, width]: a weight for each family, and the decision."""


OBJECTIVES: Registry[type[Objective]] = Registry("task", __name__)
