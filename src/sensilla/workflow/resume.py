"""Examples for a model that exists: it learns on from what it knows, and is tested on what it never saw."""

from dataclasses import replace
from typing import Any

import numpy as np

from sensilla.data.examples import Examples
from sensilla.data.runs import Runs, in_step
from sensilla.data.splits import TEST, TRAIN, UNUSED
from sensilla.errors import SensillaError, count
from sensilla.options import FitOptions, LearnOptions, PredictOptions
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Task
from sensilla.workflow import labelled, sides
from sensilla.workflow.prepare import Given, Prepared, prepare
from sensilla.workflow.score import seen_by

FEWEST_TESTED = 10


def resume(predictor: Predictor, source: Any, options: LearnOptions, test_source: Any = None) -> Prepared:
    """With no test side given, it is all that is new to the model. If everything is, one is drawn."""
    manifest, task = predictor.file.manifest, predictor.task
    if options.hop:
        raise SensillaError("--hop is not for this command: the model keeps its own.")
    reading = options.narrowed(PredictOptions)
    data, spec = predictor.read(source, reading)
    test_source = (options.test_data or None) if test_source is None else test_source
    test_data = None if test_source is None else predictor.read(test_source, reading)[0]
    settled = {"task": manifest.task, **task.remembered()}
    fitting = options.narrowed(LearnOptions).narrowed(FitOptions).model_copy(update=settled)
    fixed = sides.conditions(data, fitting)
    check_target(task, options)
    if test_data is None and not options.test:
        examples, _ = labelled.for_scoring(data, spec, task, manifest.trained_on.group, options)
        seen, is_known_group = seen_by(predictor, examples)
        if seen.all():
            raise _all_seen()
        if seen.any():
            fixed, old, new = in_step([fixed, _rows(examples[seen], type(task)), _rows(examples[~seen], type(task))])
            fixed = fixed.holding(
                np.select([old.values | (fixed.values > TRAIN), new.values], [fixed.values, TEST], UNUSED)
            )
            fitting = fitting.model_copy(update={"test": "what is new to the model"})
        data = replace(data, reading=data.reading.model_copy(update={"group": None})) if is_known_group else data
    prepared = prepare(data, fitting, test_data, cross_fit=False, given=Given(task, spec, fixed))
    assert prepared.test is not None
    test, notes = prepared.test[~seen_by(predictor, prepared.test)[0]], prepared.notes
    if len(test) < FEWEST_TESTED:
        raise _all_seen(len(test))
    if repeats := len(prepared.test) - len(test):
        notes = [*notes, f"Left out {count(repeats, 'test example')} that the model was trained on."]
    training = prepared.training[task.knows(prepared.training)]
    trained_on = manifest.trained_on.joined(prepared.trained_on)
    return replace(prepared, training=training, test=test, trained_on=trained_on, notes=notes)


def check_target(task: Task, options: PredictOptions) -> None:
    if options.target and task.target and not task.only_scores and options.target.casefold() != task.target.casefold():
        raise SensillaError(
            f"the model is for {task.target}. If that is its name here, give --rename {options.target}={task.target}."
        )


def _rows(examples: Examples, kind: Any) -> Runs:
    assert examples.grid.data
    part, rows = labelled.learned_part(examples, kind), examples.grid.signals.rows
    first, end = (part.first, part.end) if examples.grid.spec.hop else (part.low, part.high)
    return Runs.covering(rows(first), rows(end - 1) + 1, examples.grid.data.table.height)


def _all_seen(new: int = 0) -> SensillaError:
    return SensillaError(
        f"the model was trained on all {f'but {new} ' if new else ''}of these examples, so a change to it could not be "
        "scored honestly. Give the data with its test side, as for fit, or add --test-data."
    )
