"""Training against sensor faults, and against perturbations that are meant to mislead."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from sensilla.data import faults
from sensilla.data.faults import Fault, Sensors
from sensilla.data.runs import Floats
from sensilla.errors import unknown
from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES, Share
from sensilla.training.attack import climbed
from sensilla.training.job import Job, Turn
from sensilla.training.strategy import POOLED, Desk, Strategy, together

RAMP = 0.3


@STRATEGIES.register("faults", supports=("gradient", "ridge"))
class Faults(Strategy):
    """Trains on windows with the sensor faults of evaluate --stress, such as kinds=dead+noise.

    Each spoilt window has one fault, at one of its milder severities.
    """

    tasks, hardens = POOLED, True

    def __init__(self, kinds: str = "dead+stuck+noise+lost", share: Share = 0.5) -> None:
        self.kinds, self.share = [own.strip().lower() for own in kinds.split("+")], share

    def arranged(self, job: Job, turn: Turn) -> Job:
        sensors = Sensors.of(job.objective.spec, job.windows)
        possible = faults.possible(sensors, job.windows.length)
        for name in self.kinds:
            if name not in faults.FAULTS or not possible.keys() & self.kinds:
                raise unknown("fault", name, possible, "--strategy faults, for these sensors")
        chosen = [own for name, own in possible.items() if name in self.kinds]
        return replace(super().arranged(job, turn), spoil=partial(_spoilt, chosen, sensors, self.share))


def _spoilt(chosen: list[Fault], sensors: Sensors, share: float, signal: Floats, rng: np.random.Generator) -> Floats:
    kind = np.where(rng.random(len(signal)) < share, rng.integers(len(chosen), size=len(signal)), -1)
    for number, fault in enumerate(chosen):
        severities = fault.severities[: 1 if fault.unit == "channels" else -1]
        signal[kind == number] = fault.applied(signal[kind == number], rng.choice(severities), sensors, rng)
    return signal


@STRATEGIES.register("adversarial", supports=("gradient",))
class Adversarial(Strategy):
    """Trains on each batch as it is, and with the most harmful change of up to size deviations to each reading.

    Goodfellow et al. (2015) or, with more steps, Madry et al. (2018).
    """

    tasks, hardens = POOLED[:-1], True

    def __init__(self, size: Share = 0.15, steps: Annotated[int, Field(ge=1, le=50)] = 1) -> None:
        self.size, self.steps = size, steps

    def begin(self, member: Member, desk: Desk) -> None:
        self.desk = desk

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        reach = scaled.new_zeros(scaled.shape[1], 1)
        reach[: len(objective.spec.channels)] = self.size * min(1, self.desk.done / RAMP)  # a task's marks stay true
        member.eval()
        changed = climbed(lambda own: objective.harm(member(own).float(), targets), scaled, reach, self.steps)
        clean, harmed = map(member.answer, together(member.train(), scaled, changed))
        return (objective.loss(clean, targets) + objective.loss(harmed, targets)) / 2
