"""From data to examples: choose the inputs, split, and only then cut windows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sensilla import tasks
from sensilla.data import channels, columns, fingerprints, signals, splits
from sensilla.data.examples import Examples
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Runs
from sensilla.data.signals import Signals
from sensilla.data.splits import TEST, TRAIN, UNUSED, Pool
from sensilla.data.windows import Grid, WindowSpec
from sensilla.errors import SensillaError, listing
from sensilla.options import FitOptions
from sensilla.runtime.modelfile import TrainedOn
from sensilla.tasks import TASKS, Task
from sensilla.workflow import cutting, labelled, sides
from sensilla.workflow.sides import Sides


@dataclass(frozen=True)
class Prepared:
    task_name: str
    task: Task
    spec: WindowSpec
    training: Examples  # with the facts `fold`, and `run_low` and `run_high` where its label holds
    test: Examples | None
    trained_on: TrainedOn
    shares_recordings: bool  # validation lies in recordings that are trained on
    drawn: bool
    split: dict[str, Any]
    notes: list[str]


def prepare(
    data: Data, options: FitOptions, test_data: Data | None = None, cross_fit: bool = True, hold_out: bool = True
) -> Prepared:
    """Without `hold_out`, nothing is kept for testing."""
    rng = np.random.default_rng(options.seed)
    task_name, target, notes = _target(data, options)
    kind = TASKS[task_name].value
    strata = kind.strata(target)
    fixed = sides.conditions(data, options)
    group, group_notes = sides.choose_group(data, test_data, target.name, strata, fixed)
    inputs, input_notes = channels.choose(data, target.name, group)
    rate = signals.usual_rate(data)
    measured = signals.from_data(data, inputs, rate)
    pool, overlaps = _pool(data, measured, strata, group, fixed)
    if overlaps.size:
        notes.append(f"{len(np.unique(overlaps)):,} cases overlap or repeat others. The split keeps those together.")

    drawn = hold_out and test_data is None and not options.test
    if drawn:
        pool, test_by = sides.draw_test(pool, group, rng)
    else:
        test_by = sides.unit_kept_whole(pool, pool.side == TEST, pool.side >= TRAIN)
    if test_data is not None and group and not columns.match(group, test_data.table.columns):
        test_by = "recording"
        notes.append(f"The test data has no column {group}, so whether each {group} is new was not checked.")
    window, hop = cutting.window_and_hop(data, pool, rate, options)
    spec = WindowSpec(
        channels=inputs, units=[data.units.get(name) for name in inputs], rate=rate, window=window, hop=hop
    )
    pool, valid_by = sides.draw_folds(pool, cross_fit, rng)
    if hop is None and valid_by == "time" and not pool.are_cases:
        raise SensillaError("there are too few cases to split: most classes need three or more.")
    pool = splits.without_overlaps(splits.leave_gaps(pool, window if hop else 0), overlaps)
    side = pool.runs(pool.side)

    grid = Grid(replace(measured, starts=np.union1d(pool.stretch.merged().low, side.low)), window, hop)
    cut = grid.cut()
    cut = cut[side[cut.start] != UNUSED]
    cutting.check_windows(side[cut.start], spec, needs_test=drawn or bool(options.test))
    examples, unlabelled = labelled.examples(data, measured, cut, hop is None, kind, target, group)
    part = side[examples.windows.start]
    cutting.check_windows(part, spec, needs_test=drawn or bool(options.test))
    training = cutting.with_runs(
        examples[part >= TRAIN], part[part >= TRAIN], pool.runs(pool.stratum), whole=hop is None
    )
    task, task_notes = kind.learn(training.facts["truth"].alias(target.name))
    test = examples[part == TEST] if (part == TEST).any() else None
    split = sides.describe(data, measured, Sides(side, test_by, valid_by, drawn), group)
    notes = [*data.notes, *notes, *group_notes, *input_notes, *measured.notes, *unlabelled, *task_notes]
    notes += Grid(measured, window, hop).left_out() + grid.thinned()
    if test_data is not None:
        test, test_notes = labelled.for_scoring(test_data, spec, task, group)
        split["test"] = _test_names(test_data, test)
        notes += [f"Test data: {note}" for note in test_notes if note not in notes]
    known = training.facts["group"].unique().sort().cast(pl.String).to_list() if group else []
    trained_on = TrainedOn(group=group, groups=known, fingerprints=fingerprints.take(training.windows, hop is None))
    notes += _giveaways(training, inputs, kind) + cutting.how_cut(training, spec, options)
    return Prepared(task_name, task, spec, training, test, trained_on, valid_by == "time", drawn, split, notes)


def _pool(data: Data, measured: Signals, strata: Runs, group: str | None, side: Runs) -> tuple[Pool, Ints]:
    """What the split works on, and the pairs of cases that overlap."""
    groups = measured.per_sample(Runs.of(data.table[group])) if group else None
    stretches = Runs.numbered(np.union1d(measured.starts, groups.low if groups else [0]), len(measured.values))
    overlaps = fingerprints.overlaps(measured.values, stretches) if data.layout == "cases" else np.zeros((2, 0), int)
    units = splits.chains(overlaps, stretches) if overlaps.size else measured.per_sample(data.recording)
    strata, side = measured.per_sample(strata), measured.per_sample(side)
    return Pool.of(stretches, strata, units, groups, side, are_cases=data.layout != "series"), overlaps


def _target(data: Data, options: FitOptions) -> tuple[str, pl.Series, list[str]]:
    name, notes = data.reading.target, []
    if name is None:
        likely = [c for c in data.table.columns if columns.LABEL.fullmatch(c) or data.roles.get(c) == "a label"]
        if len(likely) != 1:
            raise SensillaError(f"say what to learn with --target. The columns are: {listing(data.table.columns, 20)}.")
        name, notes = likely[0], [f"Taking {likely[0]} as the target."] if data.layout == "series" else []
    column = data.table[columns.find(name, data.table.columns, "--target")]
    if column.null_count() == len(column):
        raise SensillaError(f"the target {column.name} has no values.")
    task_name = options.task or tasks.infer(column)
    column, tidied = TASKS[task_name].value.tidy(column)
    # For its refusal of a hopeless target, such as one class, before a split fails on it less clearly.
    TASKS[task_name].value.learn(column.rle().struct.field("value").drop_nulls().alias(column.name))
    return task_name, column, notes + tidied


def _test_names(data: Data, test: Examples) -> list[Any]:
    if "group" in test.facts.columns:
        return test.facts["group"].unique().sort().to_list()
    return (
        test.facts["recording"].unique(maintain_order=True).to_list()
        if data.layout == "series"
        else list(data.short_files.values())
    )


def _giveaways(training: Examples, inputs: list[str], kind: type[Task]) -> list[str]:
    """Points out a channel of which one reading nearly tells the target, by its nearest neighbour in another fold."""
    strata, fold = kind.strata(training.facts["truth"]).spread(), training.facts["fold"].to_numpy()
    cut, held = training.windows, fold == fold.max()
    if held.sum() < 10 or np.bincount(strata[held]).max() > 0.9 * held.sum():
        return []
    readings = cut.values[(cut.start + cut.end) // 2]
    found = []
    for name, channel in zip(inputs, readings.T, strict=True):
        order = np.argsort(channel[~held])
        known = channel[~held][order]
        nearest = np.searchsorted((known[1:] + known[:-1]) / 2, channel[held])
        if (strata[~held][order][nearest] == strata[held]).mean() >= 0.97:
            found.append(name)
    advice = "If it is only known along with the answer, --ignore it."
    return [f"One reading of {listing(found)} alone nearly predicts the target. {advice}"] if found else []
