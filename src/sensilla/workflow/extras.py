"""Data beside that which is split: unlabelled, old, or with other targets. None of it may hold the test side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import columns, fingerprints
from sensilla.data.examples import Examples, Target, answered_rows
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data, Reading
from sensilla.data.runs import Runs
from sensilla.data.spec import WindowSpec
from sensilla.data.splits import TRAIN
from sensilla.errors import SensillaError, count, listing, located
from sensilla.formats.read import read
from sensilla.options import FitOptions, PredictOptions, ReadOptions, names
from sensilla.runtime.modelfile import ModelFile
from sensilla.tasks import TASKS, Task, infer, target_columns
from sensilla.workflow import cutting, labelled
from sensilla.workflow.prepare import Prepared

MOST_UNLABELLED = 2**14


@dataclass(frozen=True)
class Sources:
    """What Python may give as objects, and the command line as paths."""

    test_data: Any = None
    unlabelled: Any = None
    old: Any = None
    start: ModelFile | None = None

    def given(self) -> list[str]:
        found = {"unlabelled": self.unlabelled, "from": self.start, "old": self.old}
        return [name for name, own in found.items() if own is not None]

    def read_as(self, reading: Reading) -> "Sources":
        """Test data is read with the same `--where` and `--labels`, and the rest without."""
        test = None if self.test_data is None else read(self.test_data, ReadOptions(), reading)
        with located("--unlabelled"):
            unlabelled = None if self.unlabelled is None else read(self.unlabelled, ReadOptions(), reading.remembered())
        return Sources(test, unlabelled, None if self.old is None else read_old(self.old, reading), self.start)


def read_old(source: Any, reading: Reading) -> Data:
    """With its own labels if it has any, and otherwise with those of `--labels`."""
    with located("--old"):
        data = read(source, ReadOptions(), reading.remembered())
        if reading.labels and not target_columns(data):
            labels = ReadOptions.of(reading.model_dump(include={"labels", "label_columns", "label_unit"}))
            return read(source, labels, reading.remembered())
        return data


def unlabelled_in(data: Data, spec: WindowSpec, task: Task, group: str | None) -> Examples:
    grid = replace(Grid.of(data, spec), most=MOST_UNLABELLED)
    grid.check()
    return labelled.examples(grid, type(task), Target(), group and columns.match(group, data.table.columns))


def movable(examples: Examples) -> Examples:
    """With the facts of training. Augmentation may move a window only over samples that these windows hold."""
    cut, signals, values = examples.windows, examples.grid.signals, examples.target.values
    is_labelled = values is not None and examples.grid.spec.is_plain
    labels = signals.per_sample(Runs.of(values)) if values is not None and is_labelled else signals.stretches
    examples = cutting.with_runs(examples, np.full(len(examples), TRAIN), labels)
    if examples.grid.spec.hop is None:
        return examples
    held = cut.covered()
    low, high = (pl.Series(own[held.place(cut.first)]) for own in (held.low, held.high))
    bounds = pl.col("run_low").clip(lower_bound=low), pl.col("run_high").clip(upper_bound=high)
    return replace(examples, facts=examples.facts.with_columns(bounds))


def without(examples: Examples, others: Examples | None, task: Task) -> Examples:
    """Those that hold no sample of the others, in whichever file."""
    if others is None or not len(examples):
        return examples
    prints = labelled.trained_on(others, type(task), None).fingerprints
    part = labelled.learned_part(examples, type(task))
    return examples[~fingerprints.seen(prints, part, examples.grid.spec.hop is None)]


def accompanied(prepared: Prepared, sources: Sources, options: FitOptions, keeps_old_apart: bool) -> Prepared:
    """`sources` have been read."""
    task, spec, group, notes = prepared.task, prepared.spec, prepared.trained_on.group, list(prepared.notes)
    unlabelled = old = None
    others = list(_other_targets(prepared, options))
    if sources.unlabelled is not None:
        with located("--unlabelled"):
            unlabelled = _usable(unlabelled_in(sources.unlabelled, spec, task, group), prepared, notes, "unlabelled")
    if sources.old is not None:
        with located("--old"):
            old = labelled.for_scoring(sources.old, spec, task, group, PredictOptions())[0]
            if not keeps_old_apart and not (known := task.knows(old)).all():
                strange = listing(old.truth.filter(~known).unique().sort())
                notes.append(f"Left out the old class {strange}, which the new data lacks. See --strategy joint.")
                old = old[known]
            old = _usable(old, prepared, notes, "old")
            if keeps_old_apart:
                others.append((prepared.task_name, type(task).learn(old, FitOptions(cap=options.cap))[0], old))
    trained_on = prepared.trained_on
    for own in filter(None, (unlabelled, old)):
        trained_on = trained_on.joined(labelled.trained_on(own, type(task), group), own is old)
    old = None if keeps_old_apart else old
    return replace(prepared, unlabelled=unlabelled, old=old, others=tuple(others), trained_on=trained_on, notes=notes)


def _usable(examples: Examples, prepared: Prepared, notes: list[str], word: str) -> Examples:
    """Without what is on any side already. A group's examples join its fold."""
    test, training, group = prepared.test, prepared.training, prepared.trained_on.group
    total, examples = len(examples), without(without(examples, test, prepared.task), training, prepared.task)
    is_grouped, advice = "group" in examples.facts.columns and "group" in training.facts.columns, ""
    if is_grouped and test is not None and "group" in test.facts.columns:
        is_tested = _groups(examples).is_in(_groups(test).unique().to_list()).fill_null(False).to_numpy()
        tested = listing(_groups(examples).filter(is_tested).unique().sort())
        if tested and (prepared.drawn or (training.grid.data and training.grid.data.source[1].group)):
            advice = f" A tested {group} ({tested}) must be new: to adapt to it, give --test and no --group."
            examples = examples[~is_tested]
        elif tested:
            notes.append(f"The score is for a {group} whose {word} data was learned from: {tested}.")
    if len(examples) < 2:
        raise SensillaError(f"nothing is left once what is in the training or the test side is taken out.{advice}")
    left = f" The other {total - len(examples):,} belong to the training or the test side." * (total > len(examples))
    notes.append(f"Learned from {count(len(examples), f'{word} example')} too.{left}")
    examples = movable(examples)
    if not is_grouped or prepared.shares_recordings:
        return examples
    folds = dict(zip(_groups(training), training.facts["fold"], strict=True))
    return replace(
        examples,
        facts=examples.facts.with_columns(fold=_groups(examples).replace_strict(folds, default=TRAIN).fill_null(TRAIN)),
    )


def _groups(examples: Examples) -> pl.Series:
    return examples.facts["group"].cast(pl.String)


def _other_targets(prepared: Prepared, options: FitOptions) -> Iterator[tuple[str, Task, Examples]]:
    training, data = prepared.training, prepared.training.grid.data
    assert data
    for name in names(options.also):
        column = columns.find(name, data.table.columns, "--also")
        with located(f"--also {name}"):
            own = replace(data, reading=data.reading.model_copy(update={"target": column}))
            kind = TASKS[task_name := infer(own, FitOptions())].value
            target = kind.read_target(own, FitOptions())
            assert target.values is not None
            first, last = answered_rows(training.grid, training.windows)
            facts = training.facts.with_columns(truth=kind.per_window(target.values, first, last + 1))
            (examples,), _ = labelled.with_targets([replace(training, facts=facts, target=target)], kind)
            yield task_name, kind.learn(examples, FitOptions())[0], examples
