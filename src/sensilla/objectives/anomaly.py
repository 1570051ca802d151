"""Anomalies: a network predicts normal running, and the decision weighs what it missed."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data import signals
from sensilla.data.runs import Floats, Ints, Mask, changes
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, count, listing
from sensilla.networks import Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence, thresholds
from sensilla.objectives.model import WIDEST_DEVIATION, Decision, Member, Scaling
from sensilla.objectives.normal import RANGE, Normal, Recent, averaging, signs
from sensilla.objectives.squared import Squared
from sensilla.objectives.steps import EachStep, by_channel, delayed
from sensilla.options import alarm_rate
from sensilla.tasks import Task
from sensilla.tasks.anomaly import Anomaly

MOST_HELD_OUT, HELD_OUT_VALUES, RUN = 2**16, 2**24, 512
FEWEST_EXAMPLES = 24


class EachMachine(Scaling):
    """A scale for each machine, whose number is the last channel. NaN stays."""

    when_stuck = "any change in it raises the score"

    def __init__(self, spec: WindowSpec) -> None:
        super().__init__(0)
        self.channels, self.is_per, self.is_table = len(spec.channels), bool(spec.per), spec.window == 1
        self.mean, self.gain = (torch.ones(max(1, len(spec.machines)), self.channels, 1) for _ in range(2))

    def adapt(self, windows: Windows) -> tuple[Floats, Floats]:
        for machine in np.unique(machines := machines_of(windows)):
            mean, deviation = signals.moments(windows[machines == machine].samples())
            deviation = np.where(deviation > 2e-7 * np.abs(mean), deviation, 0)
            self.mean[machine, :, 0] = torch.from_numpy(mean)
            self.gain[machine, :, 0] = torch.from_numpy(
                1 / np.where(deviation > 0, deviation, np.maximum(np.abs(mean), 1e-3) / 10)
            )
        return signals.moments(windows.samples())

    def forward(self, signal: Tensor) -> Tensor:
        machine = signal[:, -1, 0].long() if self.is_per else 0
        scaled = ((signal[:, : self.channels] - self.mean[machine]) * self.gain[machine]).clamp(
            -WIDEST_DEVIATION, WIDEST_DEVIATION
        )
        scaled = torch.where(signal[:, : self.channels].isnan(), torch.nan, scaled)
        return torch.cat([scaled, signal[:, self.channels :]], dim=1) if self.is_per else scaled


class Readings(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, scaled: Tensor) -> Tensor:
        return torch.where(scaled[:, : self.channels].isnan(), 0.0, scaled[:, : self.channels]).clamp(-RANGE, RANGE)


class Alarm(Decision):
    """The score is 1 at the threshold. `level` is 2 above it, and 1 where an alarm that is on stays on."""

    spans: Tensor
    bars: Tensor

    def __init__(self, spec: WindowSpec) -> None:
        super().__init__()
        self.channels, self.is_per, self.past = len(spec.channels), bool(spec.per), spec.window // 4
        self.register_buffer("spans", averaging(spec.window), persistent=False)
        blank, machines = torch.zeros(1, self.channels, spec.window), max(1, len(spec.machines))
        square = torch.eye(self.channels)
        each = torch.cat([*signs(Recent(blank, blank, blank[:, :1]), self.spans, square, square).values()], dim=2)[0]
        for own, like in zip(fields(Normal), [square, square, each.nan_to_num(), each.nan_to_num()], strict=True):
            self.register_buffer(own.name, like.repeat(machines, 1, 1))
        self.register_buffer("bars", torch.ones(machines, 2))  # where an alarm starts, and where it ends

    def recent(self, raw: Tensor, scaled: Tensor) -> Recent:
        is_known = ~scaled[:, : self.channels].isnan()
        level = torch.where(is_known, scaled[:, : self.channels], 0.0)
        has_begun = is_known.float().amax(dim=1, keepdim=True)
        is_valid = nn.functional.pad(has_begun, (self.past, 0))[..., : level.shape[2]]
        # Members see no further than the range. What lies beyond it is expected to stay.
        expected = by_channel(raw, self.channels) + delayed(level - level.clamp(-RANGE, RANGE))
        return Recent(level, (level - expected) * is_valid * is_known, is_valid)

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        machine = scaled[:, -1, 0].long() if self.is_per else 0
        normal = Normal(*(self.get_buffer(own.name)[machine] for own in fields(Normal)))
        score, each = normal.distance(self.recent(raw, scaled), self.spans)
        high, low = self.bars[machine].unbind(dim=-1)
        return score / high, (score > high).long() + (score > low).long(), each.argmax(dim=1)


@OBJECTIVES.register("anomaly")
class Detection(Squared):
    """Squared error on normal running."""

    forms, output_names = ("next", "whole"), ("score", "level", "channel")
    check_examples = 1024

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Anomaly)
        super().__init__(task, spec)
        self.task, self.front, self.width = task, Readings(len(spec.channels)), len(spec.channels) * spec.window

    def scaling(self) -> Scaling:
        return EachMachine(self.spec)

    def member(self, network: Blueprint) -> Member:
        return EachStep(network, Shape(len(self.spec.channels), self.spec.window), len(self.spec.channels))

    def pair(self, scaled: Tensor, targets: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """Members learn only the steps of the example's own fold that have a past to go on."""
        window, readings = self.spec.window, scaled[:, : len(self.spec.channels)]
        steps = torch.arange(window, device=scaled.device)
        begun = readings.isnan().all(dim=1).sum(dim=1)
        first = torch.maximum(window - targets, (begun + window // 4).clamp(max=window - 1))
        return self.front(scaled), readings.masked_fill((steps < first[:, None]).unsqueeze(1), torch.nan).mT.flatten(1)

    def held_out(self, candidates: Ints, windows: Windows, rng: np.random.Generator) -> Ints:
        """Whole runs of examples, since alarms depend on their order, and as many for each machine."""
        most = int(np.clip(windows.batch_size(HELD_OUT_VALUES), 1024, MOST_HELD_OUT))
        machines, chosen = machines_of(windows)[candidates], []
        share = max(4 * FEWEST_EXAMPLES, most // len(np.unique(machines)))
        for own in (candidates[machines == machine] for machine in np.unique(machines)):
            runs = np.array_split(own, -(-len(own) // min(RUN, share // 8)))
            picked = np.unique(np.linspace(0, len(runs) - 1, max(1, share * len(runs) // len(own))).astype(int))
            chosen += [runs[place] for place in picked]
        return rng.permutation(np.concatenate(chosen))

    def novelty(self, window: int) -> int:
        return window // 8

    def decision(self) -> Alarm:
        return Alarm(self.spec)

    def calibrate(self, evidence: Evidence) -> Calibration:
        (weights, raw), decision, examples = self.weighed(evidence), self.decision(), evidence.examples
        recent = decision.recent(raw, evidence.scaling(torch.from_numpy(examples.windows.gather(slice(None)))))
        machines, fold = machines_of(examples.windows), examples.facts["fold"].to_numpy()
        opens = np.diff(examples.answered.start, prepend=-1) > max(self.spec.window, self.spec.hop or 1)
        spec, (rate, is_timed) = self.spec, alarm_rate(self.task.false_alarms)
        each = rate * (spec.hop or 1) / (spec.rate or 1) if is_timed else rate  # false alarms for each example
        faults, thin = np.zeros(len(raw), bool), []
        for machine, name in enumerate(self.spec.machines or [""]):
            own = np.flatnonzero(machines == machine)
            if len(own) < FEWEST_EXAMPLES:
                whose = f" of the {self.spec.per} {name}" if name else ""
                raise SensillaError(
                    f"the history{whose} is too short: {count(len(own), 'sample')} "
                    f"could be held out, and a threshold needs {FEWEST_EXAMPLES}."
                )
            settled = own[recent.is_valid[own, 0, decision.past].numpy() > 0]  # past the opening of their stretch
            own = settled if len(settled) >= FEWEST_EXAMPLES else own
            faults[own] = thresholds.stand_out(recent[own], decision.spans)
            own = own[~faults[own]]
            normal, scores = thresholds.cross_fitted(recent[own], decision.spans, fold[own])
            for part in fields(Normal):
                decision.get_buffer(part.name)[machine] = getattr(normal, part.name)
            starts = opens[own] | changes(examples.windows.low[own])
            decision.bars[machine], is_thin = thresholds.bars(
                scores, starts, each * len(own), is_timed, spec.window > 1
            )
            thin += [name] * is_thin
        return Calibration(weights, decision, self._notes(evidence, faults, thin))

    def _notes(self, evidence: Evidence, faults: Mask, thin: list[str]) -> list[str]:
        notes = []
        if faults.any():
            first = evidence.examples[np.flatnonzero(faults & changes(faults))]
            places = [
                f"{name} from {start}"
                for name, start in zip(first.facts["recording"], first.table["start"], strict=True)
            ]
            notes.append(
                f"{faults.mean():.1%} of the training data stands far out, "
                f"and is not taken as normal: {listing(places, 3)}."
            )
        if thin:
            whose = f" for {listing(thin)}" if self.spec.per else ""
            notes.append(
                f"There is too little normal running{whose} to confirm a false-alarm rate "
                f"of {self.task.false_alarms}, so the threshold is extrapolated."
            )
        return notes


def machines_of(windows: Windows) -> Ints:
    return np.zeros(len(windows), int) if windows.constants is None else windows.constants[:, -1].astype(int)
