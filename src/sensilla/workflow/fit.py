"""The whole of `fit`, from top to bottom."""

from dataclasses import replace
from typing import Any

from torch import nn

from sensilla.budget import Deadline
from sensilla.data import columns, fingerprints
from sensilla.data.examples import Examples
from sensilla.data.recordings import Data
from sensilla.errors import SensillaError, count
from sensilla.formats.read import read
from sensilla.networks import Blueprint, blueprints, check_name
from sensilla.objectives import OBJECTIVES
from sensilla.options import FitOptions, ReadOptions
from sensilla.progress import stage
from sensilla.report import Report
from sensilla.runtime.predictor import Predictor
from sensilla.strategies import STRATEGIES
from sensilla.tasks import TASKS
from sensilla.training.hardware import choose_device
from sensilla.workflow.calibrate import calibrate
from sensilla.workflow.labelled import learned_part
from sensilla.workflow.package import package
from sensilla.workflow.prepare import Prepared, prepare
from sensilla.workflow.problem import settle
from sensilla.workflow.score import NO_SCORE, describe, score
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
    chosen = options.network if network is None else network
    check_name(chosen)  # these fail before the data is read
    _ = STRATEGIES[options.strategy], choose_device(options.device), options.task and TASKS[options.task]
    test_source = (options.test_data or None) if test_source is None else test_source
    if test_source is not None and options.test:
        raise SensillaError("--test and --test-data both choose the test side. Give one of them.")
    with stage("Reading"):
        data, options = settle(read(source, options), options)
        networks = blueprints(chosen, str(options.task), OBJECTIVES[str(options.task)].value.forms_for(data.layout))
        if options.refit:
            _check_refit(data, options, test_source is not None)
        test_data = None if test_source is None else _read_test(test_source, data)
        prepared = prepare(data, options, test_data, all(own.family.recipe.cross_fit for own in networks), hold_out)
    first = deadline.share(0.5) if options.refit else deadline
    predictor, summary, notes = _learn(prepared, data, networks, options, first)
    scored, notes = NO_SCORE, prepared.notes + notes
    if prepared.test is not None:
        with stage("Scoring"):
            test, repeats = _without_repeats(prepared, prepared.test)
            group = prepared.trained_on.group if "group" in test.facts.columns else None
            scored = score(predictor, test, group, deadline=first.share(1, reserve=0.3))
        notes += repeats + scored.notes
    if options.refit:
        predictor = _refit(prepared, data, test_data, networks, options, deadline)
        notes.append(
            "The score is that of a model which never saw the test side. The saved model then learned from everything."
        )
    summary |= {"split": prepared.split, "refit": options.refit} | scored.summary
    return predictor, Report(summary | {"notes": notes}, scored.mistakes, scored.figures)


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
        "augmentations": trained.job.augmentation.strengths if trained.job.augmentation else {},
        "graph_difference": parity,
        "seed": options.seed,
    }
    return predictor, summary, trained.notes + calibrated.notes + hurried


def _without_repeats(prepared: Prepared, test: Examples) -> tuple[Examples, list[str]]:
    """A copied file must not put the same signal on both sides of a drawn split."""
    seen = fingerprints.seen(
        prepared.trained_on.fingerprints, learned_part(test, type(prepared.task)), prepared.spec.hop is None
    )
    if not seen.any():
        return test, []
    repeats = f"{int(seen.sum()):,} of {count(len(test), 'test example')} repeat training data exactly"
    if prepared.drawn and not seen.all() and not prepared.task.looks_back:
        return test[~seen], [f"{repeats}, and are left out of the score."]
    return test, [f"{repeats}, which flatters the score."]


def _check_refit(data: Data, options: FitOptions, has_test_data: bool) -> None:
    if TASKS[str(options.task)].value.only_scores and (data.reading.target or options.train):
        raise SensillaError("--refit would learn the faults on the other sides as normal. Leave it out.")
    if has_test_data and options.remaining and not columns.match(options.remaining, data.table.columns):
        raise SensillaError("--refit with --test-data needs --remaining as a column, not a file.")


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
    spec, hop = scored.spec, scored.spec.hop
    same = {
        "window": str(spec.window - spec.horizon),
        "hop": options.hop or (str(hop) if hop and spec.is_plain else None),
    }
    options = options.model_copy(update=same | {"test": None, "valid": None, "train": None})
    as_cases = {} if hop else {"layout": "cases"}
    everything = replace(data, reading=data.reading.model_copy(update=as_cases))
    prepared = prepare(everything, options, None, all(own.family.recipe.cross_fit for own in networks), hold_out=False)
    return _learn(prepared, data, networks, options, deadline)[0]
