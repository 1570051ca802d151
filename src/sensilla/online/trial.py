"""Test, then train: each part of the new data is answered by a model that has learned only what came before it."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import Deadline
from sensilla.data import fingerprints
from sensilla.data.examples import Examples
from sensilla.data.runs import Ints, Mask
from sensilla.objectives.model import Ensemble
from sensilla.online import heads
from sensilla.online.learner import Learner
from sensilla.runtime.graph import joined
from sensilla.tasks import COVERAGE, Outputs, Task
from sensilla.training.memory import Memory

STEPS, ONLY_STEP, MOST_ANSWERED = 5, 0.8, 2048
DEVIATIONS, LEAST_MISSED = 3.0, 0.25


@dataclass(frozen=True)
class Step:
    index: Ints
    outputs: Outputs
    has_drifted: bool
    has_learned: bool  # otherwise the answers are the old model's


@dataclass
class Trial:
    learner: Learner
    examples: Examples
    order: Ints
    half_life: float  # in examples
    evict: str | None
    steps: list[Step] = field(default_factory=list)
    forgotten: float = 0.0

    def __post_init__(self) -> None:
        self.kept_examples = torch.ones(len(self.order), dtype=torch.bool)
        self.kept_clusters = torch.ones(len(self.learner.memory.counts), dtype=torch.bool)

    def fading(self, age: Any) -> Any:
        return 0.5 ** (age / self.half_life)

    def weights(self, end: int) -> Tensor:
        """Of each example, once the first so many have come."""
        weights = torch.zeros(len(self.order))
        weights[self.order[:end]] = self.fading(torch.arange(end).flip(0)).float()
        return weights * self.kept_examples

    def run(self, task: Task, is_familiar: Mask, deadline: Deadline) -> None:
        """`is_familiar` marks the examples whose targets the old model could give."""
        shares = np.array([0, ONLY_STEP, 1]) if self.learner.trains else np.linspace(0, 1, STEPS + 1)
        for start, end in itertools.pairwise(np.unique((shares * len(self.order)).astype(int))):
            index = np.sort(self.order[start:end])[:: 1 + (end - start) // MOST_ANSWERED]
            weights = self.weights(start) * torch.from_numpy(~self._touching(index))
            ensemble = self.learner.learned(weights, self.kept_clusters, self.fading(start), deadline)[0]
            outputs = self._answers(ensemble, index)
            has_drifted = self._has_drifted(task, index, outputs, is_familiar[index])
            if has_drifted and self.evict:
                self._evict(self.order[:start], index)
            self.steps.append(Step(index, outputs, has_drifted, bool(weights.any())))

    def concluded(self, deadline: Deadline) -> tuple[Ensemble, Memory]:
        """The model that has learned everything, and its memory."""
        learner, weights, fading = self.learner, self.weights(len(self.order)), self.fading(len(self.order))
        if learner.trains and learner.job.unlabelled:
            return learner.finished(), learner.memory
        ensemble, memory, sample = learner.learned(weights, self.kept_clusters, fading, deadline)
        if self.kept_clusters.all():  # after an eviction, the rest may well be out of date too
            self.forgotten = learner.forgotten(ensemble, memory) * fading
        return ensemble, learner.remembering(memory, sample, weights, fading)

    def _touching(self, index: Ints) -> Mask:
        """The examples that share samples with these, or may once they are augmented."""
        cut, job = self.examples.windows, self.learner.job
        reach = cut.length * bool(job.augmentation)
        low, high = np.maximum(job.windows.low, cut.first - reach), np.minimum(job.windows.high, cut.end + reach)
        touches = cut[index].covered().total(np.minimum(low, cut.first), np.maximum(high, cut.end)) > 0
        case = self.examples.grid.signals.stretches.place(cut.first)
        return touches | np.isin(case, self._overlaps[:, np.isin(self._overlaps, case[index]).any(axis=0)])

    @cached_property
    def _overlaps(self) -> Ints:
        """[2, pair]: cases, or corrections, that were cut with overlap from one recording."""
        signals = self.examples.grid.signals
        are_cases = self.examples.facts["recording"].n_unique() == len(self.examples)
        return fingerprints.overlaps(signals.values, signals.stretches) if are_cases else np.zeros((2, 0), int)

    @torch.no_grad()
    def _answers(self, ensemble: Ensemble, index: Ints) -> Outputs:
        names, job = self.learner.job.objective.output_names, self.learner.job
        batches = (ensemble(torch.from_numpy(self.examples.windows.gather(own))) for own in job.chunks(index))
        return joined([dict(zip(names, map(Tensor.numpy, own), strict=True)) for own in batches])

    def _has_drifted(self, task: Task, index: Ints, outputs: Outputs, is_familiar: Mask) -> bool:
        """Whether the 90% sets or intervals miss far more often than chance allows, as in DDM (Gama et al., 2004)."""
        if not is_familiar.any():
            return False
        examples = self.examples[index[is_familiar]]
        covered = task.summary(examples, {name: own[is_familiar] for name, own in outputs.items()}).get("coverage", 1)
        independent = examples.windows.covered().total() / examples.windows.length
        return bool(
            1 - covered
            > max(LEAST_MISSED, 1 - COVERAGE + DEVIATIONS * (COVERAGE * (1 - COVERAGE) / independent) ** 0.5)
        )

    def _evict(self, earlier: Ints, recent: Ints) -> None:
        """Old data is crowded if its nearest recent example is nearer to it than to any with another target.

        After Salganicoff (1993).
        """
        learner, (sample, _), memory = self.learner, self.learner.samples, self.learner.memory
        rows, objective = memory.standard(sample.features[0]), learner.job.objective
        targets = objective.linear_targets(learner.job.targets[sample.index])
        is_earlier, is_recent = (torch.from_numpy(np.isin(sample.index, own)) for own in (earlier, recent))
        points = torch.cat([memory.centres, rows[is_earlier]])
        if not (len(points) and is_recent.any()):
            return
        known = (
            objective.linear_targets(memory.kinds)
            if learner.job.targets.ndim == 1
            else heads.recalled(learner.ensemble, memory)
        )
        theirs = torch.cat([known, targets[is_earlier]])
        distances = torch.cdist(points, rows[is_recent])
        distance, nearest = distances.min(dim=1)
        rival = distances[:, nearest].masked_fill(torch.cdist(theirs, theirs) <= 0.5, torch.inf).amin(dim=0)
        contradicted = (theirs - targets[is_recent][nearest]).norm(dim=1) > 0.5
        stays = (distance >= rival) | (~contradicted & (self.evict == "error"))
        self.kept_clusters &= stays[: len(known)]
        self.kept_examples[sample.index[is_earlier.numpy()]] &= stays[len(known) :]
