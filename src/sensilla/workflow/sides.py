"""The split of one data set: the user's conditions, what is drawn, and the words for both."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import columns, splits, sql, store
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Mask, Runs, changes, in_step
from sensilla.data.signals import Signals
from sensilla.data.splits import TEST, TRAIN, UNUSED, Pool, Unit
from sensilla.errors import SensillaError, listing
from sensilla.options import FitOptions


@dataclass(frozen=True)
class Sides:
    side: Runs  # of samples
    test_by: Unit
    valid_by: Unit
    drawn: bool  # the test side was not the user's choice
    looks_back: bool


def group_columns(data: Data, targets: list[str]) -> list[str]:
    """The `--group`, or else the columns that are plainly one, with the likeliest first."""
    if data.reading.group:
        name = columns.find(data.reading.group, data.table.columns, "--group")
        if name in targets:
            raise SensillaError(f"--group {name} is also the target, so no tested class could have been learned.")
        if data.layout == "series" and _flickers(data.table[name]):
            raise SensillaError(f"--group {name} changes every few rows. If that is right, give --series {name} too.")
        return [name]
    plain = [
        column.name
        for column in data.table
        if column.name not in targets
        and columns.names_things(column, columns.GROUP)
        and len(store.distinct(column, 2).drop_nulls()) > 1
    ]
    steady = [name for name in plain if data.layout != "series" or not _flickers(data.table[name])]
    return sorted(steady, key=lambda name: getattr(columns.GROUP.fullmatch(name), "lastindex", 0))


def _flickers(column: pl.Series) -> bool:
    return len(column.rle()) * 4 > len(column) > 100


def choose_group(
    data: Data, test_data: Data | None, targets: list[str], strata: Runs, fixed: Runs
) -> tuple[str | None, list[str]]:
    """A group that the split can keep whole. One that was only guessed gives way, with a note."""
    notes, candidates = [], group_columns(data, targets)
    for group in candidates:
        units, stratum, side = in_step([Runs.of(data.table[group]), strata, fixed])
        values = group_values(data, group, units.low)
        if (nameless := values.is_null().to_numpy() & (stratum.values >= 0)).any():
            row = int(units.low[nameless.argmax()])
            raise SensillaError(
                f"{data.table['file'][row]}: row {data.table['row'][row]} has no {group}. "
                f'Fill it in, or give --where "{group} is not null".'
            )
        shared = values.gather(straddling(units.values, side.values)).to_list()
        if test_data is not None and group != "file" and (theirs := columns.match(group, test_data.table.columns)):
            tested = {str(value) for value in columns.as_names(store.distinct(test_data.table[theirs]))}
            shared += [value for value in values.filter(side.values != UNUSED).unique().sort() if str(value) in tested]
        if data.reading.group and shared:
            raise SensillaError(
                f"the split cuts through --group {group}: {listing(shared)} would be on two sides, so the score would "
                f"not be for a new {group}. Choose whole groups, or leave out --group."
            )
        if data.reading.group:
            return group, []
        if shared:
            notes.append(f"The same {group} is on two sides ({listing(shared)}), so the score is not for a new one.")
        elif not splits.can_hold_out(units.values, stratum.values):
            notes.append(f"Each {group} is alone with a class, so the model may be telling those apart, not classes.")
        else:
            rest = candidates[candidates.index(group) + 1 :]
            others = f" The same {listing(rest)} may be on both sides." if rest else ""
            return group, [*notes, f"Taking {group} as the group: what must be new at test time.{others} See --group."]
    return None, notes


def group_values(data: Data, group: str, rows: Ints) -> pl.Series:
    values = data.table[group].gather(rows)
    return values.replace(data.short_files) if group == "file" else columns.as_names(values)


def conditions(data: Data, options: FitOptions) -> Runs:
    """The side that `--train`, `--valid` and `--test` put each row on. `--valid` is fold 0."""
    side = Runs(np.zeros(1, int), np.full(1, UNUSED if options.train else TRAIN), data.table.height)
    claimed: dict[str, pl.Series] = {}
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
        side, chosen = in_step([side, Runs.where(rows)])
        side, claimed[option] = side.holding(np.where(chosen.values, value, side.values)), rows
    if not (side.values == TRAIN).any():
        raise SensillaError(f"there is no row to train on after {' and '.join(claimed)}.")
    return side


def straddling(units: Ints, side: Ints) -> Ints:
    """One piece from each unit that lies on two sides."""
    heads = np.flatnonzero((changes(units) | changes(side)) & (side != UNUSED) & (units >= 0))
    pairs = pl.DataFrame({"unit": units[heads], "side": side[heads], "head": heads})
    return (
        pairs.filter(pl.col("side").n_unique().over("unit") > 1).unique("unit", maintain_order=True)["head"].to_numpy()
    )


def draw_test(pool: Pool, group: str | None, rng: np.random.Generator, fewest: int) -> tuple[Pool, Unit]:
    pool, by = splits.draw_test(pool, rng, fewest)
    if (pool.side == TEST).any():
        return pool, by
    if by != "group":
        raise SensillaError("there is too little data to split: most classes need three or more cases.")
    raise SensillaError(
        f"no {group} can be held out for testing: there is only one, or each is alone with a class. "
        "Add data, or choose another --group."
    )


def take_turn(
    pool: Pool, fold: int, count: int, group: str | None, rng: np.random.Generator, looks_back: bool
) -> tuple[Pool, Unit]:
    """One fold of the training side becomes the test side. What looks back may only be tested on a later time."""
    pool = replace(pool, side=np.where(pool.side == TEST, UNUSED, pool.side))
    folded, by = splits.draw_folds(pool, rng, count, insist_on_groups=True)
    _check_folds(folded, count, group if by == "group" else by)
    if looks_back and by == "time":
        folded, fold = splits.draw_folds(pool, rng, count + 1)[0], fold + 1
        folded = replace(folded, side=np.where(folded.side > fold, UNUSED, folded.side))
    return replace(folded, side=np.where(folded.side == fold, TEST, folded.side.clip(max=TRAIN))), by


def _check_folds(pool: Pool, count: int, unit: str | None) -> None:
    if (found := len(np.unique(pool.side[pool.side >= 0]))) < count:
        advice = f"Give --folds {found} or fewer." if found > 1 else "Add data, or choose another --group."
        raise SensillaError(
            f"--folds {count} is too many: by {unit}, the training side has {found} to hold out. {advice}"
        )


def draw_folds(
    pool: Pool, cross_fit: bool, rng: np.random.Generator, fewest: int, count: int | None, gap: int
) -> tuple[Pool, Unit]:
    if (pool.side == 0).any():
        return pool, unit_kept_whole(pool, pool.side == 0, pool.side == TRAIN)
    pool, by = splits.draw_folds(pool, rng, count or splits.FOLDS, gap=gap)
    _check_folds(pool, count or 0, by)
    if cross_fit:
        return pool, by
    last = pool.side == max(0, pool.side.max())  # in a split by time it is the latest
    if len(np.unique(pool.units(by)[last])) < fewest:
        last = pool.side >= max(0, pool.side.max() - 1)
    return replace(pool, side=np.where(last, 0, pool.side.clip(max=TRAIN))), by


def unit_kept_whole(pool: Pool, one: Mask, other: Mask) -> Unit:
    side = np.select([one, other], [TEST, TRAIN], UNUSED)
    if pool.group is not None and not len(straddling(pool.group, side)):
        return "group"
    return "time" if len(straddling(pool.recording, side)) else "recording"


def names_of(data: Data, signals: Signals, side: Runs, chosen: Mask, by: Unit, group: str | None) -> list[Any]:
    """The groups, recordings or runs of rows that the chosen runs make up."""
    are_series, column = data.layout == "series", group if by == "group" and group else "file"
    units = data.recording if are_series and by != "group" else Runs.of(data.table[column])
    pieces, _ = in_step([side.holding(chosen).merged(), signals.per_sample(units)])
    first, last = signals.rows(pieces.low[pieces.values]), signals.rows(pieces.high[pieces.values] - 1)
    if by == "group":
        return group_values(data, column, first).unique().sort().to_list()
    files = data.table["file"].gather(first).replace(data.short_files)
    names = data.recording_names.gather(data.recording[first]) if are_series else files
    if by == "recording" and are_series:
        return names.unique(maintain_order=True).to_list()
    rows = zip(names, data.table["row"].gather(first), data.table["row"].gather(last), strict=True)
    return [f"{name} rows {start}-{end}" for name, start, end in rows]


def describe(data: Data, signals: Signals, sides: Sides, group: str | None) -> dict[str, Any]:
    """The report's account of the split."""
    words = {
        "group": group or "group",
        "recording": "recording" if data.layout == "series" else "case",
        "time": "time" if data.layout == "series" else "case",
    }
    side, fold_numbers = sides.side.values, range(sides.side.values.max() + 1)
    in_turn = len(fold_numbers) > 1
    held = [names_of(data, signals, sides.side, side == fold, sides.valid_by, group) for fold in fold_numbers]
    return {
        "by": words[sides.test_by],
        "valid_by": words[sides.valid_by],
        "train": names_of(data, signals, sides.side, side >= TRAIN if in_turn else side == TRAIN, sides.test_by, group),
        "valid": [] if in_turn else held[0],
        "folds": held if in_turn else [],
        "test": names_of(data, signals, sides.side, side == TEST, sides.test_by, group),
        "why": f"{_why_tested(sides, words[sides.test_by])} {_why_validated(words[sides.valid_by], len(held))}",
    }


def _why_tested(sides: Sides, unit: str) -> str:
    chosen = "About a fifth of the data was set aside" if sides.drawn else "You chose the test side"
    if unit == "time" and sides.looks_back:
        return f"{chosen}. No tested sample was trained on, though an input may look back at those that were."
    if unit == "time":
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
