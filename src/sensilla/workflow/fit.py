"""The whole of `fit`, from top to bottom."""

import os
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from sensilla.budget import Deadline
from sensilla.data import columns, fingerprints
from sensilla.data.examples import Examples
from sensilla.data.recordings import Data
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, count
from sensilla.formats.read import read
from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blueprints import Blueprint, blueprints, listed, parsed
from sensilla.objectives import OBJECTIVES
from sensilla.options import FitOptions, ReadOptions
from sensilla.progress import stage
from sensilla.report import Report
from sensilla.runtime.predictor import Predictor
from sensilla.strategies import STRATEGIES
from sensilla.tasks import TASKS
from sensilla.training.plan import Site
from sensilla.workflow import recipes, rules
from sensilla.workflow.calibrate import Calibrated, calibrate
from sensilla.workflow.labelled import learned_part
from sensilla.workflow.package import package
from sensilla.workflow.prepare import Prepared, prepare
from sensilla.workflow.problem import settle
from sensilla.workflow.score import NO_SCORE, Scored, describe, score
from sensilla.workflow.train import train

PACKAGING_SECONDS = 4.0  # what a budget sets aside for export, which cannot be hurried
HURRIED = "The budget cut training short. More time may give a better model."


@dataclass(frozen=True)
class Question:
    """The data as read, and what is asked of it. Only Python can give a `module`."""

    data: Data
    test_data: Data | None
    options: FitOptions
    module: nn.Module | None
    hold_out: bool

    def changed(self, **options: Any) -> "Question":
        return replace(self, options=self.options.model_copy(update=options))

    @property
    def forms(self) -> tuple[str, ...]:
        return OBJECTIVES[str(self.options.task)].value.forms_for(self.data.layout)

    def networks(self, spec: WindowSpec | None = None) -> list[Blueprint]:
        """`auto` has further members for some windows, which are known only once the data is prepared."""
        chosen = listed(self.options.network)[0] if self.module is None else self.module
        cases = Shape(*spec.shape) if spec and spec.hop is None else None
        return blueprints(chosen, str(self.options.task), self.forms, cases)

    @property
    def cross_fits(self) -> bool:
        return all(own.family.recipe.cross_fit for own in self.networks())

    def prepared(self) -> Prepared:
        return prepare(self.data, self.options, self.test_data, self.cross_fits, self.hold_out)


@dataclass(frozen=True)
class Learned:
    predictor: Predictor
    summary: dict[str, Any]
    notes: list[str]
    calibrated: Calibrated | None = None


def ask(source: Any, options: FitOptions, module: nn.Module | None, test_source: Any, hold_out: bool) -> Question:
    """Reads the data, once every name is known to exist."""
    for network in listed(options.network):
        parsed(network)
    for word in source if isinstance(source, list) else []:
        if isinstance(word, str) and word in NETWORKS.parts and not os.path.exists(word):
            raise SensillaError(f"{word} is a network, not a file. Join several with commas: {options.network},{word}.")
    _ = STRATEGIES[options.strategy], options.task and TASKS[options.task]
    recipes.check_names(options)
    test_source = (options.test_data or None) if test_source is None else test_source
    if test_source is not None and options.test:
        raise SensillaError("--test and --test-data both choose the test side. Give one of them.")
    with stage("Reading"):
        data, options = settle(read(source, options), options)
        recipes.check_loss(options)
        if options.refit:
            check_all_may_be_learned(data, options, test_source is not None, "--refit")
        # As the training data was read, with the same `--where` and `--labels`.
        test_data = None if test_source is None else read(test_source, ReadOptions(), data.reading)
    return Question(data, test_data, options, module, hold_out)


def fit(question: Question, deadline: Deadline, site: Site) -> tuple[Predictor, Report]:
    with stage("Reading"):
        prepared = question.prepared()
    learned = learn(question, prepared, deadline.share(0.5) if question.options.refit else deadline, site)
    return conclude(question, prepared, learned, deadline, site)


