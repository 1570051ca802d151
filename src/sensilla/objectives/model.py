"""A model in torch: scaling, weighted members, and the objective's decision."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.recordings import Floats
from sensilla.networks import Encoder, Pool

# Each is a function of a sum or a maximum, so pools of neighbouring blocks can be merged.
# In training they are spelt so that gradients come back channels-last, as the convolutions want them.
POOLS: dict[Pool, Callable[[Tensor], Tensor]] = {
    "mean": lambda track: track.mT.mean(dim=1) if track.requires_grad else track.mean(dim=2),
    "max": lambda track: track.mT.max(dim=1).values if track.requires_grad else track.amax(dim=2),
    "log_mean": lambda track: track.mean(dim=2).log(),
    "root_mean": lambda track: (track.mean(dim=2) + 1e-2).sqrt(),
}
WIDEST_DEVIATION = 100.0


class Scaling(nn.Module):
    """From the sensor's units to deviations from the training mean, which also stands in for NaN."""

    mean: Tensor
    gain: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1))
        self.register_buffer("gain", torch.ones(channels, 1))

    @classmethod
    def of(cls, values: Floats) -> "Scaling":
        """For training samples [sample, channel]. A channel that never moves gets no say."""
        scaling = cls(values.shape[1])
        for place, channel in enumerate(values.T):
            readings = channel[~np.isnan(channel)].astype(np.float64)
            mean, deviation = (readings.mean(), readings.std()) if len(readings) else (0.0, 0.0)
            scaling.mean[place] = float(mean)
            scaling.gain[place] = float(1 / deviation) if deviation > max(2e-7 * abs(mean), 1e-30) else 0.0
        return scaling

    def forward(self, signal: Tensor) -> Tensor:
        scaled = (signal - self.mean) * self.gain
        return torch.where(scaled.isnan(), 0.0, scaled.clamp(-WIDEST_DEVIATION, WIDEST_DEVIATION))


class Member(nn.Module):
    """An encoder, its pooling over time, and a linear head."""

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(sum(track.width * len(track.pools) for track in encoder.tracks), outputs)

    def features(self, scaled: Tensor) -> Tensor:
        maps = zip(self.encoder.tracks, self.encoder(scaled), strict=True)
        return torch.cat([POOLS[pool](values) for track, values in maps for pool in track.pools], dim=1)

    def forward(self, scaled: Tensor) -> Tensor:
        return self.head(self.features(scaled))


class Ensemble(nn.Module):
    """The whole function, from [batch, channel, time] in the sensor's units to the final answer."""

    weights: Tensor

    def __init__(self, scaling: Scaling, members: list[Member], weights: Tensor, decision: nn.Module) -> None:
        super().__init__()
        self.scaling, self.members, self.decision = scaling, nn.ModuleList(members), decision
        self.register_buffer("weights", weights)

    def forward(self, signal: Tensor) -> tuple[Tensor, ...]:
        scaled = self.scaling(signal)
        return self.decision(torch.stack([member(scaled) for member in self.members], dim=2) @ self.weights)
