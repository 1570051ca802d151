"""The ways in which another sensor, wearer or day would have changed a window."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from sensilla.data.faults import find_triads
from sensilla.data.runs import Floats, Ints
from sensilla.data.windows import Windows

SPEEDS_PER_DRAW = 12


@dataclass(frozen=True)
class Augmentation:
    """Each strength is a standard deviation: of a log factor, or for rotation of an angle in radians."""

    speed: float = 0.0
    gain: float = 0.0
    rotation: float = 0.0
    triads: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def suited_to(cls, channels: list[str], means: Floats, deviations: Floats, window: int) -> "Augmentation":
        # Turning a level that dwarfs the signal would bury it.
        found = map(list, find_triads(channels, deviations))
        triads = tuple(tuple(own) for own in found if np.abs(means[own]).max() <= 20 * deviations[own].max())
        timed = window >= 16
        return cls(speed=0.1 * timed, gain=0.2 * timed, rotation=0.25 * bool(triads), triads=triads)

    @property
    def strengths(self) -> dict[str, float]:
        return {kind: strength for kind in ("speed", "gain", "rotation") if (strength := getattr(self, kind))}

    def at(self, strengths: dict[str, float]) -> "Augmentation":
        return Augmentation(**strengths, triads=self.triads)

    def draw(self, windows: Windows, index: Ints, rng: np.random.Generator, device: torch.device) -> Tensor:
        """[example, channel, time], each window also moved by up to half its length."""

        def normal(*shape: int) -> Tensor:
            return torch.from_numpy(rng.standard_normal(shape, np.float32)).to(device)

        samples = torch.empty(len(index), windows.length, windows.values.shape[1], device=device)
        # One speed serves many examples, which are spread so that every batch has several speeds.
        speeds = min(len(index), SPEEDS_PER_DRAW) if self.speed else 1
        quantiles = (rng.permutation(speeds) + rng.uniform(0.02, 0.98, speeds)) / speeds
        for first, quantile in enumerate(quantiles):
            span = round(windows.length * np.exp(self.speed * NormalDist().inv_cdf(quantile)))
            moved = torch.from_numpy(_moved(windows, index[first::speeds], span, rng)).to(device)
            samples[first::speeds] = _stretched(moved, windows.length).mT
        if self.rotation:
            skew = normal(len(index), 3, 3) * self.rotation / 8**0.5
            skew, identity = skew - skew.mT, torch.eye(3, device=device)
            turn = torch.linalg.solve(identity - skew, identity + skew)  # Cayley's transform
            mixing = torch.eye(samples.shape[2], device=device).repeat(len(index), 1, 1)
            for triad in torch.tensor(self.triads, device=device):
                mixing[:, triad[:, None], triad] = turn
            samples = samples @ mixing
        if self.gain:  # about the level: gravity does not grow with vigour
            level = samples.mean(dim=1, keepdim=True)
            samples = torch.lerp(level, samples, (normal(len(index), 1, 1) * self.gain).exp())
        return samples.mT


def _moved(windows: Windows, index: Ints, span: int, rng: np.random.Generator) -> Floats:
    start, low = windows.start[index], windows.low[index]
    spare = np.maximum(windows.high[index] - low, windows.length) - span
    wanted = start + (windows.length - span) // 2 + (rng.uniform(-0.5, 0.5, len(index)) * windows.length).astype(int)
    chosen = np.where(spare >= 0, np.minimum(np.maximum(wanted, low), low + spare), low + spare // 2)
    return windows.gather(index, chosen - start, span)


def _stretched(signal: Tensor, length: int) -> Tensor:
    """Resamples the last axis through its spectrum: linear interpolation would dull the high frequencies."""
    span = signal.shape[-1]
    if span == length:
        return signal

    # The slope is taken out first, so that the ends meet and do not ring.
    signal = signal.contiguous()
    slope, steps = (
        (signal[..., -1:] - signal[..., :1]) / (span - 1),
        torch.arange(max(span, length), device=signal.device),
    )
    spectrum = torch.fft.rfft(signal - slope * steps[:span], norm="forward")
    return torch.fft.irfft(spectrum, length, norm="forward") + slope * (steps[:length] * (span / length))
