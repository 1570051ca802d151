"""The members to fit, as pieces of work that can be done here or elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import Deadline
from sensilla.objectives.model import Member
from sensilla.training import gradient, hardware, ridge
from sensilla.training.job import HeldOut, Job, Turn, Watch, in_batches, unwatched
from sensilla.training.journal import Diary, Journal, Keeper
from sensilla.training.team import ALONE, Team

PRETRAINED_EXAMPLES = 256


@dataclass(frozen=True)
class Piece:
    member: Member
    fold: int | None  # that it must not learn from; none for a learner that serves all folds at once
    rng: np.random.Generator
    name: str  # of its checkpoint
    run: str  # in TensorBoard


@dataclass(frozen=True)
class Plan:
    job: Job
    held: HeldOut
    pieces: Sequence[Piece]

    def to(self, device: torch.device) -> "Plan":
        for module in [self.job.scaling, self.job.objective.front, *(piece.member for piece in self.pieces)]:
            module.to(device)
        held = replace(self.held, inputs=self.held.inputs.to(device), targets=self.held.targets.to(device))
        return Plan(replace(self.job, device=device), held, self.pieces)

    def carry_out(
        self,
        deadline: Deadline,
        keeper: Keeper,
        report: Callable[[float], None] = lambda done: None,
        watch: Watch = unwatched,
        team: Team = ALONE,
    ) -> list[Tensor]:
        """Fits each member in place, and returns its outputs for held-out examples. `watch` follows the first."""

        def fit(place: int, turn: Turn) -> Tensor:
            piece = self.pieces[place]
            diary = Diary(keeper, piece.name, piece.run)
            if "raw" in (saved := diary.recall()):
                piece.member.load_state_dict(saved["weights"])
                return saved["raw"]
            turn = replace(turn, rng=piece.rng, diary=diary, team=team, watch=unwatched if place else watch)
            raw = self._learn(piece, turn)
            if diary.is_due(is_final=True):
                diary.keep({"weights": piece.member.state_dict(), "raw": raw})
            return raw

        recipe = self.pieces[0].member.encoder.recipe
        work = [partial(fit, place) for place in range(len(self.pieces))]
        is_long = recipe.learner != "ridge" and recipe.is_threaded
        return hardware.side_by_side(work, np.random.default_rng(0), deadline, report, is_long)

    def _learn(self, piece: Piece, turn: Turn) -> Tensor:
        if piece.fold is not None:
            return gradient.fit(piece.member, self.job, self.held, piece.fold, turn)
        if piece.member.encoder.recipe.learner == "ridge":
            return ridge.fit(piece.member, self.job, self.held, turn)
        # A pretrained network is only calibrated, on as few examples as will do, since it is costly.
        return in_batches(piece.member.eval(), self.held.inputs[:PRETRAINED_EXAMPLES], turn.deadline)


@dataclass(frozen=True)
class Site:
    """Where plans are carried out: in this process. `sensilla.cluster` has the others."""

    journal: Journal
    watch: Watch = unwatched
    prefix: str = ""  # of the runs in TensorBoard

    def device(self, name: str | None) -> torch.device:
        """That of this process."""
        return hardware.choose_device(name)

    def carry_out(self, plan: Plan, deadline: Deadline, report: Callable[[float], None]) -> list[Tensor]:
        return plan.carry_out(deadline, self.journal, report, self.watch if len(plan.job.folds) == 1 else unwatched)
