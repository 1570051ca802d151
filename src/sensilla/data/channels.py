"""Choosing the inputs: what was measured, and nothing that gives the answer away."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import clock, columns, sql, store, units
from sensilla.data.recordings import Data
from sensilla.data.sheets import wildcard_name
from sensilla.errors import SensillaError, listing
from sensilla.options import names

MAX_CHANNELS = 1024


class NoChannelsError(SensillaError):
    """Fatal to `fit`, but only a finding for `inspect`."""


def choose(
    data: Data, targets: list[str], group: str | None, with_text: bool = False, named: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """The input channels, and notes on the columns left out. Those that are `named` are inputs in any case."""
    present = [name for name in data.table.columns if name not in ("file", "row")]
    ignored = {found for name in names(data.reading.ignore) for found in _named(data, name, present, "--ignore")}
    answers = {name for target in targets for name in _answer_columns(data, target)}
    target = targets[0] if len(targets) == 1 else None
    notes: list[str] = []
    chosen: list[str] = []
    if data.reading.channels:
        for name in names(data.reading.channels):
            found = _named(data, name, present, "--channels")
            if columns.is_wildcard(name):
                found = [column for column in found if column not in {*answers, *data.roles, group}]
            elif found[0] in answers:
                raise SensillaError(f"--channels: {found[0]} gives the target away, so it cannot be an input.")
            chosen += [column for column in found if column not in ignored and column not in chosen]
    else:
        left_out: dict[str, list[str]] = defaultdict(list)
        for name in present:
            if name in ignored or name in data.roles or name in (*targets, *named, group):
                continue
            reason = "defines the target, or comes from it" if name in answers else _why_not(data, name, target)
            is_category = reason == "text" and with_text and _is_category(data, name, target)
            (left_out[reason] if reason and not is_category else chosen).append(name)
        notes = [f"Not an input: {listing(left)} ({reason})." for reason, left in left_out.items()]
    chosen += [name for name in named if name not in chosen]
    if not chosen:
        raise NoChannelsError(
            " ".join(["no column is left to learn from.", *notes, "Name the inputs with --channels."])
        )
    if len(chosen) > MAX_CHANNELS:
        raise SensillaError(
            f"{len(chosen):,} channels are more than the limit of {MAX_CHANNELS:,}. "
            "Choose with --channels, or give --layout cases if each row is a whole signal."
        )
    require(data, [name for name in chosen if not is_text(data, name)])
    return chosen, notes


def is_text(data: Data, name: str) -> bool:
    """A few stray words in a column of numbers are for `require` to point out."""
    if data.table.schema.get(name) != pl.String or name in data.absent:
        return False
    column = data.table[name]
    sample = column[column.is_not_null().arg_max() :][:100_000].drop_nulls().head(1000)
    return 0 < len(sample) <= 2 * sample.cast(pl.Float64, strict=False).null_count()


def _is_category(data: Data, name: str, target: str | None) -> bool:
    """Words that recur, unlike free text or serial numbers, and that are not the target in other words."""
    column = data.table[name]
    kinds = len(store.distinct(column, len(column) / 4))
    return 1 < kinds <= len(column) / 4 and not (target and _follows(column, data.table[target]))


def require(data: Data, channels: list[str]) -> list[str]:
    """The data's own names for these channels, each checked to be numeric and in every file."""
    found = [columns.match(name, [*data.table.columns, *data.absent]) for name in channels]
    if lacking := [name for name, column in zip(channels, found, strict=True) if column is None]:
        have = listing(name for name in data.table.columns if name not in ("file", "row"))
        raise SensillaError(
            f"{data.table['file'][0]}: the model needs the channel {listing(lacking)}, but the columns are {have}. "
            "Use --rename OLD=NEW if it has another name, or --columns if the file has no header."
        )
    for name in filter(None, found):
        if name in data.absent:
            raise SensillaError(f"{data.absent[name]} lacks the channel {name}.")
        column = data.table[name]
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean or column.null_count() == len(column)):
            row = int(store.column(columns.not_numbers, column).arg_max() or 0) if column.dtype == pl.String else 0
            raise SensillaError(
                f"{data.table['file'][row]}: the channel {name} holds {column[row]!r} in row {data.table['row'][row]}, "
                f"which is not a number. Mend it, give --missing {str(column[row])!r}, or --ignore the column."
            )
    return list(filter(None, found))


