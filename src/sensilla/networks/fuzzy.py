"""Fuzzy networks, in the three arrangements of Das, Sen and Maulik, "A Survey on Fuzzy Deep Neural Networks", 2020."""

import itertools
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import Width
from sensilla.networks.cnn import CNN

Count = Annotated[int, Field(ge=2, le=1024)]
Clauses = Annotated[int, Field(ge=1, le=8)]
MEASURES = ("level", "spread", "roughness")
STEEPNESS, CHOICE_PACE, MOST_PAIRS = 3.0, 10.0, 120


class Clause(NamedTuple):
    measure: str
    is_over: bool
    bound: float  # where it is half true


class Rules(nn.Module):
    """How strongly each rule fires: the product of a few clauses, each of which says that a measure is high or low.

    A clause picks one measure in the forward pass, and passes gradients to all (Bengio, Léonard and Courville, 2013).
    So the rules that are printed are the ones that run.
    """

    def __init__(self, shape: Shape, count: int, clauses: int) -> None:
        super().__init__()
        self.kinds = MEASURES if shape.window > 2 else MEASURES[:1]
        pairs = sorted(itertools.combinations(range(shape.channels), 2), key=lambda pair: pair[1] - pair[0])
        self.pairs = pairs[: MOST_PAIRS * (shape.window > 2)]
        measures = shape.channels * len(self.kinds) + len(self.pairs)
        self.mean, self.gain = nn.Buffer(torch.zeros(measures)), nn.Buffer(torch.ones(measures))
        self.choices = nn.Parameter(torch.randn(count, clauses, measures) / CHOICE_PACE)
        self.bars = nn.Parameter(torch.zeros(count, clauses, measures))
        self.slopes = nn.Parameter(torch.randn(count, clauses, measures).sign())

    def _measures(self, signal: Tensor) -> Tensor:
        level = signal.mean(dim=2, keepdim=True)
        if len(self.kinds) == 1:
            return level[..., 0]
        moves = signal - level, signal[..., 1:] - signal[..., :-1]
        spread, roughness = ((own.square().mean(dim=2) + 1e-6).sqrt() for own in moves)
        measures = [level[..., 0], spread.log(), roughness.log()]
        if self.pairs:
            unit = moves[0] / spread.unsqueeze(2)
            places = [first * signal.shape[1] + second for first, second in self.pairs]
            measures.append((unit @ unit.mT).flatten(1)[:, places] / signal.shape[2])
        return torch.cat(measures, dim=1)

    @torch.no_grad()
    def adapt(self, sample: Tensor) -> None:
        """Each rule starts as a loose description of one example."""
        measures = self._measures(sample)
        self.mean[:], self.gain[:] = measures.mean(dim=0), 1 / (measures.std(dim=0, correction=0) + 1e-3)
        seeds = ((measures - self.mean) * self.gain)[torch.randint(len(sample), (len(self.bars),))].unsqueeze(1)
        self.slopes.copy_(torch.where(seeds > 0, 1.0, -1.0))
        self.bars.copy_(seeds.clamp(-2, 2) / 3)

    def forward(self, signal: Tensor) -> Tensor:
        measures = (self._measures(signal) - self.mean) * self.gain
        picked = self.choices.argmax(dim=2, keepdim=True)
        if not self.training:
            bars, slopes = (own.gather(2, picked)[..., 0] for own in (self.bars, self.slopes))
            truths = (STEEPNESS * slopes * (measures[:, picked[..., 0]] - bars)).sigmoid()
        else:
            soft = (CHOICE_PACE * self.choices).softmax(dim=2)
            choices = torch.zeros_like(soft).scatter(2, picked, 1.0) + soft - soft.detach()
            truths = ((STEEPNESS * self.slopes * (measures[:, None, None] - self.bars)).sigmoid() * choices).sum(dim=3)
        return (truths + 1e-6).log().sum(dim=2).exp()

    @torch.no_grad()
    def conditions(self, channels: list[str], means: Tensor, deviations: Tensor) -> list[list[Clause]]:
        """Each rule's clauses, with their bounds in the channels' units."""

        def clause(rule: int, place: int) -> Clause:
            measure = int(self.choices[rule, place].argmax())
            kind, channel = divmod(measure, len(channels))
            bar = self.bars[rule, place, measure] / self.gain[measure] + self.mean[measure]
            if kind >= len(self.kinds):
                first, second = self.pairs[measure - len(self.kinds) * len(channels)]
                name, value = f"the correlation of {channels[first]} with {channels[second]}", bar
            else:
                name = f"the {self.kinds[kind]} of {channels[channel]}" if len(self.kinds) > 1 else channels[channel]
                value = bar.exp() * deviations[channel] if kind else bar * deviations[channel] + means[channel]
            return Clause(name, bool(self.slopes[rule, place, measure] > 0), float(value))

        count, clauses = self.bars.shape[:2]
        return [[clause(rule, place) for place in range(clauses)] for rule in range(count)]


class Fuzzy(Encoder):
    forms = ("window", "table")
    recipe = Recipe(learning_rate=0.015, weight_decay=0.01, epochs=60, steps=(400, 1200), is_mixed=False)

    def __init__(self, shape: Shape, rules: int, clauses: int) -> None:
        super().__init__()
        self.rules = Rules(shape, rules, clauses)

    def adapt(self, sample: Tensor) -> None:
        self.rules.adapt(sample)


@NETWORKS.register("fuzzy_sequential", supports=("differentiable",))
class Sequential(Fuzzy):
    """Fuzzy rules, whose strengths are all that a perceptron sees."""

    def __init__(self, shape: Shape, rules: Count = 96, clauses: Clauses = 2, width: Width = 64) -> None:
        super().__init__(shape, rules, clauses)
        self.layers = nn.Sequential(nn.BatchNorm1d(rules), nn.Linear(rules, width), nn.SiLU())
        self.tracks = [Track(width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.layers(self.rules(signal)).unsqueeze(2)]


@NETWORKS.register("fuzzy_parallel", supports=("differentiable",))
class Parallel(Fuzzy):
    """Fuzzy rules beside a convolutional network, fused by a dense layer (Deng et al., 2017)."""

    def __init__(self, shape: Shape, rules: Count = 24, clauses: Clauses = 2, width: Width = 32) -> None:
        super().__init__(shape, rules, clauses)
        self.network = CNN(shape, width)
        joined = rules + 4 * width
        self.fusion = nn.Sequential(nn.BatchNorm1d(joined), nn.Linear(joined, 2 * width), nn.SiLU())
        self.tracks = [Track(2 * width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.fusion(torch.cat([self.rules(signal), _pooled(self.network, signal)], dim=1)).unsqueeze(2)]


@NETWORKS.register("fuzzy_cooperative", supports=("differentiable",))
class Cooperative(Fuzzy):
    """Fuzzy rules that give the answer, while a convolutional network sets the weight of each (Nauck et al., 1997)."""

    def __init__(self, shape: Shape, rules: Count = 48, clauses: Clauses = 2, width: Width = 32) -> None:
        super().__init__(shape, rules, clauses)
        self.network, self.weigher = CNN(shape, width), nn.Linear(4 * width, rules)
        self.tracks = [Track(rules, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        votes = (self.rules(signal).log() + self.weigher(_pooled(self.network, signal))).softmax(dim=1)
        return [(STEEPNESS * votes).unsqueeze(2)]


def _pooled(network: CNN, signal: Tensor) -> Tensor:
    return network(signal)[0].flatten(2).mT.mean(dim=1)
