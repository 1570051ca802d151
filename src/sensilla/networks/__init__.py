"""A module per family of encoders. An encoder turns [batch, channel, time] into feature maps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from sensilla.parts import Registry

Lesson = Callable[[Tensor], Tensor]  # from a batch of signals to a loss
Pool = Literal["mean", "max", "log_mean", "root_mean"]
# What an encoder is asked for. The last three give a map with a step for each step of the window.
Form = Literal[
    "window",  # features of a whole window
    "pattern",  # the same, where it does not matter when in the window something happens
    "table",  # the same, of a window of one sample
    "forecast",  # features for the steps ahead
    "next",  # each step from itself and the steps before it
    "around",  # each step from both sides
    "whole",  # each step through a code for the whole window
]


@dataclass(frozen=True)
class Shape:
    """For a forecast the input has `window + horizon` steps, and zeros ahead in all but the last `known` channels."""

    channels: int
    window: int
    horizon: int = 0
    known: int = 0
    calendar: int = 0  # how many of the known channels, the last, are the sines and then the cosines of the calendar
    form: str = "window"
    ahead: int = 0  # for an encoder that is not only for forecasts: how many of the window's steps lie in the future
    rate: float | None = None


@dataclass(frozen=True)
class Track:
    """One feature map [batch, width, step], or [batch, width, 1, step]. `log_mean` and `root_mean` need it positive.

    In an encoder that streams, step `i` depends on the
    samples from `i * stride` up to `i * stride + field`, and on nothing else."""

    width: int
    pools: tuple[Pool, ...] = ("mean", "max")
    stride: int | None = None
    field: int | None = None


@dataclass(frozen=True)
class Recipe:
    """How an encoder is best fitted. `ridge` leaves it as it is and solves for the head, and `none` trains nothing."""

    learner: Literal["gradient", "ridge", "none"] = "gradient"
    cross_fit: bool = False  # cheap enough to fit once for each fold
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    batch: int = 64
    epochs: int = 40
    steps: tuple[int, int] = (150, 1500)  # the fewest and the most, whatever the epochs come to
    optimiser: str = "adamw"
    schedule: str = "linear"
    clip: float | None = None  # the largest norm of a gradient
    is_threaded: bool = True  # whether its layers are large enough to gain from several cores
    is_mixed: bool = True  # whether it may train in bfloat16
    copies: int = 1  # for a lone validation side: two on a core each bear a busy machine better than one on both


class Encoder(nn.Module):
    """Subclasses take a `Shape`, then their settings as annotated keywords."""

    recipe = Recipe()
    forms: tuple[Form, ...] = ("window", "table", "forecast")
    each_channel = False  # it forecasts one channel, the first, and so serves for each in turn
    takes_known = True
    tracks: list[Track]
    penalty: Tensor | float = 0.0  # what `penalise` has gathered since the loop last took it

    def forward(self, signal: Tensor) -> Iterable[Tensor]:
        """[batch, channel, time], already scaled -> a [batch, width, step] map for each track."""
        raise NotImplementedError

    def adapt(self, sample: Tensor) -> None:
        """A look at some training windows before any learning."""

    def lessons(self) -> list[Lesson]:
        """Losses that need no targets, which the loop minimises in turn before the task's own."""
        return []

    def penalise(self, term: Tensor) -> None:
        """Adds a term to the loss of this step of training."""
        self.penalty = self.penalty + term


@dataclass(frozen=True)
class Blend:
    """For each task, and for tables, several networks that are fitted apart and weighed on held-out data."""

    networks: dict[str, tuple[str, ...]]
    for_cases: Callable[[Shape], list[str]] = lambda shape: []  # further ones, to classify whole cases


@dataclass(frozen=True)
class Variants:
    """One name for a kind of network that takes another shape in each form."""

    encoders: tuple[type[Encoder], ...]


NETWORKS: Registry[type[Encoder] | Variants | Blend] = Registry("network", __name__, "cnn")
