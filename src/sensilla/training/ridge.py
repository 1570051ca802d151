"""The closed-form learner: ridge regression on a fixed encoder's features, from sums kept for each fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import NEVER, Deadline
from sensilla.data.runs import Ints
from sensilla.objectives.model import Member
from sensilla.training.job import HeldOut, Job, Turn, in_batches

MOST_ROWS, USUAL_ROWS = 24_000, 8_000
CLEAN_SHARE = 0.25
BAND, WORK, HELD_OUT_VALUES = 320, 2**35, 2**25
BIAS_FEATURE = 10.0  # large, so that the penalty spares the intercept


@dataclass(frozen=True)
class Design:
    """Turns windows into rows of standardised features, with a last column for the intercept.

    A window gives one row, or [row, feature]: a row for each of its steps or channels.
    """

    features: Callable[[Tensor], Tensor]
    mean: Tensor
    gain: Tensor
    outputs: int  # for each row

    @classmethod
    def of(cls, features: Callable[[Tensor], Tensor], job: Job, rng: np.random.Generator) -> "Design":
        sample = rng.choice(len(job.fold), min(512, max(64, job.windows.batch_size(2**19))))
        rows = in_batches(features, job.batch(sample, rng)[0]).flatten(end_dim=-2)
        return cls(
            features, rows.mean(dim=0), 1 / (rows.std(dim=0) + 1e-2), job.objective.width * len(sample) // len(rows)
        )

    def __call__(self, scaled: Tensor) -> Tensor:
        return torch.nn.functional.pad((self.features(scaled) - self.mean) * self.gain, (0, 1), value=BIAS_FEATURE)


@dataclass(frozen=True)
class Sums:
    """The normal equations of each fold. The last place holds the examples that no fold holds out."""

    gram: Tensor  # [fold, feature, feature]; only the lower triangle is filled, as Cholesky reads no more
    cross: Tensor  # [fold, feature, output]
    known: Tensor  # [fold, output]: the weight of the rows that have this target
    prior: Tensor | float = 0.0  # [feature, output]: what the penalty pulls towards

    @classmethod
    def empty(cls, design: Design, job: Job) -> "Sums":
        places, width = max(job.folds) + 2, len(design.mean) + 1
        shapes = [(places, width, width), (places, width, design.outputs), (places, design.outputs)]
        return cls(*(design.mean.new_zeros(shape, dtype=job.objective.precision) for shape in shapes))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.gram + other.gram, self.cross + other.cross, self.known + other.known, self.prior)

    def add(
        self,
        design: Design,
        job: Job,
        index: Ints,
        rng: np.random.Generator | None = None,
        weight: float = 1.0,
        deadline: Deadline = NEVER,
    ) -> int:
        """Returns how many of these examples there was time for."""
        inputs, targets = job.batch(index, rng)
        rows = in_batches(design, inputs, deadline).to(self.gram.dtype)
        index, rows = index[: len(rows)], rows.view(len(rows), -1, rows.shape[-1])
        wanted = job.objective.linear_targets(targets[: len(rows)]).reshape(*rows.shape[:2], -1).to(rows.dtype)
        emphasis = (weight * job.only(index).emphasis).to(rows).view(-1, 1, 1)
        root = (emphasis * ~wanted.isnan().all(dim=2, keepdim=True)).sqrt()
        rows, known, wanted = rows * root, emphasis * ~wanted.isnan(), wanted.nan_to_num() * root
        for fold in np.unique(job.fold[index]):
            inside = job.fold[index] == fold
            own = rows[inside].flatten(end_dim=1)
            for low in range(0, own.shape[1], BAND):
                self.gram[fold, low : low + BAND, : low + BAND].addmm_(own.T[low : low + BAND], own[:, : low + BAND])
            self.cross[fold].addmm_(own.T, wanted[inside].flatten(end_dim=1))
            self.known[fold] += known[inside].sum(dim=(0, 1))
        return len(index)

    def solve(self, penalty: float, without: int | None = None) -> Tensor:
        kept = self.gram.new_ones(len(self.gram))
        if without is not None:
            kept[without] = 0
        gram, cross, known = (torch.tensordot(kept, own, 1) for own in (self.gram, self.cross, self.known))
        total_weight = float(gram[-1, -1]) / BIAS_FEATURE**2
        gram.diagonal().add_(penalty * total_weight + 1e-6)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed and penalty < 1e3:  # float32 sums of near-equal features can lose definiteness
            return self.solve(10 * penalty, without)
        # An output that some rows lack is estimated from the others.
        cross = cross * (total_weight / known.clamp(min=1e-9)) + penalty * total_weight * self.prior
        return torch.cholesky_solve(cross, factor).float()

    def held_out(self, penalty: float, rows: Tensor, fold: Ints) -> Tensor:
        """Each row's output from a solution that never saw its fold."""
        raw = rows.new_empty(*rows.shape[:-1], self.cross.shape[2])
        for own in np.unique(fold):
            raw[fold == own] = rows[fold == own] @ self.solve(penalty, without=int(own))
        return raw.flatten(1)


