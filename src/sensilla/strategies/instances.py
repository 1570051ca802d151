"""Transfer by instances: giving more say to the examples that suit the new data."""

import math
from dataclasses import replace

import torch

from sensilla.strategies import STRATEGIES, Share
from sensilla.training.job import Job, Turn
from sensilla.training.sketch import Sketch, solved
from sensilla.training.strategy import OLD_SHARE, POOLED, Strategy

DIRECTIONS, WIDEST, ROUNDS, PARTS = 64, 10.0, 10, 3


@STRATEGIES.register("importance", supports=("gradient", "ridge"))
class Importance(Strategy):
    """Weighs each labelled example by how much it resembles the new, unlabelled data.

    The weight is the flattened odds of a classifier that tells the two apart (Shimodaira, 2000; Bickel et al., 2007).
    """

    needs, tasks = ("unlabelled",), POOLED

    def __init__(self, power: Share = 0.5) -> None:
        self.power = power

    def arranged(self, job: Job, turn: Turn) -> Job:
        pool, job = job.on(job.unlabelled), replace(super().arranged(job, turn), unlabelled=None)
        sketch = Sketch.of(
            job.joined(replace(pool, targets=job.targets[[0] * len(pool.fold)]), 0.5), turn.rng, DIRECTIONS
        )
        source, target = sketch.rows(job), sketch.rows(pool)
        is_new = torch.cat([torch.zeros(len(source)), torch.ones(len(target))])
        halves = torch.where(is_new > 0, 0.5 / len(target), 0.5 / len(source))
        newness = (source @ solved(torch.cat([source, target]), is_new.unsqueeze(1), halves))[:, 0]
        weights = (newness.clamp(0.01, 0.99).logit() * self.power).exp()
        kinds = job.objective.kinds(job.targets)  # each class keeps its say
        weights = weights * (torch.bincount(kinds) / torch.bincount(kinds, weights))[kinds]
        return replace(job, weights=weights.clamp(1 / WIDEST, WIDEST) * (1 if job.weights is None else job.weights))


@STRATEGIES.register("tradaboost", supports=("gradient", "ridge"))
class TrAdaBoost(Strategy):
    """Boosts away the old examples that contradict the new ones, and stresses the new ones that are hard.

    Dai et al. (2007), with errors as in Pardoe and Stone (2010). A quick ridge model is boosted, and the members then
    learn once, with the mean weights of the later rounds.
    """

    needs, tasks = ("old",), POOLED[:-1]

    def arranged(self, job: Job, turn: Turn) -> Job:
        count, job = len(job.fold), job.joined(job.on(job.old), OLD_SHARE)
        rows, wanted = Sketch.of(job, turn.rng).rows(job), job.objective.linear_targets(job.targets)
        weights, later = job.emphasis, []
        fading = 1 / (1 + math.sqrt(2 * math.log(max(2, len(rows) - count)) / ROUNDS))
        part = torch.arange(len(rows)) // 8 % PARTS  # neighbours overlap, and so stay together
        for _ in range(ROUNDS):
            weights, errors = weights / weights.sum(), torch.zeros(len(rows))
            for own in range(PARTS):
                solution = solved(rows, wanted, weights * (part != own))
                errors[part == own] = (rows[part == own] @ solution - wanted[part == own]).square().sum(dim=1)
            errors = (errors / errors.quantile(0.98).clamp(min=1e-9)).clamp(max=1)
            error = (weights[:count] @ errors[:count] / weights[:count].sum()).clamp(0.1, 0.49)
            weights = weights * torch.cat([(error / (1 - error)) ** -errors[:count], fading ** errors[count:]])
            later.append(weights / weights.sum())
        return replace(job, weights=torch.stack(later[ROUNDS // 2 :]).mean(dim=0) / job.objective.emphasis(job.targets))
