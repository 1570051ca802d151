"""Signal processing inside the graph, before any network. Each front end is a bank of complex filters."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from sensilla.errors import SensillaError
from sensilla.networks import Encoder, Lesson, Shape, Track
from sensilla.networks.blocks import power_of_two

Band = tuple[float, float]  # in cycles a sample
MOST_TAPS, MOST_MAPS, FLOOR = 257, 768, 1e-4


class Front(nn.Module):
    """[batch, channel, time] -> [batch, map, step], with each channel's maps together."""

    usual_band: Band = (0.0, 0.5)

    def __init__(self, shape: Shape, frequencies: Tensor, tapers: Tensor, stride: int = 1) -> None:
        super().__init__()
        angles = 2 * math.pi * frequencies.unsqueeze(1) * _offsets(tapers.shape[1])
        filters = torch.stack([angles.cos(), angles.sin()]) * tapers
        if frequencies.min() > 0:  # the level must not leak into a band
            filters -= filters.sum(dim=2, keepdim=True) * tapers / tapers.sum(dim=1, keepdim=True)
        self.filters = nn.Buffer((filters / tapers.sum(dim=1, keepdim=True)).flatten(end_dim=1).unsqueeze(1))
        self.stride, self.each = stride, len(frequencies)
        self.shape = replace(shape, channels=shape.channels * self.each, window=(shape.window - 1) // stride + 1)

    def parts(self, signal: Tensor) -> tuple[Tensor, ...]:
        """The real and the imaginary part, each [batch, channel, filter, step]."""
        channels, time = signal.shape[1:]
        padded = nn.functional.pad(signal.reshape(-1, 1, time), [self.filters.shape[2] // 2] * 2, "reflect")
        both = nn.functional.conv1d(padded, self.filters, stride=self.stride)
        return both.reshape(-1, channels, 2, self.each, both.shape[2]).unbind(dim=2)

    def power(self, signal: Tensor) -> Tensor:
        real, imaginary = self.parts(signal)
        return (real * real + imaginary * imaginary).flatten(1, 2)

    def forward(self, signal: Tensor) -> Tensor:
        return (self.power(signal) + FLOOR).log()

    def names(self, channels: list[str]) -> list[str]:
        return [f"{channel} in band {place + 1}" for channel in channels for place in range(self.each)]


def _offsets(taps: int) -> Tensor:
    return torch.arange(taps) - (taps - 1) / 2


def _taps(wanted: float, shape: Shape) -> int:
    return (int(min(wanted, MOST_TAPS, shape.window)) - 1) | 1


def _flat_top(width: float, shape: Shape) -> Tensor:
    """[1, tap]: a windowed sinc, which passes a band of this width."""
    taps = _taps(8 / width, shape)
    return (torch.sinc(width * _offsets(taps)) * torch.hamming_window(taps, periodic=False)).unsqueeze(0)


class BandPass(Front):
    usual_band = (0.02, 0.25)

    def __init__(self, shape: Shape, band: Band) -> None:
        low, high = band if band[0] else (-band[1], band[1])
        super().__init__(shape, torch.tensor([(low + high) / 2]), _flat_top(high - low, shape))

    def forward(self, signal: Tensor) -> Tensor:
        return self.parts(signal)[0].flatten(1, 2)


class Envelope(BandPass):
    """The size of the analytic signal in a band, where a bearing's knocks show as pulses."""

    usual_band = (0.1, 0.45)

    def forward(self, signal: Tensor) -> Tensor:
        return (self.power(signal) + FLOOR**2).sqrt()


class Spectrogram(Front):
    def __init__(self, shape: Shape, band: Band) -> None:
        count = max(2, min(power_of_two(math.sqrt(shape.window) * 1.5), MOST_MAPS // shape.channels))
        taps = _taps(count / (band[1] - band[0]), shape)
        taper = torch.hann_window(taps + 2, periodic=False)[1:-1]
        frequencies = torch.linspace(*band, 2 * count + 1)[1::2]
        super().__init__(shape, frequencies, taper.expand(count, -1), power_of_two((taps + 1) / 8))


class Scalogram(Front):
    """Morlet wavelets, evenly spaced in log frequency."""

    def __init__(self, shape: Shape, band: Band) -> None:
        taps, count = _taps(MOST_TAPS, shape), max(2, min(16, MOST_MAPS // shape.channels))
        low, high = band[0] or min(2 / taps, band[1] / 4), min(band[1], 0.45)
        frequencies = torch.logspace(math.log10(low), math.log10(high), count)
        tapers = (-0.5 * (_offsets(taps) * frequencies.unsqueeze(1) * 2 * math.pi / 5).square()).exp()
        super().__init__(shape, frequencies, tapers, power_of_two(shape.window / 64))


class SpatialPatterns(Front):
    """The log variance of mixes of the channels, in each band of a filter bank (Ang et al., 2008).

    The mixes are learned with the network, as in FBCNet (Mane et al., 2021). Solved beforehand from all the labels,
    they would flatter validation.
    """

    BANDS, PATTERNS, FRAMES = 9, 6, 16

    def __init__(self, shape: Shape, band: Band) -> None:
        tapers = _flat_top((band[1] - band[0]) / self.BANDS, shape).expand(self.BANDS, -1)
        super().__init__(shape, torch.linspace(*band, 2 * self.BANDS + 1)[1::2], tapers)
        patterns, self.frame = min(self.PATTERNS, shape.channels), power_of_two(shape.window / self.FRAMES)
        mixes = [nn.init.orthogonal_(torch.empty(patterns, shape.channels)) for _ in range(self.BANDS)]
        self.mixes = nn.Parameter(torch.stack(mixes))
        self.shape = replace(shape, channels=self.BANDS * patterns, window=shape.window // self.frame)

    def forward(self, signal: Tensor) -> Tensor:
        real, imaginary = (self.mixes @ own.transpose(1, 2) for own in self.parts(signal))
        power = (real * real + imaginary * imaginary).flatten(1, 2)
        return (nn.functional.avg_pool1d(power, self.frame) + FLOOR).log()

    def names(self, channels: list[str]) -> list[str]:
        return [f"mix {mix + 1} in band {band + 1}" for band in range(self.BANDS) for mix in range(self.mixes.shape[1])]


FRONTS: dict[str, type[BandPass | Spectrogram | Scalogram | SpatialPatterns]] = {
    "bandpass": BandPass,
    "envelope": Envelope,
    "spectrogram": Spectrogram,
    "scalogram": Scalogram,
    "fbcsp": SpatialPatterns,
}


class Fronted(Encoder):
    """An encoder behind a front end, whose maps are standardised."""

    def __init__(self, shape: Shape, build: Callable[[Shape], Encoder], front: str, band: str | None) -> None:
        super().__init__()
        if shape.form not in ("window", "pattern") or shape.window < 8:
            raise SensillaError("a front end needs a task with one answer for a window, of 8 samples or more.")
        self.front = FRONTS[front](shape, _band(band, shape.rate) if band else FRONTS[front].usual_band)
        self.inner, maps = build(self.front.shape), self.front.shape.channels
        self.mean, self.gain = nn.Buffer(torch.zeros(maps, 1)), nn.Buffer(torch.ones(maps, 1))
        self.recipe, self.tracks = self.inner.recipe, [Track(own.width, own.pools) for own in self.inner.tracks]

    def maps(self, signal: Tensor) -> Tensor:
        with torch.autocast(signal.device.type, enabled=False):  # bfloat16 would drown the weak bands
            return (self.front(signal) - self.mean) * self.gain

    @torch.no_grad()
    def adapt(self, sample: Tensor) -> None:
        deviation, mean = torch.std_mean(self.front(sample), dim=(0, 2), correction=0)
        self.mean[:, 0], self.gain[:, 0] = mean, 1 / (deviation + 1e-2)
        self.inner.adapt(self.maps(sample))

    def forward(self, signal: Tensor) -> Iterable[Tensor]:
        return self.inner(self.maps(signal))

    def lessons(self) -> list[Lesson]:
        return [partial(self._taught, lesson) for lesson in self.inner.lessons()]

    def _taught(self, lesson: Lesson, signal: Tensor) -> Tensor:
        return lesson(self.maps(signal).detach())


def _band(text: str, rate: float | None) -> Band:
    if not (match := re.fullmatch(r"(\d*\.?\d+)\s*-\s*(\d*\.?\d+)\s*(hz)?", text.lower())):
        raise SensillaError(f"band={text} must be two frequencies in Hz, such as band=8-30.")
    if not rate:
        raise SensillaError(f"band={text} is in Hz, but the sampling rate is unknown. Give --rate or --time.")
    low, high = float(match[1]) / rate, float(match[2]) / rate
    if not low < high <= 0.5 + 1e-6:
        raise SensillaError(f"band={text} must rise, and end at or below half the rate: {rate / 2:g} Hz.")
    return low, high
