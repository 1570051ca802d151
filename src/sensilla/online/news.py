"""The examples of an update: those to learn, in the order that they came, and those to check on."""

import difflib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import columns, fingerprints
from sensilla.data.examples import Examples, answered_rows
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Mask, Runs
from sensilla.data.splits import TEST, TRAIN
from sensilla.errors import SensillaError, count, listing, located
from sensilla.online.corrections import corrected
from sensilla.options import FitOptions, PredictOptions, UpdateOptions
from sensilla.runtime.predictor import Predictor
from sensilla.strategies import Chosen
from sensilla.tasks import target_columns
from sensilla.tasks.classify import Classify
from sensilla.workflow import extras, labelled, sides
from sensilla.workflow.extras import Sources
from sensilla.workflow.resume import check_target
from sensilla.workflow.score import seen_by

RIGHT, WRONG = {"1", "true", "yes", "y", "right", "correct"}, {"0", "false", "no", "n", "wrong", "incorrect"}
FEWEST_IN_TURN = 3
CHECKED_FROM = 0.8  # of each recording, where the model has seen none of the old data


@dataclass(frozen=True)
class News:
    examples: Examples  # with the facts of training, and with `truth` unless there are no labels
    weights: Floats  # how sure each truth is
    is_true: bool  # the truths are labels, and so can be scored on
    test: Examples | None
    old: Examples | None  # to replay
    old_test: Examples | None
    notes: list[str]

    @property
    def has_targets(self) -> bool:
        return "truth" in self.examples.facts.columns


def gathered(predictor: Predictor, source: Any, options: UpdateOptions, sources: Sources) -> News:
    task, group, reading = predictor.task, predictor.file.manifest.trained_on.group, options.narrowed(PredictOptions)
    check_target(task, options)
    if (source is None) == (options.store is None):
        raise SensillaError("name the data to learn from, or give --store for operators' corrections: one of them.")
    if sources.test_data is not None and options.test:
        raise SensillaError("--test and --test-data both choose the test side. Give one of them.")
    data, spec = corrected(predictor, options.store) if options.store else predictor.read(source, reading)
    side = sides.conditions(data, FitOptions(train=options.train, test=options.test))
    wants_none = options.strategy and "unlabelled" in Chosen.named(options.strategy).part.value.needs
    is_true = not (options.feedback or wants_none) and bool(
        options.labels or predictor.file.manifest.task == "rul" or target_columns(data)
    )
    if is_true:
        examples, notes = labelled.for_scoring(data, spec, task, group, reading)
    else:
        examples, notes = extras.unlabelled_in(data, spec, task, group), list(data.notes)
        notes += [] if options.feedback or wants_none else [_no_target(predictor, data)]
    test = None
    if options.test:
        test = examples if is_true else labelled.for_scoring(data, spec, task, group, reading)[0]
        test = test[_inside(test, side, TEST)]
    elif sources.test_data is not None:
        with located("--test-data"):
            test = labelled.for_scoring(*predictor.read(sources.test_data, reading), task, group, reading)[0]
    examples = extras.without(examples[_inside(examples, side, TRAIN) & ~_near(examples, side, TEST)], test, task)
    weights: Floats = np.ones(len(examples))
    if options.feedback and len(examples):
        examples, weights = _implied(predictor, examples, options.feedback, notes)
    if not len(examples):
        raise SensillaError(f"no whole window of {spec.window:,} samples is left to learn from.")
    if known := int(is_known(predictor, examples).sum()):
        notes.append(f"The model had learned {known:,} of these examples before, so those are not scored.")
    if test is not None:
        test = _unseen(predictor, test, notes)
    old, old_test = _old(predictor, sources.old, data, [examples, test], notes)
    return News(extras.movable(examples), weights, is_true, test, old, old_test, notes)


def _no_target(predictor: Predictor, data: Data) -> str:
    """A note, unless the target seems to be misspelt or the model has no use for such data."""
    target, lack = str(predictor.task.target), f"has no column {predictor.task.target}"
    others = {name.casefold(): name for name in data.table.columns if name not in predictor.spec.channels}
    for near in difflib.get_close_matches(target.casefold(), others, 1, 0.75):
        raise SensillaError(f"the data {lack}, but has {others[near]}. Give --rename {others[near]}={target}.")
    if not isinstance(predictor.task, Classify):
        raise SensillaError(
            f"the data {lack}. Add it with --labels, or for a network such as cnn try --strategy adabn."
        )
    return f"The data {lack}, so the model learned from its own answers."


def order(examples: Examples) -> Ints:
    """By date where there are dates. Otherwise side by side, or one by one where answers look far back."""
    if examples.table["start"].dtype == pl.Datetime:
        return examples.table["start"].to_physical().to_numpy().argsort(kind="stable")
    if examples.grid.spec.lead and examples.facts["recording"].n_unique() >= FEWEST_IN_TURN:
        return np.arange(len(examples))
    return _progress(examples).argsort(kind="stable")


def is_known(predictor: Predictor, examples: Examples) -> Mask:
    """Which examples hold samples that the model has learned with their labels."""
    part, known = labelled.learned_part(examples, type(predictor.task)), predictor.file.manifest.trained_on
    return fingerprints.seen((known.labelled or known).fingerprints, part, examples.grid.spec.hop is None)


