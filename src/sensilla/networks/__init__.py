"""A module per family of encoders. An encoder turns [batch, channel, time] into feature maps."""

import copy
import inspect
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Literal, get_type_hints

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from sensilla.errors import SensillaError, first_line, unknown
from sensilla.parts import Registry

Pool = Literal["mean", "max", "log_mean", "root_mean"]
# What an encoder is asked for. The last three give a map with a step for each step of the window.
Form = Literal[
    "window",  # features of a whole window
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
    is_mixed: bool = True  # whether it may train in bfloat16
    copies: int = 1  # for a lone validation side: two on a core each bear a busy machine better than one on both


class Encoder(nn.Module):
    """Subclasses take a `Shape`, then their settings as annotated keywords."""

    recipe = Recipe()
    forms: tuple[Form, ...] = ("window", "table", "forecast")
    each_channel = False  # it forecasts one channel, the first, and so serves for each in turn
    takes_known = True
    tracks: list[Track]

    def forward(self, signal: Tensor) -> Iterable[Tensor]:
        """[batch, channel, time], already scaled -> a [batch, width, step] map for each track."""
        raise NotImplementedError

    def adapt(self, sample: Tensor) -> None:
        """A look at some training windows before any learning."""


@dataclass(frozen=True)
class Blend:
    """For each task, and for tables, several networks that are fitted apart and weighed on held-out data."""

    networks: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Variants:
    """One name for a kind of network that takes another shape in each form."""

    encoders: tuple[type[Encoder], ...]


NETWORKS: Registry[type[Encoder] | Variants | Blend] = Registry("network", __name__)


class Borrowed(Encoder):
    """A user's own module, which gives [batch, width] or [batch, width, step]."""

    def __init__(self, shape: Shape, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module)
        try:
            with torch.no_grad():
                (features,) = self.eval()(torch.zeros(2, shape.channels, shape.window))
        except (RuntimeError, AttributeError, TypeError, ValueError) as error:
            raise SensillaError(
                f"the network must take a tensor [batch, {shape.channels}, {shape.window}] and return one: "
                f"{first_line(error)}"
            ) from error
        self.tracks = [Track(features.shape[1], ("mean", "max") if features.shape[2] > 1 else ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        features = self.module(signal.contiguous())
        return [features.flatten(2) if features.ndim > 2 else features.unsqueeze(2)]


@dataclass(frozen=True)
class Blueprint:
    """An encoder's class with its settings: enough to build it again."""

    name: str
    family: type[Encoder]
    settings: dict[str, Any]
    form: str = "window"

    def build(self, shape: Shape) -> Encoder:
        return self.family(replace(shape, form=self.form), **self.settings)

    @property
    def saved_settings(self) -> dict[str, Any]:
        """A model file holds no code, and no path of this machine."""
        plain = {key: value for key, value in self.settings.items() if not isinstance(value, nn.Module)}
        return {
            key: PurePath(own).name if isinstance(own, str) and os.path.isabs(own) else own
            for key, own in plain.items()
        }


def check_name(network: str | nn.Module) -> None:
    if isinstance(network, str):
        _ = NETWORKS[network.partition(":")[0].strip().lower()]


def blueprints(network: str | nn.Module, task: str = "classify", forms: Sequence[str] = ("window",)) -> list[Blueprint]:
    """The encoders that `--network NAME:setting=value,...` stands for."""
    if isinstance(network, nn.Module):
        if forms[0] not in Borrowed.forms:
            raise SensillaError(
                f"--task {task} needs an output for each step. Register the module as an Encoder with that form."
            )
        return [Blueprint(type(network).__name__, Borrowed, {"module": network}, forms[0])]
    name, _, text = network.partition(":")
    settings = {
        key.strip(): value.strip() for key, _, value in (item.partition("=") for item in text.split(",") if item)
    }
    family = NETWORKS[name := name.strip().lower()].value
    if not isinstance(family, Blend):
        if not suits(name, forms):
            use = "a table" if "table" in forms else f"--task {task}"
            others = ", ".join(part.name for part in NETWORKS if suits(part.name, forms))
            raise SensillaError(f"--network {name} does not suit {use}. These do: {others}.")
        return [blueprint(name, settings, forms)]
    members = family.networks.get("table" if "table" in forms else task) or family.networks[forms[0]]
    if settings:
        raise SensillaError(f"--network {name} has no settings. Its members do: {', '.join(members)}.")
    return [blueprint(member, {}, forms) for member in members]


def encoders(name: str) -> tuple[type[Encoder], ...]:
    family = NETWORKS[name].value
    return () if isinstance(family, Blend) else family.encoders if isinstance(family, Variants) else (family,)


def suits(name: str, forms: Sequence[str]) -> bool:
    return not encoders(name) or any(form in own.forms for own in encoders(name) for form in forms)


def blueprint(name: str, given: dict[str, Any], forms: Sequence[str] = ("window",)) -> Blueprint:
    family, form = next((own, form) for form in forms for own in encoders(name) if form in own.forms)
    settings, types = defaults(family), get_type_hints(family.__init__, include_extras=True)
    for key, value in given.items():
        if key not in settings:
            raise unknown("setting", key, settings, f"--network {name}")
        try:
            settings[key] = TypeAdapter(types.get(key, type(settings[key]))).validate_python(value)
        except ValidationError as error:
            raise SensillaError(f"--network {name}: {key}={value}: {error.errors()[0]['msg'].lower()}.") from None
    return Blueprint(name, family, settings, form)


def defaults(family: type[Encoder]) -> dict[str, Any]:
    parameters = inspect.signature(family).parameters
    return {name: item.default for name, item in parameters.items() if item.default is not item.empty}
