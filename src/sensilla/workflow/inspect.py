"""What was read, as `inspect` shows it."""

from datetime import datetime
from typing import Any

import polars as pl

from sensilla.data import channels, clock, columns, health, signals, store
from sensilla.data.recordings import Data
from sensilla.data.runs import Runs
from sensilla.options import names
from sensilla.tasks import target_columns
from sensilla.workflow.sides import group_columns

MOST_LABELS = 100


def describe(data: Data) -> dict[str, Any]:
    targets = [column.name for column in target_columns(data)]
    group = next(iter(group_columns(data, targets)), None)
    try:
        inputs, notes = channels.choose(data, targets, group, with_text=data.layout == "table")
    except channels.NoChannelsError as error:
        inputs, notes = [], [f"Nothing was measured: {error}"]
    shown = [
        column.name
        for column in data.table
        if (column.name in inputs and column.dtype != pl.String) or _is_measured(data, column, targets)
    ]
    measured = data.table.select(shown)
    faults, findings = health.check(data, shown)
    return {
        "layout": data.layout,
        "files": len(data.short_files),
        "samples": data.table.height,
        "time": data.time,
        "rate": signals.usual_rate(data),
        "group": group,
        "channels": [
            {
                "name": column.name,
                "unit": data.units.get(column.name),
                "input": column.name in inputs,
                "faults": faults[column.name],
                "lowest": _number(column.min()),
                "mean": _mean(column),
                "highest": _number(column.max()),
                "missing": column.null_count(),
            }
            for column in measured
        ],
        "labels": _labels(data, targets, shown),
        "recordings": _recordings(data, measured),
        "notes": data.notes + notes + findings,
    }


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _mean(column: pl.Series) -> float | None:
    """Rounded, since the order of summing varies."""
    return None if (mean := _number(column.mean())) is None else float(f"{mean:.9g}")


def _is_measured(data: Data, column: pl.Series, targets: list[str]) -> bool:
    """Numbers that are not time, labels or a count of records, whether or not they are fit to be inputs."""
    names_things = any(columns.names_things(column, kind) for kind in (columns.GROUP, columns.SERIES, columns.LABEL))
    if data.reading.channels or column.name in (*data.roles, *targets) or names_things or not column.dtype.is_numeric():
        return False
    ignored = any(columns.expand(name, [column.name]) for name in names(data.reading.ignore))
    counts_records = len(column) > 2 and ((column.head(10_000).diff() == 1).sum() > 0.9 * min(len(column) - 1, 10_000))
    return not (ignored or counts_records or column.null_count() == len(column) or clock.is_time(column))


def _recordings(data: Data, measured: pl.DataFrame) -> list[dict[str, Any]]:
    """A file of cases is one entry, whose rows are its cases."""
    are_series = data.layout == "series"
    units = data.recording if are_series else Runs.of(data.table["file"])
    low, high = units.low, units.high
    firsts = [
        [_number(own[a:b].first(ignore_nulls=True)) for own in measured]
        for a, b in zip(low.tolist(), high.tolist(), strict=True)
    ]
    heads = data.table.select("file", *data.keys)[low].to_dicts()
    starts = data.table[data.time].gather(low).to_list() if data.time else [None] * len(low)
    unit, entries = clock.unit_in_seconds(data.time or "", data.units), []
    for head, start, first, begin, end in zip(heads, starts, firsts, low, high, strict=True):
        index = int(data.recording[begin])
        recording = data.recordings[index]
        entries.append(
            head
            | {
                "name": data.recording_names[index] if are_series else data.short_files[head["file"]],
                "rows": (None if data.reading.where else recording.stored_rows)
                or int(end - begin if are_series else data.recording[end - 1] - index + 1),
                "start": start.isoformat() if isinstance(start, datetime) else start and start * unit,
                "rate": recording.rate,
                "gaps": [{"row": gap.row, "seconds": gap.seconds} for gap in recording.gaps],
                "channels": [
                    {"name": name, "unit": data.units.get(name), "first": value}
                    for name, value in zip(measured.columns, first, strict=True)
                ],
            }
        )
    return entries


def _labels(data: Data, targets: list[str], inputs: list[str]) -> dict[str, list[dict[str, Any]]]:
    """The balance of the target, or without one, of each column that could be it."""
    others = [name for name in data.table.columns if name not in (*inputs, "file", "row", data.time)]
    likely = [name for name in others if data.roles.get(name) != "series" and not columns.GROUP.fullmatch(name)]
    balance = {}
    for name in targets or likely:
        column = data.table[name]
        if (
            not column.dtype.is_nested()
            and 0 < len(store.distinct(column, MOST_LABELS + 1).drop_nulls()) <= MOST_LABELS
        ):
            runs = columns.in_one_spelling(column)[0].rle().struct.unnest()
            counts = runs.group_by("value").agg(rows=pl.col("len").cast(pl.Int64).sum())
            balance[name] = counts.sort("rows", "value", descending=[True, False]).to_dicts()
    return balance
