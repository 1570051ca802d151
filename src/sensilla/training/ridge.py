"""The closed-form learner: ridge regression on a fixed encoder's features, from sums kept for each fold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sensilla.data.runs import Ints
from sensilla.objectives.model import Member
from sensilla.training.job import HeldOut, Job, Turn, in_batches

PENALTIES = (0.003, 0.03, 0.3)
MOST_ROWS, USUAL_ROWS = 24_000, 8_000
CLEAN_SHARE = 0.25
BAND = 320
BIAS_FEATURE = 10.0  # large, so that the penalty spares the intercept


@dataclass(frozen=True)
class Design:
    """Turns windows into rows of standardised features, with a last column for the intercept."""

    features: Callable[[Tensor], Tensor]
    mean: Tensor
    gain: Tensor

    @classmethod
    def of(cls, features: Callable[[Tensor], Tensor], job: Job, rng: np.random.Generator) -> "Design":
        sample = rng.choice(len(job.fold), min(512, max(64, job.windows.batch_size(2**19))))
        rows = in_batches(features, job.scaled(sample, rng))
        return cls(features, rows.mean(dim=0), 1 / (rows.std(dim=0) + 1e-2))

    def __call__(self, scaled: Tensor) -> Tensor:
        return torch.nn.functional.pad((self.features(scaled) - self.mean) * self.gain, (0, 1), value=BIAS_FEATURE)


@dataclass(frozen=True)
class Sums:
    """The normal equations of each fold. The last place holds the examples that no fold holds out."""

    gram: Tensor  # [fold, feature, feature]; only the lower triangle is filled, as Cholesky reads no more
    cross: Tensor  # [fold, feature, output]

    @classmethod
    def empty(cls, design: Design, job: Job) -> "Sums":
        places, width = max(job.folds) + 2, len(design.mean) + 1
        return cls(
            design.mean.new_zeros(places, width, width), design.mean.new_zeros(places, width, job.objective.width)
        )

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.gram + other.gram, self.cross + other.cross)

    def add(self, rows: Tensor, job: Job, index: Ints, weight: float = 1.0) -> None:
        targets = job.targets[index]
        root = (weight * job.objective.emphasis(targets)).sqrt().unsqueeze(1).to(rows.device)
        rows, wanted = rows * root, job.objective.linear_targets(targets).to(rows.device) * root
        for fold in np.unique(job.fold[index]):
            inside = job.fold[index] == fold
            own = rows[inside]
            for low in range(0, own.shape[1], BAND):
                self.gram[fold, low : low + BAND, : low + BAND].addmm_(own.T[low : low + BAND], own[:, : low + BAND])
            self.cross[fold].addmm_(own.T, wanted[inside])

    def solve(self, penalty: float, without: int | None = None) -> Tensor:
        kept = torch.ones(len(self.gram), device=self.gram.device)
        if without is not None:
            kept[without] = 0
        gram, cross = torch.tensordot(kept, self.gram, 1), torch.tensordot(kept, self.cross, 1)
        total_weight = float(gram[-1, -1]) / BIAS_FEATURE**2
        gram.diagonal().add_(penalty * total_weight + 1e-6)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed and penalty < 1e3:  # float32 sums of near-equal features can lose definiteness
            return self.solve(10 * penalty, without)
        return torch.cholesky_solve(cross, factor)

    def held_out(self, penalty: float, rows: Tensor, fold: Ints) -> Tensor:
        """Each row's output from a solution that never saw its fold."""
        raw = rows.new_empty(len(rows), self.cross.shape[2])
        for own in np.unique(fold):
            raw[fold == own] = rows[fold == own] @ self.solve(penalty, without=int(own))
        return raw


@torch.no_grad()
def fit(member: Member, job: Job, held: HeldOut, turn: Turn) -> Tensor:
    """Sets the head, and returns the outputs for the held-out examples, each from the other folds."""
    design = Design.of(member.eval().features, job, turn.rng)
    sums = Sums.empty(design, job)
    index = turn.rng.permutation(spread(job, MOST_ROWS // 3, turn.rng))
    copies = int(np.clip(USUAL_ROWS // len(index), min(3, MOST_ROWS // len(index) - 1), 12))
    deadline, chunks = turn.deadline.share(0.6), job.chunks(index)
    for number, chunk in enumerate(chunks):
        clean = in_batches(design, job.scaled(chunk), deadline)
        chunk = chunk[: len(clean)]
        sums.add(clean, job, chunk, weight=copies * CLEAN_SHARE / (1 - CLEAN_SHARE))
        for part in job.chunks(np.tile(chunk, copies)):
            rows = in_batches(design, job.scaled(part, turn.rng), deadline)
            sums.add(rows, job, part[: len(rows)])
            turn.report(0.8 * number / len(chunks))
        if deadline.passed:
            break
    rows = in_batches(design, held.scaled, turn.deadline)
    penalties = PENALTIES[1:2] if deadline.passed else PENALTIES
    tried = {penalty: sums.held_out(penalty, rows, held.fold[: len(rows)]) for penalty in penalties}
    best = min(tried, key=lambda penalty: job.objective.held_out_loss(tried[penalty], held.targets[: len(rows)]))
    # Cross-fitting has earned the right to use every fold. A lone validation side stays out.
    solution = sums.solve(best, without=job.folds[0] if len(job.folds) == 1 else None)
    weights = solution[:-1] * design.gain.unsqueeze(1)
    member.head.weight.copy_(weights.T)
    member.head.bias.copy_(solution[-1] * BIAS_FEATURE - design.mean @ weights)
    turn.report(1.0)
    return tried[best]


def spread(job: Job, most: int, rng: np.random.Generator) -> Ints:
    """At most this many examples, with the rare kinds kept for as long as possible."""
    if len(job.fold) <= most:
        return np.arange(len(job.fold))
    return np.argsort(rng.random(len(job.fold)) / job.objective.emphasis(job.targets).numpy())[:most]
