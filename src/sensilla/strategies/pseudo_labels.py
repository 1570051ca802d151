"""Self-training: the surest guesses for unlabelled windows become labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sensilla.data.windows import Windows
from sensilla.strategies import STRATEGIES, Share
from sensilla.training.job import Job, Turn
from sensilla.training.sketch import Sketch, solved
from sensilla.training.strategy import Strategy

ROUNDS, SMOOTHINGS, GUESSED_SHARE, MOST_LABELLED = 8, 8, 0.7, 8000


@STRATEGIES.register("pseudo_labels", supports=("gradient", "ridge"))
class PseudoLabels(Strategy):
    """Spreads the labels over unlabelled windows that look alike or follow one another, and learns from those too.

    After Lee (2013), with a share of each class that grows by rounds (Zou et al., 2018). A quick ridge model guesses.
    """

    needs, tasks = ("unlabelled",), ("classify",)

    def __init__(self, share: Share = 0.8) -> None:
        self.share = share

    def arranged(self, job: Job, turn: Turn) -> Job:
        pool, job = job.on(job.unlabelled), replace(super().arranged(job, turn), unlabelled=None)
        sketch, labelled = Sketch.of(pool, turn.rng), job.only(job.spread(MOST_LABELLED, turn.rng))
        rows = torch.cat([sketch.rows(labelled, own) for own in (None, turn.rng, turn.rng)])
        targets, views = labelled.targets.repeat(3), [sketch.rows(pool, own) for own in (None, turn.rng)]
        wanted, weights = job.objective.linear_targets(targets), evenly(targets)
        guesses, kept = self_trained(rows, wanted, weights, views, links(pool.windows, views[0]), self.share)
        guessed = replace(pool, targets=guesses).only(np.flatnonzero(kept))
        return job.joined(replace(guessed, weights=evenly(guessed.targets) / guessed.emphasis), GUESSED_SHARE)


def self_trained(
    rows: Tensor, wanted: Tensor, weights: Tensor, views: list[Tensor], links: Tensor, share: float
) -> tuple[Tensor, Tensor]:
    """A class for each unlabelled example, and which of them are sure enough. The first view is the plain one."""
    solution, everything = solved(rows, wanted, weights), torch.cat([rows, *views])
    for done in range(1, ROUNDS + 1):
        guesses, kept = surest(smoothed(views[0] @ solution, links), share * done / ROUNDS)
        own = torch.zeros(len(kept)).masked_scatter(kept, evenly(guesses[kept])) / len(views)
        solution = solved(
            everything,
            torch.cat([wanted, *[functional.one_hot(guesses, wanted.shape[1])] * len(views)]),
            torch.cat([weights * (1 - GUESSED_SHARE), *[own * GUESSED_SHARE] * len(views)]),
        )
    return surest(smoothed(views[0] @ solution, links), share)


def surest(scores: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Each example's top class, and whether its lead is among the best of that class."""
    top = scores.topk(2)
    guesses, lead = top.indices[:, 0], top.values[:, 0] - top.values[:, 1]
    bars = {int(kind): lead[guesses == kind].quantile(1 - share) for kind in guesses.unique()}
    return guesses, lead >= torch.tensor([bars.get(kind, 0.0) for kind in range(scores.shape[1])])[guesses]


def links(windows: Windows, rows: Tensor) -> Tensor:
    """[example - 1]: how surely each window has the class of the next. A jump in the features is likely a change."""
    follows = torch.from_numpy((np.diff(windows.low) == 0) & (np.diff(windows.start) > 0))
    jumps = rows.diff(dim=0).square().sum(dim=1)
    return follows * (-jumps / (2 * jumps[follows].median().nan_to_num(1) + 1e-9)).exp()


def smoothed(scores: Tensor, links: Tensor) -> Tensor:
    before, after = functional.pad(links, (1, 0)).unsqueeze(1), functional.pad(links, (0, 1)).unsqueeze(1)
    for _ in range(SMOOTHINGS):
        scores = (scores + before * scores.roll(1, 0) + after * scores.roll(-1, 0)) / (1 + before + after)
    return scores


def evenly(classes: Tensor) -> Tensor:
    """Weights that add up to one, with which every class counts alike."""
    return 1 / (torch.bincount(classes)[classes] * len(classes.unique()))
