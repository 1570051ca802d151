"""From data to examples: choose the inputs, split, and only then cut windows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sensilla.data import columns, fingerprints, ranges, splits
from sensilla.data.examples import Examples, Target
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Runs
from sensilla.data.signals import Signals
from sensilla.data.spec import WindowSpec
from sensilla.data.splits import TEST, TRAIN, Pool
from sensilla.errors import SensillaError
from sensilla.options import FitOptions
from sensilla.runtime.modelfile import ModelFile, TrainedOn
from sensilla.tasks import TASKS, Survey, Task
from sensilla.workflow import cutting, labelled, problem, sides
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
    unlabelled: Examples | None = None  # these have the same further facts as `training`
    old: Examples | None = None
    others: tuple[tuple[str, Task, Examples], ...] = ()  # each with the name of its task
    start: ModelFile | None = None

    def alone(self) -> "Prepared":
        return replace(self, unlabelled=None, old=None, others=(), start=None)


@dataclass(frozen=True)
class Given:
    """What a model that exists has settled, and each row's side."""

    task: Task
    spec: WindowSpec
    sides: Runs


def prepare(
    data: Data,
    options: FitOptions,
    test_data: Data | None = None,
    cross_fit: bool = True,
    hold_out: bool = True,
    given: Given | None = None,
    turn: tuple[int, int] | None = None,
    like: WindowSpec | None = None,
) -> Prepared:
    """Without `hold_out`, nothing is kept for testing. `turn` makes one of so many folds the test side.

    `like` gives the rate, and the units of the channels that it has.
    """
    rng = np.random.default_rng(options.seed)
    data, options = (data, options) if given else problem.settle(data, options)
    kind = TASKS[str(options.task)].value
    # A file of remaining lives can only be for one set of series.
    is_for_test = test_data is not None and not columns.match(options.remaining or "", data.table.columns)
    target = kind.read_target(data, options.model_copy(update={"remaining": None}) if is_for_test else options)
    fixed = given.sides if given else sides.conditions(data, options)
    data, strata, group, group_notes = _units(data, test_data, kind, target, fixed, options)
    spec, input_notes = (given.spec, []) if given else problem.choose_inputs(data, kind, target, group, fixed, options)
    spec = spec.like(like) if like else spec
    grid = Grid.of(data, spec)
    pool, overlaps = _pool(data, grid.signals, strata, group, fixed)
    notes = [*data.notes, *target.notes, *group_notes, *input_notes, *grid.signals.notes]
    if overlaps.size:
        notes.append(f"{len(np.unique(overlaps)):,} cases overlap or repeat others. The split keeps those together.")

    drawn, fewest = bool(turn) or (hold_out and test_data is None and not options.test), 1 + (group in target.columns)
    if turn:
        pool, test_by = sides.take_turn(pool, *turn, group, rng, kind.looks_back)
    elif drawn:
        pool, test_by = sides.draw_test(pool, group, rng, fewest)
    else:
        test_by = sides.unit_kept_whole(pool, pool.side == TEST, pool.side >= TRAIN)
    if test_data is not None and not turn and group and not columns.match(group, test_data.table.columns):
        test_by = "recording"
        notes.append(f"The test data has no column {group}, so whether each {group} is new was not checked.")
    if not given:
        spec = WindowSpec.model_validate(spec.model_dump() | kind.frame(Survey(grid, data, pool, target, options)))
    gap = spec.window if spec.hop and not kind.looks_back else 0
    pool, valid_by = sides.draw_folds(
        pool, cross_fit and fewest == 1, rng, fewest, None if given else options.folds, gap
    )
    if spec.hop is None and valid_by == "time" and not pool.are_cases:
        raise SensillaError("there are too few cases to split: most classes need three or more.")
    pool = splits.leave_gaps(pool, gap)
    pool, grid = splits.without_overlaps(pool, overlaps), replace(grid, spec=spec)

    training, test, cut_notes = cutting.both_sides(grid, pool, kind, target, group, drawn or bool(options.test))
    task, task_notes = (given.task, []) if given else kind.learn(training, options)
    split = sides.describe(
        data, grid.signals, Sides(pool.runs(pool.side), test_by, valid_by, drawn, kind.looks_back), group
    )
    notes += cut_notes + task_notes + grid.left_out()
    if test_data is not None and not turn:
        test, test_notes = labelled.for_scoring(test_data, spec, task, group, options)
        split["test"] = _test_names(test_data, test)
        notes += [f"Test data: {note}" for note in test_notes if note not in notes]
    notes += [] if given else cutting.giveaways(training, kind) + cutting.how_cut(training, spec, options)
    usual = None if given else ranges.of(labelled.learned_part(training, kind), spec)
    trained_on = labelled.trained_on(training, kind, group).model_copy(update={"ranges": usual})
    return Prepared(str(options.task), task, spec, training, test, trained_on, valid_by == "time", drawn, split, notes)


def _units(
    data: Data, test_data: Data | None, kind: type[Task], target: Target, fixed: Runs, options: FitOptions
) -> tuple[Data, Runs, str | None, list[str]]:
    """What the split spreads over its sides, and the group that it keeps whole."""
    strata = kind.strata(data, target, options)
    if not data.reading.group:
        if kind.splits_on_target and target.values is not None:
            return replace(data, table=data.table.with_columns(target.values)), strata, target.values.name, []
        if kind.splits_in_time or data.reading.per:  # a stratum that one unit holds alone is split in time
            return data, data.recording if kind.splits_in_time else strata, None, []
    return data, strata, *sides.choose_group(data, test_data, target.columns, strata, fixed)


def _pool(data: Data, measured: Signals, strata: Runs, group: str | None, side: Runs) -> tuple[Pool, Ints]:
    """What the split works on, and the pairs of cases that overlap."""
    groups = measured.per_sample(Runs.of(data.table[group])) if group else None
    stretches = Runs.numbered(np.union1d(measured.starts, groups.low if groups else [0]), len(measured.values))
    overlaps = fingerprints.overlaps(measured.values, stretches) if data.layout == "cases" else np.zeros((2, 0), int)
    units = splits.chains(overlaps, stretches) if overlaps.size else measured.per_sample(data.recording)
    strata, side = measured.per_sample(strata), measured.per_sample(side)
    return Pool.of(stretches, strata, units, groups, side, are_cases=data.layout != "series"), overlaps


def _test_names(data: Data, test: Examples) -> list[Any]:
    if "group" in test.facts.columns:
        return test.facts["group"].unique().sort().to_list()
    if data.layout == "series":
        return test.facts["recording"].unique(maintain_order=True).to_list()
    return list(data.short_files.values())