def _progress(examples: Examples) -> Floats:
    """From 0 to 1 within each recording or, for cases, within each class."""
    is_series = examples.facts["recording"].n_unique() < len(examples)
    unit = pl.col("recording") if is_series else pl.col("truth") if "truth" in examples.facts.columns else pl.lit(0)
    unit = pl.lit(0) if not is_series and examples.facts.schema.get("truth") == pl.Float64 else unit
    table = examples.facts.with_columns(unit=unit)
    return table.select(((pl.int_range(pl.len()) + 0.5) / pl.len()).over("unit")).to_series().to_numpy()


def _inside(examples: Examples, side: Runs, wanted: int) -> Mask:
    cut = examples.windows if wanted == TRAIN else examples.answered
    return _marked(examples, side, wanted).total(cut.first, cut.end) == cut.end - cut.first


def _near(examples: Examples, side: Runs, wanted: int) -> Mask:
    """Within a window of that side, in the same stretch."""
    cut = examples.windows
    low, high = np.maximum(cut.low, cut.first - cut.length), np.minimum(cut.high, cut.end + cut.length)
    return _marked(examples, side, wanted).total(low, high) > 0


def _marked(examples: Examples, side: Runs, wanted: int) -> Runs:
    return examples.grid.signals.per_sample(side.holding(side.values == wanted))


def _unseen(predictor: Predictor, test: Examples, notes: list[str]) -> Examples:
    if (known := is_known(predictor, test) if len(test) else np.ones(0, bool)).all():
        raise SensillaError("the test side has no whole window that is new to the model. Choose another with --test.")
    if known.any():
        notes.append(f"Left out {count(int(known.sum()), 'test example')} that the model was trained on.")
    return test[~known]


def _old(
    predictor: Predictor, source: Any, new: Data, taken: list[Examples | None], notes: list[str]
) -> tuple[Examples | None, Examples | None]:
    """What the model has seen is replayed, and the rest shows what it forgets."""
    if source is None:
        return None, None
    task, manifest = predictor.task, predictor.file.manifest
    data = extras.read_old(source, manifest.reading if new.reading.target != manifest.reading.target else new.reading)
    with located("--old"):
        old = labelled.for_scoring(data, predictor.spec, task, manifest.trained_on.group, PredictOptions())[0]
        old = old[task.knows(old)]
        for own in taken:
            old = extras.without(old, own, task)
        if not len(old):
            raise SensillaError("nothing is left once the new data, and classes that the model lacks, are taken out.")
    seen = seen_by(predictor, old, with_labels=True)[0]
    if seen.all():
        notes.append("The model was trained on all of --old, so forgetting may be greater on other data.")
        return extras.movable(old), old
    test = old[~seen if seen.any() else _progress(old) > CHECKED_FROM]
    replayed = extras.without(old[seen] if seen.any() else old, test, task)
    return extras.movable(replayed) if len(replayed) else None, test if len(test) else None


def _implied(predictor: Predictor, examples: Examples, name: str, notes: list[str]) -> tuple[Examples, Floats]:
    """A right answer is the class. After a wrong one it is the likeliest other, as surely as the model makes that."""
    task, data = predictor.task, examples.grid.data
    assert data
    if not isinstance(task, Classify):
        raise SensillaError("--feedback is for classify. Give the true values as labels.")
    rows, last = answered_rows(examples.grid, examples.windows)  # where the rows of `predict` overlap, the later holds
    column = data.table[columns.find(name, data.table.columns, "--feedback")]
    said = columns.class_keys(column.gather(rows)).set(column.gather(last).is_null(), None)
    if strange := set(said.drop_nulls()) - RIGHT - WRONG:
        raise SensillaError(
            f"--feedback {name} holds {listing(sorted(strange), 3)}. Write 1 for right and 0 for wrong."
        )
    if not (is_judged := said.is_not_null().to_numpy()).any():
        raise SensillaError(f"--feedback {name} has no value for any window.")
    examples, rows, is_right = examples[is_judged], rows[is_judged], said.drop_nulls().is_in(RIGHT).to_numpy()
    odds = predictor.run(examples.windows, examples.grid.spec.hop is None)["probabilities"] + 1e-30
    answer = _judged(task, data, rows, odds)
    odds = odds * ((np.arange(odds.shape[1]) == answer[:, None]) == is_right[:, None])
    truth = pl.Series(task.classes).gather(odds.argmax(axis=1))
    notes.append(f"Of {count(len(is_right), 'answer')}, {int((~is_right).sum()):,} were said to be wrong.")
    return replace(examples, facts=examples.facts.with_columns(truth=truth)), odds.max(axis=1) / odds.sum(axis=1)


def _judged(task: Classify, data: Data, rows: Ints, odds: Floats) -> Ints:
    """The answers that the feedback is about: those in a column `prediction`, or else the model's own."""
    if not (column := columns.match("prediction", data.table.columns)):
        return odds.argmax(axis=1)
    keys = [columns.class_key(name) for name in task.classes]
    given = columns.class_keys(data.table[column].gather(rows)).replace_strict(keys, range(len(keys)), default=-1)
    return np.where(given.fill_null(-1).to_numpy() < 0, odds.argmax(axis=1), given.fill_null(-1).to_numpy())
