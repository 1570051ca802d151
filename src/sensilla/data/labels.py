"""Joining a labels table onto the data: by shared columns, by intervals, or row for row."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import columns, dates, intervals, store
from sensilla.data.intervals import Intervals
from sensilla.data.recordings import Data, gathered
from sensilla.data.runs import Ints, Runs, codes
from sensilla.errors import SensillaError, count, listing

Lines = Callable[[slice], Ints]  # for a block of rows, the line of the labels that each takes, or -1


def join(data: Data, labels: pl.DataFrame, rate: float | None) -> tuple[pl.DataFrame, list[str]]:
    """The label columns, a row for each row of the table, and notes on what matched nothing."""
    table, notes = data.table, list[str]()
    labels = labels.rename({name: columns.match(name, table.columns) or name for name in labels.columns})
    labels = intervals.with_whole_stamps(labels, data)
    bounds = intervals.bound_columns(labels, data)
    # Intervals of a target that the data has too add to its labels, and go before them.
    target = columns.match(data.reading.target or "", labels.columns) if len(bounds) > 1 else None
    keys = [name for name in labels.columns if name in table.columns and name not in (*bounds.values(), target)]
    added = labels.drop(*keys, *bounds.values())
    if not added.width:
        if len(bounds) < 2:
            raise SensillaError(f"it has only {listing(labels.columns)}, so there is no label to add.")
        added = pl.DataFrame({"label": np.ones(labels.height, np.int64)})
    overlapping: set[int] = set()
    if not keys and not bounds:
        lines = _row_for_row(data, labels)
    else:
        row_keys, label_keys = _shared_keys(data, labels.select(keys), labels.height)
        if bounds:
            spans, content = intervals.read(data, labels, bounds, rate, notes), codes(added.hash_rows())
            spans = spans if len(bounds) > 1 else _until_the_next(spans, label_keys)
            lines = partial(_painted, row_keys, label_keys, spans, content, overlapping)
        else:
            lines = _looked_up(row_keys, label_keys, labels.select(keys), added)
    chosen = store.array((table.height,), np.int32)
    for part in store.ranges(table.height):
        chosen[part] = lines(part)
    if overlapping:
        notes.append(f"Overlap in {count(len(overlapping), 'labelled interval')}: the one that starts later holds.")
    notes += _unmatched(data, labels.select(*keys, *bounds.values()), chosen, labels.height)
    return store.table(gathered(added, block.to_numpy()) for block in store.blocks(pl.Series(chosen))), notes


def _row_for_row(data: Data, labels: pl.DataFrame) -> Lines:
    are_rows = data.layout == "series"
    if labels.height != (data.table.height if are_rows else len(data.recordings)):
        raise SensillaError(
            f"its columns ({listing(labels.columns)}) share none with the data, and it has no start and end. "
            "Name them with --label-columns."
        )
    return (lambda part: np.arange(part.start, part.stop)) if are_rows else data.recording.spread


def _shared_keys(data: Data, theirs: pl.DataFrame, lines: int) -> tuple[Lines, Ints]:
    """A number for each combination of the shared columns: for blocks of rows (-1 with no label), and for labels."""
    if not theirs.width:
        return lambda part: np.zeros(part.stop - part.start, int), np.zeros(lines, int)
    ours = []
    for name in theirs.columns:
        own, other = pl.col(name), theirs[name]
        if name == "file":
            endings, other = _by_ending(list(data.short_files), other.cast(pl.String))
            own = own.replace(endings)
        elif data.table.schema[name] == pl.Datetime:
            other = dates.in_zone_of(data.table[name], other, data.reading.date_order)
        elif data.table.schema[name].is_numeric() and other.dtype.is_numeric():
            common = pl.Int64 if data.table.schema[name].is_integer() and columns.is_whole(other) else pl.Float64
            own, other = own.cast(common), other.cast(common)
        else:
            own = own.cast(pl.Int64) if columns.is_whole(data.table[name]) else own
            own, other = own.cast(pl.String), columns.as_names(other).cast(pl.String)
        ours.append(own)
        theirs = theirs.with_columns(other.alias(name))
    known = theirs.unique(maintain_order=True).with_row_index("__key")

    def numbers(keys: pl.DataFrame) -> Ints:
        found = keys.join(known, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
        return found["__key"].cast(pl.Int64).fill_null(-1).to_numpy()

    return lambda part: numbers(data.table[part].select(ours)), numbers(theirs)


def _by_ending(files: list[str], endings: pl.Series) -> tuple[dict[str, str], pl.Series]:
    """Renames each file, and each label, to the longest ending of the path that they share."""
    known = {ending: _tails(ending) for ending in endings.drop_nulls().unique()}
    exact = {tails[0] for tails in known.values()}
    matched = {}
    for file in files:
        tails = _tails(str(PurePath(file).as_posix()))
        spellings = (tail.rsplit(".", dots)[0] for tail in tails for dots in (0, 1, 2))
        matched[file] = next((spelling for spelling in spellings if spelling in exact), tails[0])
    ours = set(matched.values())
    theirs = {ending: next((tail for tail in tails if tail in ours), tails[0]) for ending, tails in known.items()}
    return matched, endings.replace(theirs)


def _tails(path: str) -> list[str]:
    parts = [part for part in path.replace("\\", "/").casefold().split("/") if part not in ("", ".")] or [""]
    return ["/".join(parts[index:]) for index in range(len(parts))]


def _looked_up(row_keys: Lines, label_keys: Ints, keys: pl.DataFrame, added: pl.DataFrame) -> Lines:
    line = np.full(label_keys.max() + 2, -1)
    line[label_keys] = np.arange(len(label_keys))
    content = added.hash_rows().to_numpy()
    if len(clashes := np.flatnonzero(content[line[label_keys]] != content)):
        raise SensillaError(
            f"{keys.row(int(clashes[0]), named=True)} has two different labels. Give each a start and an end."
        )
    return lambda part: line[row_keys(part)]


def _until_the_next(spans: Intervals, label_keys: Ints) -> Intervals:
    order, end = np.lexsort((spans.start, label_keys)), np.full(len(label_keys), np.inf)
    end[order[:-1]] = np.where(np.diff(label_keys[order]) == 0, spans.start[order[1:]], np.inf)
    return replace(spans, end=end)


def _painted(
    keys_of: Lines, label_keys: Ints, spans: Intervals, content: Ints, overlapping: set[int], part: slice
) -> Ints:
    row_keys, position = keys_of(part), spans.position(part)
    order = np.lexsort((position, row_keys))
    sorted_keys, sorted_position = row_keys[order], position[order]
    painted = np.full(len(order), -1)
    near = np.flatnonzero(
        np.isin(label_keys, row_keys) & (spans.start <= position.max()) & (spans.end >= position.min())
    )
    for line in near[np.argsort(spans.start[near], kind="stable")]:
        low, high = np.searchsorted(sorted_keys, [label_keys[line], label_keys[line] + 1])
        inside = sorted_position[low:high]
        rows = painted[low:high][
            np.searchsorted(inside, spans.start[line]) : np.searchsorted(inside, spans.end[line], "right")
        ]
        if np.count_nonzero(content[rows[rows >= 0]] != content[line]) > 1:
            overlapping.add(line)
        rows[:] = line
    chosen = np.empty_like(painted)
    chosen[order] = painted
    return chosen


def _unmatched(data: Data, keys: pl.DataFrame, chosen: Ints, lines: int) -> list[str]:
    used = store.distinct(pl.Series(chosen))
    if not (used >= 0).any():
        raise SensillaError(f"no label matches the data. The first is for {keys.row(0, named=True)}.")
    notes = []
    if unused := lines - int((used >= 0).sum()):
        notes.append(f"{unused:,} of {lines:,} labels matched no data, or repeat another.")
    labelled = Runs.where(pl.Series(chosen) >= 0).total(data.recording.low, data.recording.high) > 0
    files = data.table["file"].gather(data.recording.low)
    if bare := set(files.unique()) - set(files.filter(labelled).unique()):
        notes.append(f"No label matched {count(len(bare), 'file')}: {listing(sorted(PurePath(f).name for f in bare))}.")
    return notes
