"""Teaching a member to give another model's outputs (Hinton, Vinyals and Dean, 2015), in the one gradient loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.budget import Deadline
from sensilla.data.runs import Ints
from sensilla.data.windows import Windows
from sensilla.objectives import Calibration, Evidence, Objective
from sensilla.objectives.model import Decision, Member
from sensilla.objectives.squared import Squared
from sensilla.training import gradient, hardware
from sensilla.training.job import HeldOut, Job, Turn, in_batches

MOST_VALUES, FEWEST, MOST, CHECKED = 2**25, 1024, 48_000, 1024
WIDER = 1.7  # than in training: the teacher answers for the changed window, so no label can go wrong
COPIES = 24  # of an example at most, each augmented in another way


class Imitation(Squared):
    """Its targets are raw outputs, and its inputs are already what members take."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.front = objective, nn.Identity()

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return self.objective.imitation(raw.float(), targets)

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        return float(self.loss(raw, targets))

    def novelty(self, window: int) -> int:
        return 1

    def decision(self) -> Decision:
        return self.objective.decision()

    def calibrate(self, evidence: Evidence) -> Calibration:
        return self.objective.calibrate(evidence)


@dataclass(frozen=True)
class Lessons:
    """Augmented inputs, drawn once, since a teacher costs far more than its pupil. Fold 0 is for validation."""

    job: Job
    inputs: Tensor
    fold: Ints

    @classmethod
    def of(cls, job: Job, rng: np.random.Generator, most: int = MOST) -> "Lessons":
        size = min(max(job.windows.batch_size(MOST_VALUES), FEWEST), most)
        size = min(size, len(job.fold) * (COPIES if job.augmentation else 1))
        odds = job.emphasis.double().cumsum(0).numpy()
        index = rng.permutation(np.searchsorted(odds, (np.arange(size) + 0.5) / size * odds[-1]))
        wider = job.augmentation and job.augmentation.at(
            {kind: WIDER * own for kind, own in job.augmentation.strengths.items()}
        )
        drawing = replace(job, augmentation=wider)
        inputs = torch.cat([drawing.batch(chunk, rng)[0].mT.cpu() for chunk in job.chunks(index)]).mT
        return cls(job, inputs, job.fold[index])

    @property
    def checked(self) -> Ints:
        return np.flatnonzero(self.fold == 0)[:CHECKED]

    @property
    def sample(self) -> Tensor:
        return self.inputs[np.flatnonzero(self.fold != 0)[: CHECKED // 2]].to(self.job.device)

    def outputs(self, function: Callable[[Tensor], Tensor], index: Ints | slice = slice(None)) -> Tensor:
        parts = self.inputs[index].split(CHECKED)
        return torch.cat([in_batches(function, own.to(self.job.device)).cpu() for own in parts])

    def taught_by(self, teacher: Callable[[Tensor], Tensor], deadline: Deadline) -> Tensor:
        """On every core, and for as many of the inputs as there is time for."""

        def outputs(turn: Turn, part: slice) -> Tensor | None:
            return None if deadline.passed and part.start else self.outputs(teacher, part)

        work = [partial(outputs, part=slice(low, low + FEWEST)) for low in range(0, len(self.fold), FEWEST)]
        done = [*hardware.side_by_side(work, np.random.default_rng(0), deadline, lambda share: None, False), None]
        return torch.cat(list(filter(torch.is_tensor, done[: [own is None for own in done].index(True)])))

    def error(self, member: Member, taught: Tensor) -> float:
        """On the validation fold."""
        index = self.checked[self.checked < len(taught)]
        return self.distance(self.outputs(member.eval(), index), taught[index])

    def distance(self, raw: Tensor, wanted: Tensor) -> float:
        """As a share of what a constant would miss."""
        loss = self.job.objective.imitation
        return float(loss(raw, wanted) / (loss(wanted.mean(dim=0).expand_as(wanted), wanted) + 1e-12))

    def teach(
        self, member: Member, taught: Tensor, steps: int, pace: float, turn: Turn, sees_all: bool = False
    ) -> None:
        """`pace` is a share of the member's usual learning rate."""
        job, recipe, index = self.job, member.encoder.recipe, self.checked[self.checked < len(taught)]
        lessons = replace(
            job,
            windows=Windows.of(self.inputs[: len(taught)].numpy()),
            targets=taught,
            fold=self.fold[: len(taught)] - sees_all * (self.fold[: len(taught)] == 0),
            objective=Imitation(job.objective),
            scaling=nn.Identity(),  # type: ignore[arg-type]
            augmentation=None,
            epochs=None,
            is_first=False,
        )
        held = HeldOut(index, self.inputs[index].to(job.device), taught[index].to(job.device), self.fold[index])
        member.encoder.recipe = replace(
            recipe,
            learning_rate=pace * recipe.learning_rate,
            weight_decay=min(recipe.weight_decay, 0.05),
            epochs=0,
            steps=(steps, steps),
            is_mixed=recipe.is_mixed and pace == 1,  # bfloat16 would drown small corrections
        )
        gradient.fit(member, lessons, held, 0, turn)
        member.encoder.recipe = recipe
