"""The one gradient loop."""

import copy
import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.runs import Ints
from sensilla.errors import SensillaError
from sensilla.networks import Encoder, Recipe
from sensilla.networks.blocks import Chance, bears_bfloat16
from sensilla.objectives.model import Member
from sensilla.training.hardware import mixed_precision
from sensilla.training.job import HeldOut, Job, Turn, in_batches
from sensilla.training.optimisers import learning_rate, make_optimiser
from sensilla.training.strategy import Desk

CHECKS, PATIENCE = 8, 4
TRAINING_SHARE = 0.85  # of a budget; the rest is for the held-out examples
LESSONS_SHARE = 0.4  # of the steps, for an encoder that first learns without targets
USUAL_EXAMPLES = 8000
SEEDING = threading.Lock()
DIVERGED = "training diverged: the network's outputs are not finite. Try a lower --learning-rate."


@dataclass
class Progress:
    """It keeps the latest weights that are not clearly worse than the best: a few groups give a noisy loss."""

    step: int = 0
    done: float = 0.0
    checks: int = 0
    best: float = math.inf
    misses: int = 0
    kept: dict[str, Tensor] | None = None

    def should_stop(self, member: nn.Module, loss: float, factor: float, margin: float) -> bool:
        if loss <= factor * self.best + margin and math.isfinite(loss):
            self.best, self.misses, self.kept = min(self.best, loss), 0, copy.deepcopy(member.state_dict())
        else:
            self.misses += 1
        return self.misses >= PATIENCE


