"""Proof that a part works in the whole workflow. Run it on your own: `check(network="mine")`."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensilla import api
from sensilla.data.grid import Grid
from sensilla.export.onnx import check_parity
from sensilla.networks import NETWORKS
from sensilla.networks.blueprints import suits
from sensilla.objectives import OBJECTIVES
from sensilla.objectives.model import Ensemble
from sensilla.options import PredictOptions
from sensilla.strategies import STRATEGIES, Chosen
from sensilla.tasks import TASKS
from sensilla.workflow.restore import restore

PLAIN = {"task": "classify", "network": "cnn", "strategy": "supervised"}
EXAMPLES = {"mil": "mil:background=slow"}  # settings that the exercise calls for
BRIEF = {"valid": "subject = 0", "epochs": 15}  # as a strategy is trained beside plain training
PREFERRED_TASKS = ("classify", "forecast", "segment", "anomaly")


class ConformanceError(AssertionError):
    pass


def combinations() -> Iterator[dict[str, str]]:
    """Every task with the default network, every network with a task that it suits, and every strategy.

    Pretrained networks are left out, since they would be downloaded.
    """
    yield from (PLAIN | {"task": part.name, "network": "auto"} for part in TASKS)
    for part in NETWORKS:
        if part.name != "auto" and "pretrained" not in part.supports:
            yield PLAIN | {"task": _task_for(part.name), "network": part.name}
    yield from (PLAIN | {"strategy": part.name} for part in STRATEGIES if part.name != PLAIN["strategy"])


def _task_for(network: str) -> str:
    """A linear map of levels cannot tell the rhythms apart in the exercise of `classify`."""
    tasks = PREFERRED_TASKS[network == "linear" :]
    return next(task for task in tasks if suits(network, OBJECTIVES[task].value.forms))


def check_all() -> None:
    for combination in combinations():
        check(**combination)


def check(task: str | None = None, network: str | None = None, strategy: str = PLAIN["strategy"]) -> None:
    """Raises `ConformanceError` unless it learns, saves, loads, agrees with its graph and does what it declares."""
    name, settings = NETWORKS.parsed(network or PLAIN["network"])
    task = task or _task_for(name)
    network = network or (PLAIN["network"] if task == PLAIN["task"] else "auto")
    rng = np.random.default_rng(0)
    data, options = TASKS[task].value.exercise(rng)
    model = _learned(data, options | {"task": task}, network, strategy, lambda: TASKS[task].value.exercise(rng)[0])
    _require(model.predictor.task.has_learned(model.report["test"]), f"it does not learn: {model.report['test']}")

    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.sensilla")
        loaded = api.load(path)
    _require(loaded.predict(data).equals(model.predict(data)), "its answers change once it is saved and loaded")

    ensemble, spec = restore(loaded.predictor), loaded.predictor.spec
    grid = Grid.of(*loaded.predictor.read(data, PredictOptions()))
    cut = grid.cut()
    windows = cut.gather(rng.integers(len(cut), size=5))
    try:
        check_parity(ensemble, loaded.predictor.graph, windows)
    except ValueError as error:
        raise ConformanceError(f"rebuilt from its saved weights, {error}") from error

    # Streaming is proved on a longer signal than one window, and so only where members take the signal as it is.
    longer = torch.from_numpy(grid.signals.values[: 8 * spec.window].T[np.newaxis])
    inputs = ensemble.front(ensemble.scaling(longer if spec.is_plain else torch.from_numpy(windows[:1])))
    for claim in NETWORKS[NETWORKS.parsed(network)[0]].supports:
        _require(claim in PROOFS, f"it declares {claim!r}, which is not one of {', '.join(PROOFS)}")
        if claim != "streams" or (spec.is_plain and "front" not in settings):
            PROOFS[claim](ensemble, inputs, spec.window)


def _learned(data: Any, options: dict[str, Any], network: str, strategy: str, draw: Callable[[], Any]) -> api.Model:
    """With whatever else the strategy needs, from further draws of the exercise."""
    kind = Chosen.named(strategy := EXAMPLES.get(strategy, strategy)).part.value
    options = options | (BRIEF if strategy != PLAIN["strategy"] and options["task"] == PLAIN["task"] else {})
    further: dict[str, Any] = {name: draw() for name in ("unlabelled", "old") if name in kind.needs}
    further |= {"old": draw()} if kind.keeps_old_apart else {}
    if "fit" not in kind.commands:
        further.pop("unlabelled", None)
        return api.fit(data, network=network, **options).update(draw(), strategy=strategy, test_data=draw(), **further)
    further |= {"from_": api.fit(draw(), network=network, **options)} if "from" in kind.needs else {"network": network}
    return api.fit(data, strategy=strategy, **options, **further)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ConformanceError(otherwise)


def _prove_differentiable(ensemble: Ensemble, scaled: Tensor, window: int) -> None:
    for member in ensemble.members:
        signal = scaled[..., :window].clone().requires_grad_()
        raw = member(signal)[0, -1]
        gradient = torch.autograd.grad(raw, signal, allow_unused=True)[0] if raw.requires_grad else None
        is_useful = gradient is not None and bool(gradient.isfinite().all() and gradient.any())
        _require(is_useful, "it declares 'differentiable', but gives its input no gradient")


@torch.no_grad()
def _prove_streams(ensemble: Ensemble, scaled: Tensor, window: int) -> None:
    """A window's feature maps must be a slice of the whole recording's, wherever its stride allows it to start."""
    for encoder in (member.get_submodule("encoder") for member in ensemble.members):
        for place, (track, whole) in enumerate(zip(encoder.tracks, encoder(scaled), strict=True)):  # type: ignore[arg-type]
            _require(bool(track.stride and track.field), "it declares 'streams', but a track has no stride or field")
            steps = (window - track.field) // track.stride + 1
            for first in (0, 3):
                own = list(encoder(scaled[..., first * track.stride :][..., :window]))[place]
                shared = whole[..., first : first + steps]
                agrees = own.shape == shared.shape and torch.allclose(own, shared, rtol=1e-3, atol=1e-3)
                _require(agrees, "it declares 'streams', but a window's features differ from the whole recording's")


PROOFS: dict[str, Callable[[Ensemble, Tensor, int], None]] = {
    "differentiable": _prove_differentiable,
    "streams": _prove_streams,
    "pretrained": lambda *_: None,  # learning with no training is its proof
}
