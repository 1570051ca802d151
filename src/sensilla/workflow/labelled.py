"""Labelled examples from data, for `fit` and `evaluate` alike."""

import polars as pl

from sensilla.data import columns
from sensilla.data.examples import SIGNAL, Examples, locate
from sensilla.data.recordings import Data
from sensilla.data.signals import Signals
from sensilla.data.windows import Windows, WindowSpec
from sensilla.errors import SensillaError, count
from sensilla.runtime.predictor import cut_data
from sensilla.tasks import Task
from sensilla.workflow.sides import group_values


def examples(
    data: Data, signals: Signals, windows: Windows, whole: bool, task: type[Task], target: pl.Series, group: str | None
) -> tuple[Examples, list[str]]:
    """The windows that have a target, with their group and recording."""
    rows = signals.rows(windows.start)
    truth = task.per_window(target, rows, signals.rows((windows.high if whole else windows.end) - 1) + 1)
    facts = pl.DataFrame({"truth": truth, "recording": data.recording_names.gather(data.recording[rows])})
    if group:
        facts = facts.with_columns(group=group_values(data, group, rows))
    everything = Examples(locate(data, signals, windows, whole), {SIGNAL: windows}, facts)
    if truth.null_count() == len(truth):
        raise SensillaError(f"no window has a value of {target.name} for most of its length. Try a shorter --window.")
    notes = [f"Left out {count(truth.null_count(), 'window')} with no {target.name}."] if truth.has_nulls() else []
    return everything[truth.is_not_null().to_numpy()], notes


def for_scoring(data: Data, spec: WindowSpec, task: Task, group: str | None) -> tuple[Examples, list[str]]:
    """Every labelled window of data that a model is to be scored on."""
    name = data.reading.target or task.target
    if columns.match(name, data.table.columns) is None and not data.reading.given("target"):
        raise SensillaError(
            f"scoring needs the true {name}, but {data.table['file'][0]} has no such column. "
            "Add it with --labels or a pattern, or name another with --target."
        )
    target, tidied = task.tidy(data.table[columns.find(name, data.table.columns, "--target")])
    grid, notes = cut_data(data, spec)
    group = group and columns.match(group, data.table.columns)
    found, unlabelled = examples(data, grid.signals, grid.cut(), spec.hop is None, type(task), target, group)
    return found, [*data.notes, *tidied, *notes, *grid.thinned(), *unlabelled]