class Course(nn.Module):
    """What a member minimises: its encoder's and its strategy's lessons in turn, and then the task's loss."""

    def __init__(self, member: Member, job: Job, fold: int, batch: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.member, self.objective, self.strategy = member, job.objective, job.strategy()
        with SEEDING, torch.random.fork_rng([]):  # members begin side by side, and torch has one generator
            torch.default_generator.manual_seed(int(rng.spawn(1)[0].integers(2**62)))
            self.desk = Desk(job, fold, batch)
            self.strategy.begin(member.eval(), self.desk)
        self.desk.to(job.device)
        self.lessons = (member.encoder.lessons() if job.is_first else []) + self.strategy.lessons(member)
        self.opening = LESSONS_SHARE * bool(self.lessons)
        self.encoders = [own for own in member.modules() if isinstance(own, Encoder)]

    def place(self, done: float) -> tuple[int, float]:
        """The stage, and how much of it is done."""
        if done < self.opening:
            stage, within = divmod(max(0.0, done) / self.opening * len(self.lessons), 1)
            return int(stage), within
        self.desk.done = (done - self.opening) / (1 - self.opening)
        return len(self.lessons), self.desk.done

    def forward(self, stage: int, inputs: Tensor, targets: Tensor) -> Tensor:
        if stage < len(self.lessons):
            loss = self.lessons[stage](inputs)
        else:
            loss = self.strategy.loss(self.member, self.objective, inputs, targets)
        return sum((vars(own).pop("penalty") for own in self.encoders if "penalty" in vars(own)), loss)


def fit(member: Member, job: Job, held: HeldOut, fold: int, turn: Turn) -> Tensor:
    """Trains on all but one fold, and returns the outputs for that fold's held-out examples."""
    recipe, team, diary, index = member.encoder.recipe, turn.team, turn.diary, np.flatnonzero(job.fold != fold)
    batch = min(
        max(16, len(index) // 2), recipe.batch if member.copies == 1 else max(16, recipe.batch // member.copies)
    )
    course = Course(member, job, fold, batch, turn.rng)
    steps = math.ceil(_steps(recipe, job, index, batch) / (1 - course.opening))
    scaled, targets = held.inputs[held.fold == fold], held.targets[held.fold == fold]
    optimiser, losses, is_mixed = make_optimiser(course, recipe), [], recipe.is_mixed and bears_bfloat16(member)
    state = State(course, optimiser, turn.rng)
    now, joined = state.restore(diary.recall()), team.joined(course)
    deadline = turn.deadline.share(TRAINING_SHARE)
    allowed, begun, share = deadline.left, now.done, max(min(16, batch), batch // team.size)
    for inputs, wanted, ends_draw in job.batches(index, share, team.own(turn.rng, now.step)):
        # Under a budget the schedule follows the clock, so that it still ends with a low learning rate.
        late = 1 - deadline.left / allowed if 0 < allowed < math.inf else float(not allowed)
        now.step += 1
        now.done = team.agreed(max(now.step / steps, 1 - (1 - begun) * (1 - late) if late else begun))
        turn.report(now.done)
        stage, within = course.place(now.done - 0.5 / steps)
        optimiser.param_groups[0]["lr"] = learning_rate(recipe, within)
        if not member.training:
            member.train()
        with mixed_precision(job.device, is_mixed):
            loss = joined(stage, inputs, wanted)
        optimiser.zero_grad()
        team.backward(loss)
        if recipe.clip:
            nn.utils.clip_grad_norm_(member.parameters(), recipe.clip)
        optimiser.step()
        losses.append(loss.detach())
        if (checks := int((now.done - course.opening) / (1 - course.opening) * CHECKS)) > now.checks:
            raw = in_batches(member.eval(), scaled[: job.objective.check_examples], turn.deadline.share(0.04))
            error, now.checks = team.agreed(job.objective.held_out_loss(raw, targets[: len(raw)])), checks
            diary.plot(now.step, held_out_loss=error)
            turn.watch(checks, error)
            if now.should_stop(member, error, *job.objective.tolerance) or now.done >= 1:
                break
        if ends_draw and len(losses) >= 16:  # only between two draws does the generator tell the whole state
            name = "loss" if stage == len(course.lessons) else "pretraining_loss"
            mean, losses = float(torch.stack(losses).mean()), []
            diary.plot(now.step, **{name: mean, "learning_rate": optimiser.param_groups[0]["lr"]})
            if diary.is_due():
                diary.keep(state.saved(now))
    if now.kept is None:
        raise SensillaError(DIVERGED)
    member.load_state_dict(now.kept)
    raw = in_batches(member.eval(), scaled, turn.deadline)
    course.strategy.finish(member, job, turn.rng)
    return raw


class State:
    """All that a checkpoint needs for training to go on as if it had never stopped."""

    def __init__(self, course: Course, optimiser: torch.optim.Optimizer, rng: np.random.Generator) -> None:
        self.member, self.desk, self.optimiser = course.member, course.desk, optimiser
        self.generators = [rng, *(own.rng for own in course.modules() if isinstance(own, Chance))]

    def saved(self, progress: Progress) -> dict[str, Any]:
        return {
            "weights": self.member.state_dict(),
            "desk": self.desk.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "chance": [own.bit_generator.state for own in self.generators],
            "progress": vars(progress),
        }

    def restore(self, saved: dict[str, Any]) -> Progress:
        if "desk" not in saved:
            return Progress()
        self.member.load_state_dict(saved["weights"])
        self.desk.load_state_dict(saved["desk"])
        self.optimiser.load_state_dict(saved["optimiser"])
        for own, state in zip(self.generators, saved["chance"], strict=True):
            own.bit_generator.state = state
        return Progress(**saved["progress"])


def _steps(recipe: Recipe, job: Job, index: Ints, batch: int) -> int:
    if job.epochs:
        return math.ceil(job.epochs * len(index) / batch)
    # Windows that overlap by more than half bring little that is new, and so earn no more steps.
    starts = [job.windows.start[index], *(own.windows.start for own in (job.unlabelled, *job.others) if own)]
    distinct = max(len(np.unique(own // max(1, job.objective.novelty(job.windows.length)))) for own in starts)
    fewest, most = recipe.steps
    growth = np.clip(math.sqrt(distinct / USUAL_EXAMPLES), 1, 5)
    return int(np.clip(recipe.epochs * distinct / batch, fewest, most * growth))
