"""What is to be learned, from which columns: the task, and the inputs that it takes."""

from dataclasses import replace

import numpy as np
import polars as pl

from sensilla import tasks
from sensilla.data import channels, columns, signals
from sensilla.data.examples import Target
from sensilla.data.recordings import Data
from sensilla.data.runs import Runs, codes
from sensilla.data.spec import WindowSpec
from sensilla.data.splits import TEST
from sensilla.errors import SensillaError, listing
from sensilla.formats.read import read
from sensilla.options import FitOptions, ReadOptions, names
from sensilla.tasks import TASKS, Task
from sensilla.tasks.classify import holds_classes

MOST_CATEGORIES, LAGS, SAMPLED_ROWS = 64, 24, 20_000


def settle(data: Data, options: FitOptions) -> tuple[Data, FitOptions]:
    """The data with its target and layout, and the options with their task, where the user left those out."""
    likely = [name for name in data.table.columns if columns.LABEL.fullmatch(name) or data.roles.get(name) == "a label"]
    learns_from_signal = TASKS[options.task].value.splits_in_time if options.task else options.horizon or options.gap
    if (
        data.reading.target is None
        and len(likely) == 1
        and not (learns_from_signal or options.task == "rul" or options.cap)
    ):
        notes = [f"Taking {likely[0]} as the target."] if data.layout == "series" else []
        data = replace(data, reading=data.reading.model_copy(update={"target": likely[0]}), notes=data.notes + notes)
    part = TASKS[options.task or tasks.infer(data, options)]
    check_options(part.name, options)
    if options.machine:
        raise SensillaError("--machine is for predict and evaluate. For fit, name the column of machines with --per.")
    if part.value.needs_target and "table" in part.supports and not options.window and _has_no_order(data):
        data = read(data, ReadOptions(layout="table", target=data.reading.target, group=data.reading.group))
        data.notes.append(
            "Each row is taken as an example of its own, since rows are unlike their neighbours. See --layout."
        )
    if data.layout not in part.supports:
        raise SensillaError(f"--task {part.name} takes {' or '.join(part.supports)}, not {data.layout}. See --layout.")
    return data, options.model_copy(update={"task": part.name})


def check_options(task: str, options: FitOptions) -> None:
    """An option of another task would otherwise do nothing, and say nothing."""
    for name in options.model_dump(exclude_defaults=True):
        if (owners := [part.name for part in TASKS if name in part.value.options]) and task not in owners:
            raise SensillaError(f"--{name.replace('_', '-')} is for --task {' or '.join(owners)}, not {task}.")


def _has_no_order(data: Data) -> bool:
    """Whether the target is no more like that of a nearby row than chance has it, in data with no sign of time."""
    is_timed = (
        data.time
        or data.keys
        or any(own.rate for own in data.recordings[:1])
        or "layout" in data.source[1].reading_keywords()
    )
    if is_timed or data.layout != "series" or len(found := tasks.target_columns(data)) != 1:
        return False
    target = found[0].head(SAMPLED_ROWS).drop_nulls()
    if len(target) < max(4 * LAGS, 0.5 * min(SAMPLED_ROWS, data.table.height)):
        return False
    values = codes(target).astype(float)
    values = (values == np.bincount(values.astype(int)).argmax()) * 1.0 if holds_classes(target) else values
    values -= values.mean()
    likeness = max(abs(values[lag:] @ values[:-lag]) for lag in range(1, LAGS))
    return bool(likeness < 4 / np.sqrt(len(values)) * (values @ values))


def choose_inputs(
    data: Data, kind: type[Task], target: Target, group: str | None, sides: Runs, options: FitOptions
) -> tuple[WindowSpec, list[str]]:
    """Everything of the spec but its windows."""
    named = [own.name for own in tasks.target_columns(data) if own.name not in target.columns]
    named += [columns.find(name, data.table.columns, "--known") for name in names(options.known)]
    chosen, notes = channels.choose(data, target.columns, group, data.layout == "table", named)
    words = [name for name in chosen if channels.is_text(data, name)]
    indicators = {f"{name}={value}": (name, value) for name in words for value in _categories(data.table[name], sides)}
    inputs = [name for name in chosen if name not in words] + list(indicators)
    if len(inputs) > channels.MAX_CHANNELS:
        raise SensillaError(
            f"with the values of {listing(words)}, there are over {channels.MAX_CHANNELS:,} inputs. See --ignore."
        )
    spec = WindowSpec(
        channels=inputs, units=[], rate=signals.usual_rate(data), indicators=indicators, active=options.active
    )
    spec = spec.model_copy(update=kind.inputs(data, target, spec, options))
    if not spec.channels:
        raise SensillaError("no column is left to learn from. Name the inputs with --channels.")
    return spec.model_copy(update={"units": [data.units.get(name) for name in spec.channels]}), notes


def _categories(column: pl.Series, sides: Runs) -> list[str]:
    """The commonest values outside a fixed test side. Any other is all zeros."""
    rows = np.unique(np.linspace(0, len(column) - 1, min(len(column), 10 * SAMPLED_ROWS)).astype(int))
    uses = columns.class_keys(column.gather(rows[sides[rows] != TEST])).drop_nulls().alias("value").value_counts()
    return sorted(uses.sort("count", "value", descending=[True, False])["value"].head(MOST_CATEGORIES))