def learn(question: Question, prepared: Prepared, deadline: Deadline, site: Site) -> Learned:
    """The model, from the training side alone."""
    prepared, training = replace(prepared, test=None), deadline.share(0.85, reserve=PACKAGING_SECONDS)
    trained = train(prepared, question.networks(prepared.spec), question.options, training, site)
    hurried = [HURRIED] * training.share(1, 0.3).passed
    with stage("Calibrating and exporting"):
        calibrated = calibrate(prepared, trained)
        predictor, parity = package(prepared, calibrated, question.data.reading)
    summary = describe(predictor) | {
        "examples": len(prepared.training),
        "members": calibrated.families,
        "augmentations": trained.job.augmentation.strengths if trained.job.augmentation else {},
        "graph_difference": parity,
        "seed": question.options.seed,
    }
    summary |= rules.describe(prepared, calibrated.ensemble)
    return Learned(predictor, summary, trained.notes + calibrated.notes + hurried, calibrated)


def conclude(
    question: Question, prepared: Prepared, learned: Learned, deadline: Deadline, site: Site
) -> tuple[Predictor, Report]:
    """Scores the model on the test side, and refits it if that was asked for."""
    predictor, is_refitted = learned.predictor, question.options.refit
    scored = tested(prepared, predictor, deadline.share(0.2 if is_refitted else 1, reserve=0.3))
    notes = prepared.notes + learned.notes + scored.notes
    if is_refitted:
        again = _refit(question, prepared, deadline, replace(site, prefix="refit-"))
        predictor, own = (
            again.predictor,
            {key: again.summary[key] for key in ("members", "rules") if key in again.summary},
        )
        learned = replace(learned, summary=learned.summary | own)
        notes.append(
            "The score is that of a model which never saw the test side. The saved model then learned from everything."
        )
    summary = learned.summary | {"split": prepared.split, "refit": is_refitted} | scored.summary
    return predictor, Report(summary | {"notes": notes}, scored.mistakes, scored.figures)


def tested(prepared: Prepared, predictor: Predictor, deadline: Deadline) -> Scored:
    if prepared.test is None:
        return NO_SCORE
    with stage("Scoring"):
        test, repeats = _without_repeats(prepared, prepared.test)
        group = prepared.trained_on.group if "group" in test.facts.columns else None
        scored = score(predictor, test, group, deadline=deadline)
    return replace(scored, notes=repeats + scored.notes)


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


def check_all_may_be_learned(data: Data, options: FitOptions, has_test_data: bool, option: str) -> None:
    if TASKS[str(options.task)].value.only_scores and (data.reading.target or options.train):
        raise SensillaError(f"{option} would learn the faults on the other sides as normal. Leave it out.")
    if has_test_data and options.remaining and not columns.match(options.remaining, data.table.columns):
        raise SensillaError(f"{option} with --test-data needs --remaining as a column, not a file.")


def _refit(question: Question, scored: Prepared, deadline: Deadline, site: Site) -> Learned:
    """The same windows and channels, learned from every side."""
    data, spec, hop = question.data, scored.spec, scored.spec.hop
    if question.test_data is not None:
        sources = [data.source[0], question.test_data.source[0]]
        items = [item for source in sources for item in (source if isinstance(source, list | tuple) else [source])]
        data = replace(read(items, data.source[1]), reading=data.reading)
    same = {
        "window": str(spec.window - spec.horizon),
        "hop": question.options.hop or (str(hop) if hop and spec.is_plain else None),
    }
    everything = replace(data, reading=data.reading.model_copy(update={} if hop else {"layout": "cases"}))
    question = replace(question.changed(**same, test=None, valid=None, train=None), test_data=None, hold_out=False)
    return learn(replace(question, data=data), replace(question, data=everything).prepared(), deadline, site)
