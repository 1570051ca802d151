"""A mix of methods, and the members that it makes of a model's."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from sensilla.budget import Deadline
from sensilla.compress import int8, structure
from sensilla.compress.lessons import Lessons
from sensilla.errors import SensillaError
from sensilla.networks.blueprints import Blueprint, spelt
from sensilla.networks.compact import thaw
from sensilla.objectives.model import Ensemble, Member
from sensilla.progress import stage
from sensilla.training import hardware
from sensilla.training.job import HeldOut, Turn, in_batches
from sensilla.workflow.calibrate import Calibrated, calibrate
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.train import Family, Trained

RESHAPERS = {"prune": structure.prune, "low_rank": structure.low_rank, "tensor_train": structure.tensor_train}
# Steps, and the share of the usual learning rate.
DISTILLING, HEALING, ROUNDING = (10_000, 1.0), (800, 0.3), (400, 0.02)
NEGLIGIBLE = 5e-4  # of the outputs' variance: rounding that loses more is trained for


@dataclass(frozen=True)
class Mix:
    student: Blueprint | None = None
    prune: float | None = None
    low_rank: float | None = None
    tensor_train: float | None = None
    int8: bool = False

    @property
    def shares(self) -> dict[str, float]:
        return {name: share for name in RESHAPERS if (share := getattr(self, name))}

    @property
    def words(self) -> list[str]:
        """As options that would ask for it."""
        words = [f"--distill --network {spelt(self.student.name, self.student.settings)}"] if self.student else []
        words += [f"--{name.replace('_', '-')} {share:g}" for name, share in self.shares.items()]
        return words + ["--int8"] * self.int8


@dataclass(frozen=True)
class Made:
    calibrated: Calibrated
    error: float  # against the original's outputs, on the validation fold
    trained_rounding: bool


@dataclass(frozen=True)
class Workshop:
    """What every mix is made from."""

    prepared: Prepared
    original: Calibrated
    lessons: Lessons
    held: HeldOut
    rng: np.random.Generator
    deadline: Deadline
    effort: float  # a factor on the steps of training

    def sketch(self, mix: Mix) -> Ensemble:
        """With no training: enough to tell its size and speed."""
        members = self._beginners(mix, 1)
        before = sum(map(structure.count, members))
        for member in members:
            self._reshape(member, mix)
            for own in member.parameters():
                own.data += 0.01 * torch.rand_like(own)  # or the exporter would drop what is still all zero
        if mix.shares and sum(map(structure.count, members)) >= before:
            raise SensillaError(
                f"{' '.join(replace(mix, student=None, int8=False).words)} finds no trained layer large enough to "
                "shrink in this model. Use --int8 or --distill."
            )
        for member in members if mix.int8 else []:
            int8.rounding(member, self.lessons.sample[:8])
            _freeze(member)
        return self._assembled(members, torch.ones(len(members)))

    def make(self, mix: Mix, deadline: Deadline) -> Made:
        """A student has a twin that never sees the validation fold, and whose outputs there calibrate it."""
        members, teacher = self._beginners(mix, 2), self._teacher
        if mix.student:
            work = [partial(self._shrink, own, mix, self._taught, bool(place)) for place, own in enumerate(members)]
        else:
            work = [partial(self._shrink, own, mix, None, False) for own in members]
        with stage(" ".join(mix.words)) as report:
            gains, trained = zip(*hardware.side_by_side(work, self.rng, deadline, report, False), strict=True)
        if mix.student:
            raw = in_batches(members[0].eval(), self.held.inputs).cpu()
            family = Family(mix.student, [members[1].cpu()], raw)
            calibrated = calibrate(self.prepared, Trained(self.lessons.job, self.held, [family], []))
            return Made(calibrated, self.lessons.error(members[0], self._taught), any(trained))
        weights = teacher.weights * (
            torch.tensor(gains, device=teacher.weights.device) if teacher.decision.adds_members else 1
        )
        wanted = self.lessons.outputs(teacher.raw, self.lessons.checked)
        got = self.lessons.outputs(
            Ensemble(teacher.scaling, teacher.front, members, weights, teacher.decision).raw, self.lessons.checked
        )
        calibrated = replace(self.original, ensemble=self._assembled(members, weights))
        return Made(calibrated, self.lessons.distance(got, wanted), any(trained))

    @cached_property
    def _teacher(self) -> Ensemble:
        return copy.deepcopy(self.original.ensemble).to(self.lessons.job.device)

    @cached_property
    def _taught(self) -> Tensor:
        with stage("Asking the original"):
            return self.lessons.taught_by(self._teacher.raw, self.deadline.share(0.3))

    def _beginners(self, mix: Mix, students: int) -> list[Member]:
        if mix.student:
            return [self.lessons.job.member(mix.student, self.rng) for _ in range(students)]
        members = [copy.deepcopy(own) for own in self._teacher.members if isinstance(own, Member)]
        for member in members:
            thaw(member)
        return members

    def _reshape(self, member: Member, mix: Mix) -> None:
        for name, share in mix.shares.items() if _learns(member) else []:
            RESHAPERS[name](member, share, self.lessons.sample)

    def _shrink(
        self, member: Member, mix: Mix, taught: Tensor | None, sees_all: bool, turn: Turn
    ) -> tuple[float, bool]:
        """Returns the gain that best matches its teacher, and whether its rounding needed training."""
        lessons, former = self.lessons, copy.deepcopy(member).eval()
        is_taught = _learns(member) and (mix.student or mix.shares)
        wanted = taught if taught is not None else lessons.outputs(former, slice(None if is_taught else 8192))

        def teach(steps: int, pace: float, time: float) -> None:
            own = replace(turn, deadline=turn.deadline.share(time))
            lessons.teach(member, wanted, max(8, round(steps * self.effort)), pace, own, sees_all)

        if mix.student:
            teach(*DISTILLING, 0.7)
        if mix.shares and _learns(member):
            self._reshape(member, mix)
            teach(*HEALING, 0.6)
        is_trained = False
        if mix.int8:
            exact = lessons.outputs(member.eval(), lessons.checked)
            int8.rounding(member, lessons.sample)
            if _learns(member) and lessons.distance(lessons.outputs(member, lessons.checked), exact) > NEGLIGIBLE:
                plain, error = copy.deepcopy(member.state_dict()), lessons.error(member, wanted)
                teach(*ROUNDING, 1.0)
                if not (is_trained := lessons.error(member, wanted) < error):
                    member.load_state_dict(plain)
            _freeze(member)
        return 1.0 if mix.student else _matched(member.eval(), former, lessons.sample), is_trained

    def _assembled(self, members: list[Member], weights: Tensor) -> Ensemble:
        own = self.original.ensemble
        return Ensemble(
            own.scaling, own.front, [member.cpu() for member in members], weights.cpu(), own.decision
        ).eval()


def _learns(member: Member) -> bool:
    return member.encoder.recipe.learner == "gradient"


def _freeze(member: Member) -> None:
    for layer in int8.rounders(member):
        layer.freeze()


@torch.no_grad()
def _matched(member: Member, former: Member, sample: Tensor) -> float:
    """Recalibrates it against what it was: the head's offsets in place, and a gain that is returned."""
    before, after = (
        in_batches(lambda inputs, own=own: own.head(own.features(inputs)), sample).flatten(end_dim=-2)  # type: ignore[misc]
        for own in (former, member)
    )
    spread = after - after.mean(dim=0)
    gain = float(((before - before.mean(dim=0)) * spread).sum() / (spread.square().sum() + 1e-12)) or 1.0
    gain = float(np.clip(gain, 0.5, 2)) if type(member).forward is Member.forward else 1.0
    member.head.bias.add_(before.mean(dim=0) / gain - after.mean(dim=0))
    return gain
