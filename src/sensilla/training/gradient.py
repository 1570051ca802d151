"""The one gradient loop."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sensilla.data.runs import Ints
from sensilla.errors import SensillaError
from sensilla.networks import Recipe
from sensilla.objectives.model import Member
from sensilla.training.hardware import mixed_precision
from sensilla.training.job import CHUNK_VALUES, HeldOut, Job, Turn, in_batches

WARM_UP = 0.15
CHECKS, PATIENCE = 8, 4
TRAINING_SHARE = 0.85  # of a budget; the rest is for the held-out examples
USUAL_EXAMPLES = 8000


class EarlyStopping:
    """Keeps the latest weights that are not clearly worse than the best: a few groups give a noisy loss."""

    def __init__(self, factor: float = 1.2, margin: float = 0.02) -> None:
        self.factor, self.margin = factor, margin
        self.best, self.misses = math.inf, 0
        self.kept: dict[str, Tensor] | None = None

    def should_stop(self, member: Member, loss: float) -> bool:
        if loss <= self.factor * self.best + self.margin:
            self.best, self.misses, self.kept = min(self.best, loss), 0, copy.deepcopy(member.state_dict())
        else:
            self.misses += 1
        return self.misses >= PATIENCE


def fit(member: Member, job: Job, held: HeldOut, fold: int, turn: Turn) -> Tensor:
    """Trains on all but one fold, and returns the outputs for that fold's held-out examples."""
    recipe, strategy = member.encoder.recipe, job.strategy()
    index = np.flatnonzero(job.fold != fold)
    batch = int(np.clip(len(index) // 2, 16, max(16, recipe.batch // member.copies)))
    steps = _steps(recipe, job, index, batch)
    scaled, targets = held.inputs[held.fold == fold], held.targets[held.fold == fold]
    optimiser, stopping = make_optimiser(member, recipe), EarlyStopping(*job.objective.tolerance)
    deadline = turn.deadline.share(TRAINING_SHARE)
    allowed, checks = deadline.left, 0
    for step, (inputs, wanted) in enumerate(_batches(job, index, batch, turn.rng), 1):
        # Under a budget the schedule follows the clock, so that it still ends with a low learning rate.
        late = 1 - deadline.left / allowed if 0 < allowed < math.inf else float(not allowed)
        done = max(step / steps, late)
        turn.report(done)
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * schedule(done - 0.5 / steps)
        with mixed_precision(job.device, recipe.is_mixed):
            loss = strategy.loss(member.train() if not member.training else member, job.objective, inputs, wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if int(done * CHECKS) > checks:
            checks = int(done * CHECKS)
            raw = in_batches(member.eval(), scaled[: job.objective.check_examples], turn.deadline.share(0.04))
            if stopping.should_stop(member, job.objective.held_out_loss(raw, targets[: len(raw)])) or done >= 1:
                break
    if stopping.kept is None:
        raise SensillaError("training diverged: the network's outputs are not finite.")
    member.load_state_dict(stopping.kept)
    return in_batches(member.eval(), scaled, turn.deadline)


def make_optimiser(member: Member, recipe: Recipe) -> torch.optim.Optimizer:
    learned = [parameter for parameter in member.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(learned, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)


def schedule(done: float) -> float:
    """The share of the peak learning rate: a linear rise, then a linear fall to zero."""
    return max(0.0, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))


def _steps(recipe: Recipe, job: Job, index: Ints, batch: int) -> int:
    if job.epochs:
        return math.ceil(job.epochs * len(index) / batch)
    # Windows that overlap by more than half bring little that is new, and so earn no more steps.
    distinct = len(np.unique(job.windows.start[index] // max(1, job.objective.novelty(job.windows.length))))
    fewest, most = recipe.steps
    growth = np.clip(math.sqrt(distinct / USUAL_EXAMPLES), 1, 5)
    return int(np.clip(recipe.epochs * distinct / batch, fewest, most * growth))


def _batches(job: Job, index: Ints, batch: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless batches, several gathered and augmented at a time."""
    odds = job.objective.emphasis(job.targets[index]).double().cumsum(0).numpy()
    size = batch * int(np.clip(job.windows.batch_size(CHUNK_VALUES) // batch, 1, 16))
    while True:
        # Evenly spaced draws cover the data and the classes more evenly than independent ones.
        drawn = rng.permutation(index[np.searchsorted(odds, (np.arange(size) + rng.random(size)) / size * odds[-1])])
        inputs, targets = job.batch(job.objective.arranged(drawn, index, job.targets, rng), rng)
        yield from zip(inputs.split(batch), targets.split(batch), strict=True)
