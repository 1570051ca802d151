"""What goes wrong with sensors, done to windows [example, channel, time] in their own units."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from sensilla.data.runs import Floats, Ints
from sensilla.data.signals import moments
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows

AXIS = re.compile(r"(?<![a-zA-Z])[xyzXYZ](?![a-z])|(?<=[a-z])[XYZ](?![a-z])|[xyzXYZ]$")


@dataclass(frozen=True)
class Sensors:
    deviations: Floats  # [channel], and zero for one that is no measurement
    triads: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, spec: WindowSpec, windows: Windows) -> "Sensors":
        deviations = np.nan_to_num(moments(windows.samples())[1]) * [
            name not in spec.indicators for name in spec.channels
        ]
        return cls(deviations.astype(np.float32), find_triads(spec.channels, deviations))

    @property
    def live(self) -> Ints:
        return np.flatnonzero(self.deviations > 0)


@dataclass(frozen=True)
class Fault:
    change: Callable[[Floats, float, Sensors, Generator], Floats]
    unit: str
    severities: tuple[float, ...]  # from mild to harsh

    def applied(self, signal: Floats, severity: float, sensors: Sensors, rng: Generator) -> Floats:
        """Channels that are no measurements, and readings that are missing, stay as they are."""
        spoilt, own = signal.copy(), signal[:, : len(sensors.deviations)]
        changed = self.change(own, severity, sensors, rng)
        spoilt[:, sensors.live] = np.where(np.isnan(own + changed), own, changed)[:, sensors.live]
        return spoilt


def _signs(signal: Floats, rng: Generator) -> Floats:
    return rng.choice(np.array([-1, 1], np.float32), (*signal.shape[:2], 1))


def _noise(signal: Floats, size: float, sensors: Sensors, rng: Generator) -> Floats:
    return signal + size * sensors.deviations[:, None] * rng.standard_normal(signal.shape, np.float32)


def _offset(signal: Floats, size: float, sensors: Sensors, rng: Generator) -> Floats:
    return signal + size * sensors.deviations[:, None] * _signs(signal, rng)


def _gain(signal: Floats, percent: float, sensors: Sensors, rng: Generator) -> Floats:
    return signal * (1 + percent / 100 * _signs(signal, rng))


def _drift(signal: Floats, size: float, sensors: Sensors, rng: Generator) -> Floats:
    return (
        signal
        + size * sensors.deviations[:, None] * _signs(signal, rng) * np.linspace(1, 0, signal.shape[2], False)[::-1]
    )


def _struck(signal: Floats, count: float, sensors: Sensors, rng: Generator) -> Floats:
    """[example, channel, 1]: so many channels of each example."""
    ranks = (rng.random(signal.shape[:2]) + (sensors.deviations == 0)).argsort(axis=1).argsort(axis=1)
    return (ranks < count)[..., None]


def _dead(signal: Floats, count: float, sensors: Sensors, rng: Generator) -> Floats:
    return np.where(_struck(signal, count, sensors, rng), 0, signal)


def _stuck(signal: Floats, count: float, sensors: Sensors, rng: Generator) -> Floats:
    """At a reading from some other window."""
    return np.where(_struck(signal, count, sensors, rng), rng.permutation(signal[..., -1:]), signal)


def _lost(signal: Floats, percent: float, sensors: Sensors, rng: Generator) -> Floats:
    """The last reading holds, as it does in the runtime."""
    arrived = (rng.random((len(signal), 1, signal.shape[2])) >= percent / 100) * np.arange(signal.shape[2])
    return np.take_along_axis(signal, np.maximum.accumulate(arrived, axis=2), axis=2)


def _clock(signal: Floats, percent: float, sensors: Sensors, rng: Generator) -> Floats:
    """Stretched about the last sample, and mirrored where that reaches before the first."""
    last, spoilt = signal.shape[2] - 1, signal.copy()
    is_fast = rng.random(len(signal)) < 0.5
    for sign, chosen in [(1, is_fast), (-1, ~is_fast)]:
        places = np.abs(last - np.arange(last, -1, -1) * (1 + sign * percent / 100))
        steps = np.floor(places).astype(int)[:, None] + np.arange(-3, 5)
        weights = np.sinc(places[:, None] - steps) * np.sinc((places[:, None] - steps) / 4)  # keeps high frequencies
        weights, own = weights / weights.sum(axis=1, keepdims=True), signal[chosen]
        spoilt[chosen] = sum(
            own[..., tap.clip(0, last)] * weight for tap, weight in zip(steps.T, weights.T, strict=True)
        )
    return spoilt


def _turned(signal: Floats, degrees: float, sensors: Sensors, rng: Generator) -> Floats:
    from scipy.spatial.transform import Rotation

    axes, spoilt = rng.standard_normal((len(signal), 3)), signal.copy()
    turns = Rotation.from_rotvec(degrees * axes / np.linalg.norm(axes, axis=1, keepdims=True), degrees=True)
    for triad in map(list, sensors.triads):
        spoilt[:, triad] = turns.as_matrix() @ signal[:, triad]
    return spoilt


FAULTS = {
    "noise": Fault(_noise, "deviations", (0.05, 0.1, 0.25, 0.5)),
    "offset": Fault(_offset, "deviations", (0.1, 0.25, 0.5, 1)),
    "gain": Fault(_gain, "%", (5, 10, 25, 50)),
    "drift": Fault(_drift, "deviations a window", (0.1, 0.25, 0.5, 1)),
    "dead": Fault(_dead, "channels", (1, 2, 3)),
    "stuck": Fault(_stuck, "channels", (1, 2, 3)),
    "lost": Fault(_lost, "% of samples", (5, 10, 25, 50)),
    "clock": Fault(_clock, "%", (1, 2, 5, 10)),
    "turned": Fault(_turned, "degrees", (5, 15, 45, 90)),
}


def possible(sensors: Sensors, window: int) -> dict[str, Fault]:
    """Those that these sensors can have, at severities that leave a channel working."""
    found = {name: own for name, own in FAULTS.items() if window > 1 or name not in ("drift", "lost", "clock")}
    for name in ("dead", "stuck"):
        found[name] = replace(found[name], severities=found[name].severities[: len(sensors.live) - 1])
    return {name: own for name, own in found.items() if own.severities and (sensors.triads or name != "turned")}


def find_triads(channels: list[str], deviations: Floats) -> tuple[tuple[int, ...], ...]:
    """Channels that are the three axes of one sensor: by name, or if nameless, by threes of like size."""
    sensors: dict[str, dict[str, int]] = defaultdict(dict)
    for place, name in enumerate(channels):
        if axis := next(reversed(list(AXIS.finditer(name))), None):
            sensors[name[: axis.start()] + name[axis.end() :]][axis[0].lower()] = place
    triads = [(axes["x"], axes["y"], axes["z"]) for axes in sensors.values() if len(axes) == 3]
    if len(channels) % 3 == 0 and all(re.fullmatch(r"(.*_)?(c|dimension )\d+", name) for name in channels):
        triads = [(place, place + 1, place + 2) for place in range(0, len(channels), 3)]
    return tuple(triad for triad in triads if 0 < deviations[list(triad)].max() <= 10 * deviations[list(triad)].min())
