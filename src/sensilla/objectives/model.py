"""A model in torch: scaling, weighted members, and the objective's decision."""

from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.runs import Floats
from sensilla.data.signals import moments
from sensilla.networks import Encoder, Pool


def _mean(track: Tensor) -> Tensor:
    # In training, spelt so that gradients come back channels-last, as the convolutions want them.
    return track.flatten(2).mT.mean(dim=1) if track.requires_grad else track.mean(dim=tuple(range(2, track.ndim)))


def _max(track: Tensor) -> Tensor:
    return track.flatten(2).mT.max(dim=1).values if track.requires_grad else track.amax(dim=tuple(range(2, track.ndim)))


# Each is a function of a sum or a maximum, so pools of neighbouring blocks can be merged.
POOLS: dict[Pool, Callable[[Tensor], Tensor]] = {
    "mean": _mean,
    "max": _max,
    "log_mean": lambda track: _mean(track).log(),
    "root_mean": lambda track: _mean(track).sqrt(),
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
    def of(cls, blocks: Iterable[Floats]) -> "Scaling":
        """For training samples [sample, channel]. A channel that never moves gets no say."""
        mean, deviation = moments(blocks)
        scaling, moves = cls(len(mean)), deviation > np.maximum(2e-7 * np.abs(mean), 1e-30)
        scaling.mean[:, 0] = torch.from_numpy(mean)
        scaling.gain[:, 0] = torch.from_numpy(np.divide(1, deviation, out=np.zeros_like(mean), where=moves))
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

    def pooled(self, scaled: Tensor) -> list[Tensor]:
        maps = zip(self.encoder.tracks, self.encoder(scaled), strict=True)
        return [POOLS[pool](values) for track, values in maps for pool in track.pools]

    def features(self, scaled: Tensor) -> Tensor:
        return torch.cat(self.pooled(scaled), dim=1)

    def forward(self, scaled: Tensor) -> Tensor:
        return self.head(self.features(scaled))


class Ensemble(nn.Module):
    """The whole function, from [batch, channel, time] in the sensor's units to the final answer."""

    weights: Tensor
    joint_weight: Tensor
    joint_bias: Tensor

    def __init__(self, scaling: Scaling, members: list[Member], weights: Tensor, decision: nn.Module) -> None:
        super().__init__()
        self.scaling, self.members, self.decision = scaling, nn.ModuleList(members), decision
        self.register_buffer("weights", weights)
        # One head for all members: on a single window, each node of the graph costs as much as its arithmetic.
        heads = [
            (weight * own.head.weight, weight * own.head.bias) for weight, own in zip(weights, members, strict=True)
        ]
        self.register_buffer("joint_weight", torch.cat([weight for weight, _ in heads], dim=1).detach())
        self.register_buffer("joint_bias", torch.stack([bias for _, bias in heads]).sum(dim=0).detach())

    def forward(self, signal: Tensor) -> tuple[Tensor, ...]:
        scaled = self.scaling(signal)
        features = torch.cat([pool for member in self.members for pool in cast(Member, member).pooled(scaled)], dim=1)
        return self.decision(nn.functional.linear(features, self.joint_weight, self.joint_bias))
