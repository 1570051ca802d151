"""The split of one data set: the user's conditions, what is drawn, and the words for both."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import columns, splits, sql
from sensilla.data.recordings import Data, Ints, Mask, changes, codes, spans
from sensilla.data.signals import Signals
from sensilla.data.splits import TEST, TRAIN, UNUSED, Pool, Unit
from sensilla.errors import SensillaError, listing
from sensilla.options import FitOptions


@dataclass(frozen=True)
class Sides:
    side: Ints  # [sample]
    test_by: Unit
    valid_by: Unit
    drawn: bool  # the test side was not the user's choice


def group_column(data: Data, target: str | None) -> tuple[str | None, list[str]]:
    """The `--group`, or a column that is plainly one."""
    if data.reading.group and data.reading.given("group"):
        name = columns.find(data.reading.group, data.table.columns, "--group")
        if name == target:
            raise SensillaError(f"--group {name} is also the target, so no tested class could have been learned.")
        return name, []
    for name in filter(columns.GROUP.fullmatch, data.table.columns):
        values = columns.as_names(data.table[name])
        is_plain = name != target and not values.dtype.is_float() and not values.has_nulls() and values.n_unique() > 1
        if is_plain and (data.layout != "series" or name in data.roles):
            return name, [f"Taking {name} as the group: what must be new at test time. See --group."]
    return None, []


def group_values(data: Data, group: str) -> pl.Series:
    return data.table["file"].replace(data.short_files) if group == "file" else columns.as_names(data.table[group])


def conditions(data: Data, options: FitOptions) -> Ints:
    """[row]: the side that `--train`, `--valid` and `--test` put each row on. `--valid` is fold 0."""
    side = np.full(data.table.height, UNUSED if options.train else TRAIN, np.int8)
    claimed: dict[str, Mask] = {}
    for option, text, value in [
        ("--train", options.train, TRAIN),
        ("--valid", options.valid, 0),
        ("--test", options.test, TEST),
    ]:
        if text is None:
            continue
        rows = sql.condition(data.table, text, option)
        if not rows.any():
            raise SensillaError(f"{option} {text!r} matches no row.")
        for other, taken in claimed.items():
            if (rows & taken).any():
                raise SensillaError(
                    f"{other} and {option} share {int((rows & taken).sum()):,} rows. A row has one side."
                )
        side[rows], claimed[option] = value, rows
    if not (side == TRAIN).any():
        raise SensillaError(f"{' and '.join(claimed)} leave no row to train on.")
    return side


def straddling(units: Ints, side: Ints) -> Ints:
    """One sample from each unit that lies on two sides."""
    heads = np.flatnonzero((changes(units) | changes(side)) & (side != UNUSED) & (units >= 0))
    pairs = pl.DataFrame({"unit": units[heads], "side": side[heads], "head": heads})
    return (
        pairs.filter(pl.col("side").n_unique().over("unit") > 1).unique("unit", maintain_order=True)["head"].to_numpy()
    )


def draw_test(pool: Pool, side: Ints, group: str | None, rng: np.random.Generator) -> tuple[Ints, Unit]:
    test, by = splits.draw_test(pool, side == TRAIN, rng)
    if not test.any():
        raise SensillaError(
            f"no {group} can be held out for testing: there is only one, or each is alone with a class. "
            "Add data, or choose another --group."
        )
    return np.where(test, TEST, side).astype(np.int8), by


def draw_folds(pool: Pool, side: Ints, cross_fit: bool, rng: np.random.Generator) -> tuple[Ints, Unit]:
    if (side == 0).any():
        return side, unit_kept_whole(pool, side == 0, side == TRAIN)
    fold, by = splits.draw_folds(pool, side == TRAIN, rng)
    if not cross_fit:  # the last fold, since in a split by time it is the latest
        fold = np.where(fold == fold[side == TRAIN].max(), 0, TRAIN)
    return np.where(side == TRAIN, fold, side).astype(np.int8), by


def unit_kept_whole(pool: Pool, one: Mask, other: Mask) -> Unit:
    side = np.select([one, other], [TEST, TRAIN], UNUSED)
    if pool.group is not None and not len(straddling(pool.group, side)):
        return "group"
    return "time" if len(straddling(pool.recording, side)) else "recording"


def names_of(data: Data, signals: Signals, chosen: Mask, by: Unit, group: str | None) -> list[Any]:
    """The groups, recordings or runs of rows that these samples make up."""
    if by == "group" and group:
        values = group_values(data, group)
        heads = changes(signals.per_sample(codes(values))) | changes(chosen)
        return values.gather(signals.rows(np.flatnonzero(heads & chosen))).unique().sort().to_list()
    low, high = spans(changes(chosen) | changes(signals.per_sample(data.recording)))
    first, last = signals.rows(low[chosen[low]]), signals.rows(high[chosen[low]] - 1)
    if data.layout != "series":
        return data.table["file"].gather(first).unique(maintain_order=True).replace(data.short_files).to_list()
    names = data.recording_names.gather(data.recording[first])
    if by == "recording":
        return names.unique(maintain_order=True).to_list()
    rows = zip(names, data.table["row"].gather(first), data.table["row"].gather(last), strict=True)
    return [f"{name} rows {start}-{end}" for name, start, end in rows]


def describe(data: Data, signals: Signals, sides: Sides, group: str | None) -> dict[str, Any]:
    """The report's account of the split."""
    words = {"group": group or "group", "recording": "recording" if data.layout == "series" else "case", "time": "time"}
    side, fold_numbers = sides.side, range(sides.side.max() + 1)
    in_turn = len(fold_numbers) > 1
    held = [names_of(data, signals, side == fold, sides.valid_by, group) for fold in fold_numbers]
    return {
        "by": words[sides.test_by],
        "valid_by": words[sides.valid_by],
        "train": names_of(data, signals, side >= TRAIN if in_turn else side == TRAIN, sides.test_by, group),
        "valid": [] if in_turn else held[0],
        "folds": held if in_turn else [],
        "test": names_of(data, signals, side == TEST, sides.test_by, group),
        "why": f"{_why_tested(sides, words[sides.test_by])} {_why_validated(words[sides.valid_by], len(held))}",
    }


def _why_tested(sides: Sides, unit: str) -> str:
    chosen = "About a fifth of the data was set aside" if sides.drawn else "You chose the test side"
    if sides.test_by == "time":
        return (
            f"{chosen}. It shares recordings with training, with a gap of one window between them, "
            "so the score does not show how the model does on a new recording."
        )
    if sides.test_by == "group":
        return f"{chosen}. No tested {unit} was trained on, so the score is for a new {unit}."
    return f"{chosen}. No tested {unit} was trained on, but one person or machine may be on both sides: see --group."


def _why_validated(unit: str, folds: int) -> str:
    if folds > 1:
        return f"The training side was cut into {folds} folds by {unit}, each held out in turn to weigh and calibrate."
    return f"A validation side, split by {unit}, served to stop training and to calibrate."


def refuse_shared(group: str, shared: list[Any]) -> SensillaError:
    return SensillaError(
        f"the split cuts through --group {group}: {listing(shared)} would be on two sides, so the score would not be "
        f"for a new {group}. Choose whole groups, or leave out --group."
    )