@torch.no_grad()
def fit(member: Member, job: Job, held: HeldOut, turn: Turn) -> Tensor:
    """Sets the head, and returns the outputs for the held-out examples, each from the other folds."""
    design = Design.of(member.eval().features, job, turn.rng)
    sums = Sums.empty(design, job)
    if not job.is_first:
        level = (member.head.bias + member.head.weight @ design.mean) / BIAS_FEATURE
        sums = replace(sums, prior=torch.vstack([(member.head.weight / design.gain).T, level]))
    index = turn.rng.permutation(
        job.spread(MOST_ROWS // 3 if job.augmentation or job.spoil else _affordable(job, design), turn.rng)
    )
    copies = int(np.clip(USUAL_ROWS // len(index), min(3, MOST_ROWS // len(index) - 1), 12))
    copies *= job.is_varied
    deadline, chunks = turn.deadline.share(0.6), job.chunks(index)
    for number, chunk in enumerate(chunks):
        done = sums.add(design, job, chunk, None, copies * CLEAN_SHARE / (1 - CLEAN_SHARE) or 1.0, deadline)
        for part in job.chunks(np.tile(chunk[:done], copies)) if copies else []:
            sums.add(design, job, part, turn.rng, deadline=deadline)
        turn.report(0.8 * number / len(chunks))
        if deadline.passed:
            break
    affordable = max(256, HELD_OUT_VALUES // (len(design.mean) * job.objective.width // design.outputs))
    rows, penalties = in_batches(design, held.inputs[:affordable], turn.deadline), job.objective.penalties
    penalties = penalties[len(penalties) // 2 :][:1] if deadline.passed else penalties
    tried = {penalty: sums.held_out(penalty, rows, held.fold[: len(rows)]) for penalty in penalties}
    best = min(tried, key=lambda penalty: job.objective.held_out_loss(tried[penalty], held.targets[: len(rows)]))
    # Cross-fitting has earned the right to use every fold. A lone validation side stays out.
    solution = sums.solve(best, without=job.folds[0] if len(job.folds) == 1 else None)
    weights = solution[:-1] * design.gain.unsqueeze(1)
    member.head.weight.copy_(weights.T)
    member.head.bias.copy_(solution[-1] * BIAS_FEATURE - design.mean @ weights)
    turn.report(1.0)
    if len(rows) < affordable or len(rows) == len(held.inputs):
        return tried[best]
    # The rest of the held-out examples, whose rows would not fit in memory together.
    solutions = {int(fold): sums.solve(best, without=int(fold)) for fold in np.unique(held.fold)}
    raw = torch.empty(len(held.inputs), job.objective.width, device=job.device)
    for fold, own in solutions.items():
        raw[held.fold == fold] = in_batches(partial(_applied, design, own), held.inputs[held.fold == fold])
    return raw


def _applied(design: Design, solution: Tensor, inputs: Tensor) -> Tensor:
    return (design(inputs) @ solution).flatten(1)


def _affordable(job: Job, design: Design) -> int:
    """How many examples give the sums a few seconds of work."""
    rows = job.objective.width // design.outputs
    return int(np.clip(WORK // (rows * (len(design.mean) + 64) ** 2), 512, 8 * MOST_ROWS))
