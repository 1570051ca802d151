"""Learning from the signals themselves."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensilla.networks import Lesson
from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Share, Weight
from sensilla.training.strategy import POOLED, Desk, Strategy

PROJECTION, NOISE, PATCHES = 64, 0.1, 16


@STRATEGIES.register("contrastive", supports=("gradient",))
class Contrastive(Strategy):
    """Pretrains to give two views of one moment alike features, and those of other moments unlike ones.

    SimCLR (Chen et al., 2020). The views are shifted in time, and differ by sensor augmentations and noise.
    """

    takes, tasks = ("unlabelled",), POOLED

    def __init__(self, temperature: Share = 0.2) -> None:
        self.temperature = temperature

    def begin(self, member: Member, desk: Desk) -> None:
        self.desk, self.pairs = desk, desk.unlabelled(views=2)
        self.project = desk.aid(
            nn.Linear(member.head.in_features, 2 * PROJECTION), nn.ReLU(), nn.Linear(2 * PROJECTION, PROJECTION)
        )

    def lessons(self, member: Member) -> list[Lesson]:
        return [partial(self._contrast, member)]

    def _contrast(self, member: Member, labelled: Tensor) -> Tensor:
        views = next(self.pairs)
        points = functional.normalize(self.project(member.features(views + NOISE * self.desk.normal(views))).float())
        alike = (points @ points.T / self.temperature).float().fill_diagonal_(-torch.inf)
        return functional.cross_entropy(alike, torch.arange(len(views), device=views.device) ^ 1)


class Decoder(nn.Module):
    """From an encoder's first map back to the signal: each step gives the samples in the middle of its field."""

    def __init__(self, member: Member, sample: Tensor) -> None:
        super().__init__()
        track, steps = member.encoder.tracks[0], self._map(member, sample).shape[2]
        self.span = track.stride or math.ceil(sample.shape[2] / steps)
        self.first = max(0, ((track.field or 0) - self.span) // 2)
        self.layer = nn.Conv1d(track.width, sample.shape[1] * self.span, 3, padding=1)

    def _map(self, member: Member, inputs: Tensor) -> Tensor:
        return next(iter(member.encoder(inputs))).flatten(2)

    def forward(self, member: Member, inputs: Tensor, wanted: Tensor, counted: Tensor) -> Tensor:
        """The mean squared error over the samples that are counted."""
        made = self.layer(self._map(member, inputs)).unflatten(1, (-1, self.span)).mT.flatten(2).float()
        wanted, counted = (own[..., self.first :][..., : made.shape[2]] for own in (wanted, counted))
        return ((made[..., : wanted.shape[2]] - wanted).square() * counted).sum() / counted.sum().clamp(min=1)


class Decoding(Strategy):
    tasks = POOLED

    def begin(self, member: Member, desk: Desk) -> None:
        self.desk, self.batches, self.decoder = desk, desk.unlabelled(), Decoder(member, desk.sample())
        desk.aid(self.decoder)


@STRATEGIES.register("masked", supports=("gradient",))
class Masked(Decoding):
    """Pretrains to fill in hidden patches of each channel.

    After Zerveas et al. (2021).
    """

    takes = ("unlabelled",)

    def __init__(self, share: Share = 0.3) -> None:
        self.share = share

    def lessons(self, member: Member) -> list[Lesson]:
        return [partial(self._fill, member)]

    def _fill(self, member: Member, labelled: Tensor) -> Tensor:
        signal = next(self.batches)
        hidden = functional.interpolate(
            (self.desk.uniform(signal[..., :PATCHES]) < self.share).float(), signal.shape[2]
        )
        return self.decoder(member, signal * (1 - hidden), signal, hidden)


@STRATEGIES.register("reconstruction", supports=("gradient",))
class Reconstruction(Decoding):
    """Makes the encoder rebuild the new signals while it learns from the old labels.

    DRCN (Ghifary et al., 2016).
    """

    needs = ("unlabelled",)

    def __init__(self, weight: Weight = 1.0) -> None:
        self.weight = weight

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        signal = next(self.batches)
        rebuilt = self.decoder(member, signal + NOISE * self.desk.normal(signal), signal, torch.ones_like(signal))
        return super().loss(member, objective, scaled, targets) + self.weight * rebuilt
