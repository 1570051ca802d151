"""Perturbations of a model's input that are meant to mislead it: by its gradient, and by trial where it has none."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sensilla.data.examples import SIGNAL, Examples
from sensilla.data.faults import Sensors
from sensilla.data.runs import Floats
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, in_full
from sensilla.runtime.predictor import Predictor

Attack = Callable[[float], Floats]  # from the largest change, in deviations, to the changed windows
PGD_STEPS, TRIALS, CHUNK_VALUES = 10, 40, 2**16


def attacks(predictor: Predictor, examples: Examples, sensors: Sensors) -> tuple[dict[str, Attack], list[str]]:
    signal = examples.windows.gather(slice(None))
    deviations = np.pad(sensors.deviations, (0, signal.shape[1] - len(sensors.deviations)))[:, None]
    found: dict[str, Attack] = {"search": partial(_searched, predictor, examples, signal, deviations)}
    try:
        with in_full():
            climb = _by_gradient(predictor, examples, signal, deviations)
    except SensillaError as error:
        return found, [f"FGSM and PGD were left out, and a search finds less harm than they do: {error}"]
    return {"fgsm": partial(climb, 1), "pgd": partial(climb, PGD_STEPS)} | found, []


def _by_gradient(
    predictor: Predictor, examples: Examples, signal: Floats, deviations: Floats
) -> Callable[[int, float], Floats]:
    import torch

    from sensilla.objectives import OBJECTIVES
    from sensilla.training.attack import climbed
    from sensilla.workflow.restore import restore

    ensemble, task = restore(predictor).requires_grad_(False), predictor.task
    objective = OBJECTIVES[predictor.file.manifest.task].value(task, predictor.spec)
    size = examples.windows.batch_size(CHUNK_VALUES)
    batches = [*zip(*(torch.from_numpy(own).split(size) for own in (signal, task.encode(examples))), strict=True)]

    def harm(targets: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        return objective.harm(ensemble.raw(ensemble.front(ensemble.scaling(inputs))), targets)

    def climb(steps: int, largest: float) -> Floats:
        reach = torch.from_numpy(largest * deviations)
        return torch.cat([climbed(partial(harm, targets), own, reach, steps) for own, targets in batches]).numpy()

    return climb


def _searched(predictor: Predictor, examples: Examples, signal: Floats, deviations: Floats, largest: float) -> Floats:
    """Random stretches are pushed to either limit, and stay so where that harms (Andriushchenko et al., 2020).

    It asks only the graph, so a member whose gradient misleads cannot seem safe.
    """

    def harm(change: Floats) -> Floats:
        outputs = predictor.graph.run({SIGNAL: Windows.of(signal + change * largest * deviations)})
        return predictor.task.harm(examples, outputs)

    rng, (count, channels, length) = np.random.default_rng(0), signal.shape
    change = np.zeros_like(signal)
    worst = harm(change)
    for trial in range(TRIALS):
        span, tried = max(1, length >> (4 * trial // TRIALS)), change.copy()
        start, period = rng.integers(length - span + 1), rng.choice([1, 2, 4, 8, span])
        signs = rng.choice([-1, 1], (count, 1)) * (-1) ** (np.arange(span) // period)
        tried[:, rng.integers(channels), start : start + span] = signs
        is_worse = (own := harm(tried)) > worst
        change[is_worse], worst = tried[is_worse], np.maximum(own, worst)
    return signal + change * largest * deviations
