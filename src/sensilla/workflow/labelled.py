"""Examples with their targets, for `fit` and `evaluate` alike."""

from dataclasses import replace

import polars as pl

from sensilla.data import columns, fingerprints
from sensilla.data.examples import SIGNAL, Examples, Target, answered_rows, locate
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, count
from sensilla.options import FitOptions, PredictOptions
from sensilla.runtime.modelfile import TrainedOn
from sensilla.tasks import Task
from sensilla.workflow.sides import group_values


def examples(grid: Grid, kind: type[Task], target: Target, group: str | None) -> Examples:
    data, windows = grid.data, grid.cut()
    assert data
    first, last = answered_rows(grid, windows)
    facts = pl.DataFrame({"recording": data.recording_names.gather(data.recording[first])})
    if target.values is not None:
        facts = facts.with_columns(truth=kind.per_window(target.values, first, last + 1))
    if group:
        facts = facts.with_columns(group=group_values(data, group, first))
    return Examples(locate(data, first, last), {SIGNAL: windows}, facts, grid, target)


def with_targets(sets: list[Examples], kind: type[Task]) -> tuple[list[Examples], list[str]]:
    """Without the examples whose target is missing."""
    if (target := sets[0].target.values) is None or kind.only_scores:
        return sets, []
    lacking = sum(own.truth.null_count() for own in sets)
    if lacking == sum(map(len, sets)):
        raise SensillaError(f"no window has a value of {target.name} for most of its length. Try a shorter --window.")
    notes = [f"Left out {count(lacking, 'window')} with no {target.name}."] if lacking else []
    return [own[own.truth.is_not_null().to_numpy()] for own in sets], notes


def for_scoring(
    data: Data, spec: WindowSpec, task: Task, group: str | None, options: PredictOptions
) -> tuple[Examples, list[str]]:
    """Every labelled window of data that a model is to be scored on."""
    target = task.read_target(data, FitOptions(remaining=options.remaining, **task.remembered()))
    grid = task.sampled(Grid.of(data, spec), target, is_training=False)
    grid.check()
    everything = examples(grid, type(task), target, group and columns.match(group, data.table.columns))
    (found,), unlabelled = with_targets([everything], type(task))
    return found, [*data.notes, *target.notes, *grid.signals.notes, *grid.left_out(), *grid.thinned(), *unlabelled]


def learned_part(own: Examples, kind: type[Task]) -> Windows:
    """The samples that must not be on two sides."""
    spec = own.grid.spec
    return replace(own.answered, length=max(spec.span, spec.hop or 1)) if kind.looks_back else own.windows


def trained_on(own: Examples, kind: type[Task], group: str | None) -> TrainedOn:
    """That by which these examples are known again."""
    groups = own.facts["group"].drop_nulls().unique().sort() if "group" in own.facts.columns else pl.Series()
    prints = fingerprints.take(learned_part(own, kind), own.grid.spec.hop is None)
    return TrainedOn(group=group, groups=groups.cast(pl.String).to_list(), fingerprints=prints)
