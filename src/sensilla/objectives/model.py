"""A model in torch: scaling, weighted members, and the objective's decision."""

from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.runs import Floats
from sensilla.data.signals import moments
from sensilla.data.windows import Windows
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
    """From the sensor's units to deviations from the training mean, which stands in for NaN unless that is kept."""

    mean: Tensor
    gain: Tensor
    when_stuck = "the model takes no notice of it"

    def __init__(self, channels: int, keeps_nan: bool = False) -> None:
        super().__init__()
        self.stand_in = torch.nan if keeps_nan else 0.0
        self.register_buffer("mean", torch.zeros(channels, 1))
        self.register_buffer("gain", torch.ones(channels, 1))

    def adapt(self, windows: Windows) -> tuple[Floats, Floats]:
        """Returns each channel's mean and deviation. One that never moves gets no say. Constants stay as they are."""
        mean, deviation = moments(windows.samples())
        deviation = np.where(deviation > np.maximum(2e-7 * np.abs(mean), 1e-30), deviation, 0)
        self.mean[: len(mean), 0] = torch.from_numpy(mean)
        self.gain[: len(mean), 0] = torch.from_numpy(
            np.divide(1, deviation, out=np.zeros_like(mean), where=deviation > 0)
        )
        return mean, deviation

    @property
    def deviation(self) -> Tensor:
        return torch.where(self.gain > 0, 1 / self.gain, 0.0)

    def forward(self, signal: Tensor) -> Tensor:
        scaled = (signal - self.mean) * self.gain
        return torch.where(scaled.isnan(), self.stand_in, scaled.clamp(-WIDEST_DEVIATION, WIDEST_DEVIATION))

    def restored(self, scaled: Tensor) -> Tensor:
        """The first channels in the sensor's units again."""
        return scaled * self.deviation[: scaled.shape[1]] + self.mean[: scaled.shape[1]]


class Member(nn.Module):
    """An encoder, its pooling over time, and a linear head."""

    copies = 1  # how many times an example goes through the encoder

    def __init__(self, encoder: Encoder, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(sum(track.width * len(track.pools) for track in encoder.tracks), outputs)
        if encoder.recipe.learner == "none":  # its features are the answer
            self.head.load_state_dict({"weight": torch.eye(outputs), "bias": torch.zeros(outputs)})

    def adapt(self, sample: Tensor) -> None:
        self.encoder.adapt(sample)

    def pooled(self, inputs: Tensor) -> list[Tensor]:
        maps = zip(self.encoder.tracks, self.encoder(inputs), strict=True)
        return [POOLS[pool](values) for track, values in maps for pool in track.pools]

    def features(self, inputs: Tensor) -> Tensor:
        """[example, feature], or [example, row, feature] where the head is applied to several rows."""
        return torch.cat(self.pooled(inputs), dim=1)

    def answer(self, features: Tensor) -> Tensor:
        return self.head(features).flatten(1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.answer(self.features(inputs))


class Decision(nn.Module):
    """The step from the members' raw outputs to the answer."""

    adds_members = True

    def combined(self, raws: list[Tensor], weights: Tensor) -> Tensor:
        return sum((raw * weight for raw, weight in zip(raws[1:], weights[1:], strict=True)), raws[0] * weights[0])

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        raise NotImplementedError


class Ensemble(nn.Module):
    """The whole function, from [batch, channel, time] in the sensor's units to the final answer."""

    weights: Tensor
    joint_weight: Tensor
    joint_bias: Tensor

    def __init__(
        self, scaling: Scaling, front: nn.Module, members: list[Member], weights: Tensor, decision: Decision
    ) -> None:
        super().__init__()
        self.scaling, self.front, self.members, self.decision = scaling, front, nn.ModuleList(members), decision
        self.register_buffer("weights", weights)
        # One head for all members: on a single window, each node of the graph costs as much as its arithmetic.
        self.is_joint = decision.adds_members and all(
            type(own) is Member and type(own.head) is nn.Linear for own in members
        )
        if self.is_joint:
            heads = [
                (weight * own.head.weight, weight * own.head.bias) for weight, own in zip(weights, members, strict=True)
            ]
            self.register_buffer("joint_weight", torch.cat([weight for weight, _ in heads], dim=1).detach())
            self.register_buffer("joint_bias", torch.stack([bias for _, bias in heads]).sum(dim=0).detach())

    def of(self, members: Iterable[nn.Module], decision: Decision | None = None) -> "Ensemble":
        """The same, with other members in their places."""
        own = [cast(Member, member) for member in members]
        return Ensemble(self.scaling, self.front, own, self.weights, decision or self.decision).eval()

    def features(self, inputs: Tensor) -> Tensor:
        """[example, feature]: the members' side by side."""
        return torch.cat([pool for member in self.members for pool in cast(Member, member).pooled(inputs)], dim=1)

    def raw(self, inputs: Tensor) -> Tensor:
        """The members' outputs together."""
        if not self.is_joint:
            return self.decision.combined([member(inputs) for member in self.members], self.weights)
        return nn.functional.linear(self.features(inputs), self.joint_weight, self.joint_bias)

    def forward(self, signal: Tensor) -> tuple[Tensor, ...]:
        scaled = self.scaling(signal)
        return self.decision(self.raw(self.front(scaled)), scaled, self.scaling)
