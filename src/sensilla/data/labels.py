"""Joining a labels table onto the data: by shared columns, by intervals, or row for row."""

from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import clock, columns, dates
from sensilla.data.recordings import Floats, Ints, Reading, codes, gathered
from sensilla.errors import SensillaError, count, listing


def join(
    table: pl.DataFrame, labels: pl.DataFrame, time: str | None, rate: float | None, reading: Reading
) -> tuple[pl.DataFrame, list[str]]:
    """The label columns, a row for each row of the table, and notes on what matched nothing."""
    spelling = {name: columns.match(name, ["start", "end", *table.columns]) or name for name in labels.columns}
    labels = labels.rename(spelling)
    bounds = ["start", "end"] if {"start", "end"} <= set(labels.columns) else []
    keys = [name for name in labels.columns if name in table.columns and name not in bounds]
    added = labels.drop(*keys, *bounds)
    if not added.width:
        if not bounds:
            raise SensillaError(f"every column ({listing(keys)}) is in the data already, so there is no label to add.")
        added = pl.DataFrame({"label": np.ones(labels.height, np.int64)})
    notes: list[str] = []
    if not keys and not bounds:
        chosen = _row_for_row(table, labels)
    else:
        row_keys, label_keys = _shared_keys(table, labels, keys, reading.date_order)
        if bounds:
            position, start, end = _positions(table, labels, time, rate, reading, notes)
            chosen = _paint(row_keys, position, label_keys, start, end, codes(added.hash_rows()), notes)
        else:
            chosen = _look_up(row_keys, label_keys, labels.select(keys), added)
    notes += _unmatched(table, labels, chosen, keys + bounds)
    return gathered(added, chosen), notes


def _row_for_row(table: pl.DataFrame, labels: pl.DataFrame) -> Ints:
    rows = table.select(pl.struct("file", "row").rle_id()).to_series().to_numpy().astype(np.int64)
    if rows[-1] + 1 != labels.height:
        raise SensillaError(
            f"its columns ({listing(labels.columns)}) share none with the data, and it has no start and end. "
            "Name them with --label-columns."
        )
    return rows


def _shared_keys(table: pl.DataFrame, labels: pl.DataFrame, keys: list[str], order: str | None) -> tuple[Ints, Ints]:
    """One number for each combination of the shared columns, for rows and for labels."""
    combined = np.zeros(table.height + labels.height, np.int64)
    for key in keys:
        ours, theirs = table[key], labels[key]
        if key == "file":
            ours, theirs = _by_ending(ours, theirs.cast(pl.String))
        elif ours.dtype == pl.Datetime:
            theirs = dates.in_zone_of(ours, theirs, order)
        elif (ours := columns.as_names(ours)).dtype != (theirs := columns.as_names(theirs)).dtype:
            common = pl.Float64 if ours.dtype.is_numeric() and theirs.dtype.is_numeric() else pl.String
            ours, theirs = ours.cast(common), theirs.cast(common)
        numbers = codes(pl.concat([ours, theirs])) + 1
        combined = codes(pl.Series(combined * (int(numbers.max()) + 1) + numbers)).astype(np.int64)
    return combined[: table.height], combined[table.height :]


