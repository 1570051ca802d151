"""What one update makes of any part of its examples, always starting from the old model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sensilla.budget import Deadline
from sensilla.data.runs import Ints
from sensilla.objectives.model import Decision, Ensemble, Member
from sensilla.online import heads
from sensilla.online.heads import Rows
from sensilla.strategies import Chosen
from sensilla.training.job import Job, Turn
from sensilla.training.journal import Journal
from sensilla.training.memory import EXAMPLES, Memory
from sensilla.training.plan import Piece, Plan
from sensilla.training.sketch import solved
from sensilla.workflow.restore import blueprint_of, remembered
from sensilla.workflow.train import held_out
from sensilla.workflow.transfer import Start

MOST_VALUES, MOST_COPIES = 2**23, 12
PENALTY = 0.03
WARY_PENALTY = (
    0.002  # for each feature: new classes and guessed labels are learned only along their plainest directions
)
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Sample:
    """Features [copy, example, feature] of as many examples as can be solved for. The first copy is plain."""

    index: Ints
    features: Tensor

    @classmethod
    def of(cls, ensemble: Ensemble, job: Job, seed: int) -> "Sample":
        rng, room = np.random.default_rng(seed), max(1024, MOST_VALUES // ensemble.joint_weight.shape[1])
        index = np.sort(job.spread(room, rng))
        copies = min(MOST_COPIES, room // len(index) - 1) if job.augmentation and job.windows.length > 1 else 0
        return cls(index, torch.stack([job.mapped(ensemble.features, index, own) for own in [None, *[rng] * copies]]))

    def rows(self, job: Job, weights: Tensor | float = 1.0) -> Rows:
        copies = torch.from_numpy(np.tile(self.index, len(self.features)))
        return Rows(self.features.flatten(end_dim=1), job.targets[copies], (job.emphasis * weights)[copies])


@dataclass
class Learner:
    ensemble: Ensemble
    memory: Memory
    job: Job  # on the CPU
    strategy: Chosen
    device: torch.device
    seed: int
    decide: Callable[[Tensor], Decision] | None = None  # from how many examples each new class has learned

    @classmethod
    def of(cls, start: Start, job: Job, strategy: Chosen, device: torch.device, seed: int) -> "Learner":
        """The ensemble has an output for each new class, which never wins."""
        ensemble, sample = start.ensemble, job.spread(256, np.random.default_rng(seed))
        memory = remembered(start.source) or Memory.empty(job.mapped(ensemble.features, sample))
        if not job.known:
            return cls(ensemble, memory, job, strategy, device, seed)
        usual = heads.recalled(ensemble, memory) if len(memory.counts) else job.mapped(ensemble.raw, sample)
        decide = partial(job.objective.widened, ensemble.decision, usual)
        fresh = (job.objective.member(blueprint_of(own)) for own in start.source.file.manifest.members)
        wider = ensemble.of(
            map(start.carried, ensemble.members, fresh), decide(torch.zeros(job.objective.width - job.known))
        )
        return cls(wider, memory, job, strategy, device, seed, decide)

    @property
    def trains(self) -> bool:
        return "gradient" in self.strategy.part.supports

    @cached_property
    def samples(self) -> tuple[Sample, Sample | None]:
        return self._sampled(self.ensemble)

    def _sampled(self, ensemble: Ensemble) -> tuple[Sample, Sample | None]:
        old = Sample.of(ensemble, self.job.on(self.job.old), self.seed) if self.job.old else None
        return Sample.of(ensemble, self.job, self.seed), old

    def learned(
        self, weights: Tensor, kept: Tensor, fading: float, deadline: Deadline
    ) -> tuple[Ensemble, Memory, Sample]:
        """From the examples with these weights, and the clusters that are kept, which count for `fading`."""
        ensemble, memory, (new, old) = self.ensemble, self.memory.only(kept), self.samples
        if not (weights[new.index] > 0).any():
            return ensemble, memory, new
        former = heads.responses(ensemble, memory)
        if self.trains:
            before, ensemble = new, self._trained(weights, deadline)
            new, old = self._sampled(ensemble)
            memory = _moved(memory, before.features[0], new.features[0])
        replayed = old.rows(self.job.on(self.job.old)) if old else None
        penalty = WARY_PENALTY * len(memory.mean) if self.job.known or self.job.unlabelled else PENALTY
        rows = new.rows(self.job, weights)
        ensemble = heads.refitted(ensemble, self.job.objective, memory, former, rows, replayed, fading, penalty)
        if self.decide:
            classes, cut = range(self.job.known or 0, self.job.objective.width), self.job.windows
            chosen = (((self.job.targets == own) & (weights > 0)).numpy() for own in classes)
            apart = [cut[own].covered().total() / min(cut.length, (cut.end - cut.first).mean()) for own in chosen]
            ensemble = ensemble.of(ensemble.members, self.decide(torch.tensor(apart).float()))
        return ensemble, memory, new

    @torch.no_grad()
    def forgotten(self, ensemble: Ensemble, memory: Memory) -> float:
        """The share of the remembered data whose answer is no longer safe."""
        if not len(memory.counts):
            return 0.0
        was, now = heads.recalled(self.ensemble, self.memory), heads.recalled(ensemble, memory)
        is_lost = self.job.objective.unsettled(was, now, ensemble.decision, self.job.known)
        return float(memory.counts[is_lost].sum() / memory.counts.sum())

    def remembering(self, memory: Memory, sample: Sample, weights: Tensor, fading: float) -> Memory:
        """With the examples that were learned."""
        memory, is_learned = replace(memory, counts=memory.counts * max(fading, 1e-6)), weights[sample.index] > 0
        if not is_learned.any():
            return memory
        rng, index = np.random.default_rng(self.seed), np.flatnonzero(is_learned)
        index = rng.choice(index, min(len(index), EXAMPLES), replace=False)
        rows = memory.standard(sample.features[np.arange(len(index)) % len(sample.features), index])
        kinds = self.job.objective.kinds(self.job.targets[sample.index[index]])
        return memory.absorbing(rows, kinds, float(weights.sum()), rng)

    def finished(self) -> Ensemble:
        """With no training: only what the strategy does afterwards."""
        members, rng = copy.deepcopy(self.ensemble.members), np.random.default_rng(self.seed)
        for member in _by_gradients(members):
            self.strategy().finish(member, self.job, rng)
        return self.ensemble.of(members)

    def _trained(self, weights: Tensor, deadline: Deadline) -> Ensemble:
        members, rng = copy.deepcopy(self.ensemble.members), np.random.default_rng(self.seed)
        job = replace(self.job, weights=weights * (1 if self.job.weights is None else self.job.weights))
        job = self.strategy().arranged(job.only(np.flatnonzero(weights)), Turn(rng, deadline))
        held = held_out(replace(job, fold=0 * job.fold), rng, perturbed=False)  # it only shows that nothing diverges
        pieces = [Piece(own, 0, rng.spawn(1)[0], "", "") for own in _by_gradients(members)]
        for piece in pieces:
            recipe = piece.member.encoder.recipe
            piece.member.encoder.recipe = replace(
                recipe, learning_rate=recipe.learning_rate * self.strategy.part.value.pace
            )
        plan = Plan(job, held, pieces)
        plan.to(self.device).carry_out(deadline, Journal())
        plan.to(CPU)
        return self.ensemble.of(members)


def _by_gradients(members: torch.nn.ModuleList) -> list[Member]:
    return [own for own in members if isinstance(own, Member) and own.encoder.recipe.learner == "gradient"]


def _moved(memory: Memory, before: Tensor, after: Tensor) -> Memory:
    """Where its clusters lie once the encoders have changed, judged by how the new examples moved (Yu et al., 2020)."""
    rows = functional.pad(memory.standard(before), (0, 1), value=1)
    shift = solved(rows, (after - before) / memory.scale, torch.full((len(rows),), 1 / len(rows)), 1.0)
    centres, axes = (own + own @ shift[:-1] for own in (memory.centres, memory.axes))
    return replace(memory, centres=centres + shift[-1], axes=axes)
