"""`evaluate --stress`: the saved graph's score against the severity of each sensor fault, and of perturbations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sensilla.audit import adversary
from sensilla.data import faults
from sensilla.data.examples import SIGNAL, Examples
from sensilla.data.faults import Fault, Sensors
from sensilla.data.runs import Floats
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError
from sensilla.progress import stage
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Figure, Outputs, Trace
from sensilla.workflow import change
from sensilla.workflow.score import Scored

MOST_EXAMPLES, MOST_VALUES, PERTURBED_SHARE = 1024, 2**22, 4
TASKS, MOST_CHANNELS = ("classify", "multilabel", "regress", "rul"), 64
SIZES = (0.01, 0.025, 0.05, 0.1)


def stressed(predictor: Predictor, examples: Examples) -> Scored:
    """Every curve is on the same examples, and begins with their score unharmed."""
    task, spec = predictor.task, predictor.spec
    if predictor.file.manifest.task not in TASKS or task.bags(examples) is not None:
        raise SensillaError(f"--stress is for models that give an answer for each labelled window: {', '.join(TASKS)}.")
    count = int(np.clip(examples.windows.batch_size(MOST_VALUES), 64, MOST_EXAMPLES))
    examples = examples[np.sort(np.random.default_rng(0).permutation(len(examples))[:count])]
    sensors, signal = Sensors.of(spec, examples.windows), examples.windows.gather(slice(None))
    name = change.measure(task.summary(examples, _run(predictor, signal))) or "n"

    def curve(
        fault: str, unit: str, severities: tuple[float, ...], own: Examples, spoil: Callable[[float], Floats]
    ) -> dict[str, Any]:
        signals = (spoil(severity) if severity else own.windows.gather(slice(None)) for severity in (0, *severities))
        scores = [task.summary(own, _run(predictor, each))[name] for each in signals]
        return {"fault": fault, "unit": unit, "n": len(own), "severities": [0, *severities], "scores": scores}

    with stage("Stressing"):
        curves = [
            curve(title, fault.unit, fault.severities, examples, partial(_applied, fault, signal, sensors))
            for title, fault in faults.possible(sensors, spec.window).items()
        ]
        dead = {
            spec.channels[channel]: task.summary(examples, _run(predictor, _without(signal, channel)))[name]
            for channel in sensors.live[: MOST_CHANNELS * (len(sensors.live) > 1)]
        }
        few = examples[task.knows(examples)]
        few = few[np.arange(0, len(few), -(-len(few) * PERTURBED_SHARE // count))]
        attacks, notes = adversary.attacks(predictor, few, sensors)
        curves += [curve(title, "deviations", SIZES, few, attack) for title, attack in attacks.items()]
    figures = [
        Figure(
            f"Stress: {own['fault']}",
            f"On {own['n']:,} examples.",
            (own["unit"], name.replace("_", " ")),
            [Trace(name, np.array(own["severities"]), np.array(own["scores"]))],
        )
        for own in curves
    ]
    return Scored({"stress": {"measure": name, "curves": curves, "dead": dead}}, [], figures, notes)


def _run(predictor: Predictor, signal: Floats) -> Outputs:
    return predictor.graph.run({SIGNAL: Windows.of(signal)})


def _applied(fault: Fault, signal: Floats, sensors: Sensors, severity: float) -> Floats:
    return fault.applied(signal, severity, sensors, np.random.default_rng(0))


def _without(signal: Floats, channel: int) -> Floats:
    return np.where(np.arange(signal.shape[1])[:, None] == channel, 0, signal)