def _by_ending(files: pl.Series, endings: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Renames each file, and each label, to the longest ending of the path that they share."""
    known = {ending: _tails(ending) for ending in endings.drop_nulls().unique()}
    exact = {tails[0] for tails in known.values()}
    matched = {}
    for file in files.unique():
        tails = _tails(str(PurePath(file).as_posix()))
        spellings = (tail.rsplit(".", dots)[0] for tail in tails for dots in (0, 1, 2))
        matched[file] = next((spelling for spelling in spellings if spelling in exact), tails[0])
    ours = set(matched.values())
    theirs = {ending: next((tail for tail in tails if tail in ours), tails[0]) for ending, tails in known.items()}
    return files.replace(matched), endings.replace(theirs)


def _tails(path: str) -> list[str]:
    parts = [part for part in path.replace("\\", "/").casefold().split("/") if part not in ("", ".")] or [""]
    return ["/".join(parts[index:]) for index in range(len(parts))]


def _look_up(row_keys: Ints, label_keys: Ints, keys: pl.DataFrame, added: pl.DataFrame) -> Ints:
    line = np.full(max(row_keys.max(), label_keys.max()) + 1, -1)
    line[label_keys] = np.arange(len(label_keys))
    content = added.hash_rows().to_numpy()
    if len(clashes := np.flatnonzero(content[line[label_keys]] != content)):
        raise SensillaError(
            f"{keys.row(int(clashes[0]), named=True)} has two different labels. Give each a start and an end."
        )
    return line[row_keys]


def _positions(
    table: pl.DataFrame, labels: pl.DataFrame, time: str | None, rate: float | None, reading: Reading, notes: list[str]
) -> tuple[Floats, Floats, Floats]:
    """Rows and interval bounds on one axis."""
    start, end, axis = labels["start"], labels["end"], table[time or "row"]
    if start.has_nulls() or end.has_nulls():
        raise SensillaError(f"row {(start.is_null() | end.is_null()).arg_true()[0] + 1} lacks its start or its end.")
    bounds = pl.concat(
        [pl.DataFrame({"start and end": own}) for own in (start, end)], how="vertical_relaxed"
    ).to_series()
    if not bounds.dtype.is_numeric():
        if axis.dtype != pl.Datetime:
            cell = bounds.filter(columns.not_numbers(bounds.cast(pl.String))).first()
            raise SensillaError(f"start or end holds {cell!r}, but the data has no time stamps. Use row numbers.")
        bounds = dates.in_zone_of(axis, bounds, reading.date_order)
    elif axis.dtype == pl.Datetime and not reading.label_unit and (stamps := _as_stamps(bounds, axis)) is not None:
        bounds = stamps
    else:
        own_time = axis if time and axis.dtype.is_numeric() else None
        seconds = (table["row"] - 1) / rate if rate else None
        if axis.dtype == pl.Datetime:
            first = pl.when(pl.col("row") == 1).then(axis).forward_fill()
            seconds = table.select((axis - first).dt.total_microseconds() / 1e6).to_series()
        unit = reading.label_unit or _unit_of(bounds, table["row"], own_time, seconds)
        if (chosen := table["row"] if unit == "rows" else seconds if own_time is None else own_time) is None:
            raise SensillaError("start and end are not row numbers. To read them as seconds, give --rate.")
        axis = chosen
        if unit != "rows" or time:
            meaning = "row numbers" if unit == "rows" else "seconds from the start" if own_time is None else time
            notes.append(f"The labels' start and end are read as {meaning}. See --label-unit.")
    position, limits = (values.to_physical().cast(pl.Float64).to_numpy() for values in (axis, bounds))
    low, high = np.split(limits, 2)
    if (low > high).any():
        raise SensillaError(f"the interval in row {np.argmax(low > high) + 1} ends before it starts.")
    return position, low, high


def _as_stamps(bounds: pl.Series, axis: pl.Series) -> pl.Series | None:
    """Epoch numbers, or a spreadsheet's days, if that puts them near the data."""
    stamps = clock.from_number(bounds.alias("date"))
    if stamps.dtype != pl.Datetime:
        return None
    stamps = dates.in_zone_of(axis, stamps if axis.dtype.time_zone else stamps.dt.replace_time_zone(None), None)  # type: ignore[attr-defined]
    return stamps if stamps.is_between(axis.min(), axis.max()).any() or (bounds > 6e8).all() else None


def _unit_of(bounds: pl.Series, rows: pl.Series, own_time: pl.Series | None, seconds: pl.Series | None) -> str:
    """Whole numbers are values of a numeric time column if they fit it, and otherwise row numbers."""
    if not columns.is_whole(bounds):
        return "time"
    values = bounds.to_numpy()

    def fits(axis: pl.Series) -> bool:
        low, high = axis.to_numpy().min(), axis.to_numpy().max()
        return bool(((low - 0.1 * (high - low) <= values) & (values <= high + 0.1 * (high - low))).mean() > 0.9)

    if own_time is not None:
        return "rows" if fits(rows) and not fits(own_time) else "time"
    unlike_rows = (
        bounds.dtype.is_float()
        or values.min() == 0
        or np.isin(values[: len(values) // 2], values[len(values) // 2 :]).any()
    )
    if unlike_rows and seconds is not None and fits(seconds) and 2 * values.max() < rows.to_numpy().max():
        raise SensillaError("start and end may be row numbers or seconds. Give --label-unit rows or --label-unit time.")
    return "rows"


def _paint(
    row_keys: Ints, position: Floats, label_keys: Ints, start: Floats, end: Floats, content: Ints, notes: list[str]
) -> Ints:
    order = np.lexsort((position, row_keys))
    sorted_keys, sorted_position = row_keys[order], position[order]
    painted = np.full(len(order), -1)
    overlaps = 0
    for line in np.argsort(start, kind="stable"):
        low, high = np.searchsorted(sorted_keys, [label_keys[line], label_keys[line] + 1])
        inside = sorted_position[low:high]
        rows = painted[low + np.searchsorted(inside, start[line]) : low + np.searchsorted(inside, end[line], "right")]
        overlaps += int(np.count_nonzero(content[rows[rows >= 0]] != content[line]) > 1)
        rows[:] = line
    if overlaps:
        notes.append(f"Overlap in {count(overlaps, 'labelled interval')}: the one that starts later holds.")
    chosen = np.empty_like(painted)
    chosen[order] = painted
    return chosen


def _unmatched(table: pl.DataFrame, labels: pl.DataFrame, chosen: Ints, keys: list[str]) -> list[str]:
    labelled = chosen >= 0
    if not labelled.any():
        raise SensillaError(f"no label matches the data. The first is for {labels.select(keys).row(0, named=True)}.")
    notes = []
    if unused := int((np.bincount(chosen[labelled], minlength=labels.height) == 0).sum()):
        notes.append(f"{unused:,} of {labels.height:,} labels matched no data, or repeat another.")
    if bare := set(table["file"].unique()) - set(table["file"].filter(labelled).unique()):
        notes.append(f"No label matched {count(len(bare), 'file')}: {listing(sorted(PurePath(f).name for f in bare))}.")
    return notes
