"""From `--network NAME:setting=value,...` to encoders that can be built."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any

import torch
from torch import Tensor, nn

from sensilla.errors import SensillaError, first_line, located, unknown
from sensilla.networks import NETWORKS, Blend, Encoder, Shape, Track, Variants, fronts, swaps
from sensilla.networks.mixed import Mixed
from sensilla.parts import defaults, plain, setting

# The settings that every network has, with their choices.
SHARED: dict[str, Mapping[str, Any]] = {
    "front": fronts.FRONTS,
    "band": {},
    "activation": swaps.ACTIVATIONS,
    "norm": swaps.NORMS,
}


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
    mixes: int | None = None  # the encoder takes so many mixtures of the channels

    def build(self, shape: Shape) -> Encoder:
        if self.mixes:
            return Mixed(
                shape.channels, self.mixes, replace(self, mixes=None).build(replace(shape, channels=self.mixes))
            )
        own, taken = dict(self.settings), defaults(self.family)
        front, band, activation, norm = (None if key in taken else own.pop(key, None) for key in SHARED)
        shape, build = replace(shape, form=self.form), partial(self.family, **own)
        with located(f"--network {self.name}"):
            encoder = fronts.Fronted(shape, build, front, band) if front else build(shape)
            if activation:
                swaps.swap_activations(encoder, activation)
            if norm:
                swaps.swap_norms(encoder, norm, self.form == "next")
        return encoder

    @property
    def label(self) -> str:
        return spelt(self.name, {key: own for key, own in self.settings.items() if key == "front"})

    @property
    def saved_settings(self) -> dict[str, Any]:
        """A model file holds no code, and no path of this machine."""
        simple = {key: value for key, value in self.settings.items() if not isinstance(value, nn.Module)}
        return {
            key: PurePath(own).name if isinstance(own, str) and os.path.isabs(own) else own
            for key, own in simple.items()
        }


def listed(text: str) -> list[str]:
    """The networks of `a,b:x=1,y=2,c`, each with its settings."""
    found: list[str] = []
    for item in filter(None, map(str.strip, text.split(","))):
        if found and "=" in item and ":" not in item.partition("=")[0]:
            found[-1] += ("," if ":" in found[-1] else ":") + item
        else:
            found.append(item)
    if not found:
        raise SensillaError("--network is empty. See 'sensilla list networks'.")
    return list(dict.fromkeys(found))


def spelt(name: str, settings: Mapping[str, Any]) -> str:
    words = (f"{key}={str(own).lower() if isinstance(own, bool) else own}" for key, own in settings.items())
    return f"{name}:{','.join(words)}".removesuffix(":")


def blueprints(
    network: str | nn.Module, task: str = "classify", forms: Sequence[str] = ("window",), cases: Shape | None = None
) -> list[Blueprint]:
    """The encoders that `--network NAME:setting=value,...` stands for. `cases` is given if each example is whole."""
    if isinstance(network, nn.Module):
        if not (form := next((own for own in forms if own in Borrowed.forms), None)):
            raise SensillaError(
                f"--task {task} needs an output for each step. Register the module as an Encoder with that form."
            )
        return [Blueprint(type(network).__name__, Borrowed, {"module": network}, form)]
    name, settings = NETWORKS.parsed(network)
    family = NETWORKS[name].value
    if not isinstance(family, Blend):
        if not suits(name, forms):
            use = "a table" if "table" in forms else f"--task {task}"
            others = ", ".join(part.name for part in NETWORKS if suits(part.name, forms))
            raise SensillaError(f"--network {name} does not suit {use}. These do: {others}.")
        return [blueprint(name, settings, forms)]
    members = next(
        family.networks[own] for own in ["table" if "table" in forms else task, *forms] if own in family.networks
    )
    if settings:
        raise SensillaError(f"--network {name} has no settings. Its members do: {', '.join(members)}.")
    further = family.for_cases(cases) if cases and task == "classify" else []
    return [blueprint(*NETWORKS.parsed(member), forms) for member in [*members, *further]]


def encoders(name: str) -> tuple[type[Encoder], ...]:
    family = NETWORKS[name].value
    return () if isinstance(family, Blend) else family.encoders if isinstance(family, Variants) else (family,)


def suits(name: str, forms: Sequence[str]) -> bool:
    return not encoders(name) or any(form in own.forms for own in encoders(name) for form in forms)


def blueprint(name: str, given: dict[str, Any], forms: Sequence[str] = ("window",)) -> Blueprint:
    family, form = next((own, form) for form in forms for own in encoders(name) if form in own.forms)
    settings = defaults(family)
    for key, value in given.items():
        if key in SHARED and key not in settings:
            if SHARED[key] and plain(value) not in SHARED[key]:
                raise unknown(key, value, SHARED[key], f"--network {name}")
            if key == "band" and "front" not in given:
                raise SensillaError(f"--network {name}: band is for a front end. Add one, such as front=bandpass.")
            settings[key] = plain(value) if SHARED[key] else value
        else:
            settings[key] = setting(family, key, value, f"--network {name}", SHARED)
    return Blueprint(name, family, settings, form)
