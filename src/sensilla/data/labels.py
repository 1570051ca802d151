"""Joining a labels table onto the data: by shared columns, by intervals, or row for row."""

from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import columns, dates
from sensilla.data.recordings import Floats, Ints, codes
from sensilla.errors import SensillaError, count, listing


def join(
    table: pl.DataFrame, labels: pl.DataFrame, time: str | None, rate: float | None, date_order: str | None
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
        row_keys, label_keys = _shared_keys(table, labels, keys, date_order)
        if bounds:
            position, start, end = _positions(table, labels, time, rate, date_order)
            chosen = _paint(row_keys, position, label_keys, start, end, codes(added.hash_rows()), notes)
        else:
            chosen = _look_up(row_keys, label_keys, labels.select(keys), added)
    notes += _unmatched(table, labels, chosen, keys + bounds)
    return added.select(pl.all().gather(pl.Series(chosen).replace(-1, None))), notes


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
    table: pl.DataFrame, labels: pl.DataFrame, time: str | None, rate: float | None, order: str | None
) -> tuple[Floats, Floats, Floats]:
    """Rows and interval bounds on one axis: the data's time column where they fit it, else row numbers."""
    start, end, axis = labels["start"], labels["end"], table[time or "row"]
    if start.has_nulls() or end.has_nulls():
        raise SensillaError(f"row {(start.is_null() | end.is_null()).arg_true()[0] + 1} lacks its start or its end.")
    if not (start.dtype.is_numeric() and end.dtype.is_numeric()):
        if axis.dtype != pl.Datetime:
            wrong = start if not start.dtype.is_numeric() else end
            cell = wrong.filter(columns.not_numbers(wrong.cast(pl.String))).first()
            raise SensillaError(f"{wrong.name} holds {cell!r}, but the data has no time stamps. Use row numbers.")
        bounds = dates.in_zone_of(axis, pl.concat([start, end]).alias("start and end"), order)
        start, end = bounds[: len(start)], bounds[len(start) :]
    elif axis.dtype == pl.Datetime and (start > 6e8).all():
        per_second = 1000 ** round(np.log10(start[0] / 1.7e9) / 3)
        start, end = ((bound * (1e6 / per_second)).round() for bound in (start, end))
    elif axis.dtype == pl.Datetime or time is None:
        axis = table["row"]
        if not (columns.is_whole(start) and columns.is_whole(end)):
            if rate is None:
                raise SensillaError("start and end are not row numbers. To read them as seconds, give --rate.")
            axis = (axis - 1) / rate
    position, low, high = (values.to_physical().cast(pl.Float64).to_numpy() for values in (axis, start, end))
    if (low > high).any():
        raise SensillaError(f"the interval in row {np.argmax(low > high) + 1} ends before it starts.")
    return position, low, high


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
