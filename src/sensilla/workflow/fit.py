"""The whole of `fit`, from top to bottom."""

from dataclasses import replace
from typing import Any

from torch import nn

from sensilla.budget import Deadline
from sensilla.data import fingerprints
from sensilla.data.examples import Examples
from sensilla.data.recordings import Data
from sensilla.errors import SensillaError, count
from sensilla.formats.read import read
from sensilla.networks import Blueprint, blueprints
from sensilla.options import FitOptions, ReadOptions
from sensilla.progress import stage
from sensilla.report import Report
from sensilla.runtime.predictor import Predictor
from sensilla.strategies import STRATEGIES
from sensilla.training.hardware import choose_device
from sensilla.workflow.calibrate import calibrate
from sensilla.workflow.package import package
from sensilla.workflow.prepare import Prepared, prepare
from sensilla.workflow.score import describe, score
from sensilla.workflow.train import train

PACKAGING_SECONDS = 4.0  # what a budget sets aside for export, which cannot be hurried


def fit(
    source: Any,
    options: FitOptions,
    deadline: Deadline,
    network: nn.Module | None = None,
    test_source: Any = None,
    hold_out: bool = True,
) -> tuple[Predictor, Report]:
    """`network` and `test_source` stand in for the options that only Python can give as objects."""
    networks = blueprints(options.network if network is None else network)
    _ = STRATEGIES[options.strategy], choose_device(options.device)  # fail before the data is read
    cross_fit = all(own.family.recipe.cross_fit for own in networks)
    test_source = (options.test_data or None) if test_source is None else test_source
    if test_source is not None and options.test:
        raise SensillaError("--test and --test-data both choose the test side. Give one of them.")
    with stage("Reading"):
        data = read(source, options)
        test_data = None if test_source is None else _read_test(test_source, data)
        prepared = prepare(data, options, test_data, cross_fit, hold_out)
    first = deadline.share(0.5) if options.refit else deadline
    predictor, summary, notes = _learn(prepared, data, networks, options, first)
    summary |= {"split": prepared.split, "test": {"n": 0}, "baseline": {"n": 0}, "refit": options.refit}
    notes, mistakes = prepared.notes + notes, []
    if prepared.test is not None:
        with stage("Scoring"):
            test, repeats = _without_repeats(prepared, prepared.test)
            group = prepared.trained_on.group if "group" in test.facts.columns else None
            scored = score(predictor, test, prepared.spec.hop is None, group, deadline=first.share(1, reserve=0.3))
        summary, mistakes, notes = summary | scored.summary, scored.mistakes, notes + repeats + scored.notes
    if options.refit:
        predictor = _refit(prepared, data, test_data, networks, options, deadline)
        notes.append(
            "The score is that of a model which never saw the test side. The saved model then learned from everything."
        )
    return predictor, Report(summary | {"notes": notes}, mistakes)


def _read_test(source: Any, data: Data) -> Data:
    """As the training data was read, with the same `--where` and `--labels`."""
    return read(source, ReadOptions(), data.reading)


def _learn(
    prepared: Prepared, data: Data, networks: list[Blueprint], options: FitOptions, deadline: Deadline
) -> tuple[Predictor, dict[str, Any], list[str]]:
    training = deadline.share(0.85, reserve=PACKAGING_SECONDS)
    trained = train(prepared, networks, options, training)
    hurried = (
        ["The budget cut training short. More time may give a better model."] if training.share(1, 0.3).passed else []
    )
    with stage("Calibrating and exporting"):
        calibrated = calibrate(prepared, trained)
        predictor, parity = package(prepared, calibrated, data.reading)
    summary = describe(predictor) | {
        "examples": len(prepared.training),
        "members": calibrated.families,
        "augmentations": trained.job.augmentation.strengths,
        "graph_difference": parity,
        "seed": options.seed,
    }
    return predictor, summary, trained.notes + hurried


def _without_repeats(prepared: Prepared, test: Examples) -> tuple[Examples, list[str]]:
    """A copied file must not put the same signal on both sides of a drawn split."""
    seen = fingerprints.seen(prepared.trained_on.fingerprints, test.windows, prepared.spec.hop is None)
    if not seen.any():
        return test, []
    repeats = f"{int(seen.sum()):,} of {count(len(test), 'test example')} repeat training data exactly"
    if prepared.drawn and not seen.all():
        return test[~seen], [f"{repeats}, and are left out of the score."]
    return test, [f"{repeats}, which flatters the score."]


def _refit(
    scored: Prepared,
    data: Data,
    test_data: Data | None,
    networks: list[Blueprint],
    options: FitOptions,
    deadline: Deadline,
) -> Predictor:
    """The same windows and channels, learned from every side."""
    if test_data is not None:
        sources = [data.source[0], test_data.source[0]]
        items = [item for source in sources for item in (source if isinstance(source, list | tuple) else [source])]
        data = replace(read(items, data.source[1]), reading=data.reading)
    hop = scored.spec.hop
    same = {"window": str(scored.spec.window), "hop": hop and str(hop), "test": None, "valid": None, "train": None}
    options = options.model_copy(update=same)
    as_cases = {} if hop else {"layout": "cases"}
    everything = replace(data, reading=data.reading.model_copy(update=as_cases))
    prepared = prepare(everything, options, None, all(own.family.recipe.cross_fit for own in networks), hold_out=False)
    return _learn(prepared, data, networks, options, deadline)[0]
