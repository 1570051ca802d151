"""A module per family of encoders. An encoder turns [batch, channel, time] into feature maps."""

import copy
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_type_hints

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from sensilla.errors import SensillaError, first_line, unknown
from sensilla.parts import Registry

Pool = Literal["mean", "max", "log_mean", "root_mean"]


@dataclass(frozen=True)
class Shape:
    channels: int
    window: int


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
    """How an encoder is best fitted. `ridge` leaves it as it is and solves for the head."""

    learner: Literal["gradient", "ridge"] = "gradient"
    cross_fit: bool = False  # cheap enough to fit once for each fold
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    batch: int = 64
    epochs: int = 40
    steps: tuple[int, int] = (150, 1500)  # the fewest and the most, whatever the epochs come to


class Encoder(nn.Module):
    """Subclasses take a `Shape`, then their settings as annotated keywords."""

    recipe = Recipe()
    tracks: list[Track]

    def forward(self, signal: Tensor) -> Iterable[Tensor]:
        """[batch, channel, time], already scaled -> a [batch, width, step] map for each track."""
        raise NotImplementedError

    def adapt(self, sample: Tensor) -> None:
        """A look at some training windows before any learning."""


@dataclass(frozen=True)
class Blend:
    """Several networks, fitted apart and weighed on held-out data."""

    networks: tuple[str, ...]


NETWORKS: Registry[type[Encoder] | Blend] = Registry("network", __name__)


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

    def build(self, shape: Shape) -> Encoder:
        return self.family(shape, **self.settings)


def blueprints(network: str | nn.Module) -> list[Blueprint]:
    """The encoders that `--network NAME:setting=value,...` stands for."""
    if isinstance(network, nn.Module):
        return [Blueprint(type(network).__name__, Borrowed, {"module": network})]
    name, _, text = network.partition(":")
    settings = {
        key.strip(): value.strip() for key, _, value in (item.partition("=") for item in text.split(",") if item)
    }
    family = NETWORKS[name := name.strip().lower()].value
    if not isinstance(family, Blend):
        return [blueprint(name, settings)]
    if settings:
        raise SensillaError(f"--network {name} has no settings. Its members do: {', '.join(family.networks)}.")
    return [blueprint(member, {}) for member in family.networks]


def blueprint(name: str, given: dict[str, Any]) -> Blueprint:
    family = NETWORKS[name].value
    assert not isinstance(family, Blend)
    settings, types = defaults(family), get_type_hints(family.__init__, include_extras=True)
    for key, value in given.items():
        if key not in settings:
            raise unknown("setting", key, settings, f"--network {name}")
        try:
            settings[key] = TypeAdapter(types.get(key, type(settings[key]))).validate_python(value)
        except ValidationError as error:
            raise SensillaError(f"--network {name}: {key}={value}: {error.errors()[0]['msg'].lower()}.") from None
    return Blueprint(name, family, settings)


def defaults(family: type[Encoder] | Blend) -> dict[str, Any]:
    parameters = {} if isinstance(family, Blend) else inspect.signature(family).parameters
    return {name: item.default for name, item in parameters.items() if item.default is not item.empty}