def in_units(data: Data, channels: list[str], wanted: list[str | None]) -> tuple[Data, list[str]]:
    """The data with these channels in these units. `speed (km/h)` serves for `speed (m/s)`."""
    table, notes = data.table, []
    for channel, unit in zip(channels, wanted, strict=True):
        alike = [name for name in table.columns if units.bare(name).casefold() == units.bare(channel).casefold()]
        name = columns.match(channel, table.columns) or (
            alike[0] if len(alike) == 1 and alike[0] in data.units else None
        )
        if unit and name and (own := data.units.get(name, unit)) != unit:
            table = table.with_columns(
                units.converted(table[name], own, unit).alias(
                    name if name.casefold() == channel.casefold() else channel
                )
            )
            notes.append(f"Converted {name} from {own} to {unit}.")
    return replace(data, table=table) if notes else data, notes


def _named(data: Data, name: str, present: list[str], option: str) -> list[str]:
    known = [*present, *(column for column in data.absent if column not in present)]
    found = columns.expand(name, known)
    if not found and columns.is_wildcard(name):
        found = columns.expand(wildcard_name(name), known)
    return found or [columns.find(name, known, option)]


def _answer_columns(data: Data, target: str) -> set[str]:
    """The target, the columns that define it, and the columns defined from any of those."""
    sources = {name: set(sql.used_columns(data.table, text)) for name, text in map(sql.definition, data.reading.define)}
    answers = {target}
    for name in reversed(sources):
        answers |= sources[name] if name in answers else set()
    for name, used in sources.items():
        answers |= {name} if used & answers else set()
    return answers


def _why_not(data: Data, name: str, target: str | None) -> str | None:
    column = data.table[name]
    if name in data.absent:
        return f"{PurePath(data.absent[name]).name} lacks it"
    if column.null_count() == len(column):
        return "empty"
    if columns.LABEL.fullmatch(name):
        return "a label"
    if columns.IDENTIFIER.fullmatch(name) or any(
        columns.names_things(column, kind) for kind in (columns.GROUP, columns.SERIES)
    ):
        return "an identifier"
    if column.dtype == pl.String:
        return "text" if is_text(data, name) else None
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return "time" if column.dtype.is_temporal() else "not numbers"
    if clock.is_time(column):
        return "time"
    if _counts(_steps(data, column, next(store.ranges(len(column))))):
        return "a counter"
    if data.layout != "table" and len(data.starts) < len(column) and _rests(data, column):
        return "constant within each recording"
    if target and _follows(column, data.table[target]):
        return "the target in other words"
    return None


def _steps(data: Data, column: pl.Series, part: slice) -> np.ndarray:
    """From each of these rows to the next, within stretches."""
    steps = np.diff(column[part.start : part.stop + 1].cast(pl.Float64).to_numpy())
    if data.layout != "table":
        steps[data.starts[(part.start < data.starts) & (data.starts <= part.stop)] - part.start - 1] = np.nan
    return steps[~np.isnan(steps)]


def _rests(data: Data, column: pl.Series) -> bool:
    """Whether it changes, but only from one stretch to another."""
    compared = 0
    for part in store.ranges(len(column)):
        if (steps := _steps(data, column, part)).any():
            return False
        compared += len(steps)
    return bool(compared) and len(store.distinct(column, 1)) > 1


def _counts(steps: np.ndarray) -> bool:
    """Always rising, or rising by one fixed step but for its resets."""
    if len(steps) < 8:
        return False
    usual = np.median(steps[:10_000])
    return bool((steps > 0).all() or (usual != 0 and (np.abs(steps - usual) <= abs(usual) * 1e-3).mean() > 0.9))


def _follows(column: pl.Series, target: pl.Series) -> bool:
    """Whether the target alone fixes its value, as it does a class number or a one-hot column."""
    if column.head(2000).n_unique() > 200:
        return False
    both = pl.DataFrame({"value": column, "target": target})
    pairs = both.clear()
    for block in store.blocks(both):
        if not (pairs := pl.concat([pairs, block.drop_nulls()]).unique())["target"].is_unique().all():
            return False
    return pairs["value"].n_unique() > 1 and 2 * pairs.height <= len(column)
