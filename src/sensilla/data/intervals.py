"""What the start and end in a labels file mean: stamps, values of a time column, seconds or row numbers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from sensilla.data import clock, columns, dates, units
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats
from sensilla.errors import SensillaError

_KIND = r"(?:[ _-]?(?P<kind>time|date|row|sample|index|timestamp)s?)?"
_UNIT = rf"(?:[ _]*[(\[]?(?P<unit>{units.OF_TIME})[)\]]?)?"
WORDS = {"start": "start|begin|onset|from", "end": "end|stop|finish|offset|to|until", "duration": "duration"}
BOUNDS = {name: re.compile(f"(?:{words}){_KIND}{_UNIT}", re.IGNORECASE) for name, words in WORDS.items()}
TIME_OF_DAY = r"^\d{1,2}:\d\d"


@dataclass(frozen=True)
class Intervals:
    """Both ends are included. `position` puts a block of rows on the same axis."""

    start: Floats
    end: Floats
    position: Callable[[slice], Floats]


def with_whole_stamps(labels: pl.DataFrame, data: Data) -> pl.DataFrame:
    """Joins times of day to the dates that stand in another column."""
    words = {
        own.name: own.cast(pl.String).str.replace(clock.MIDNIGHT, "") for own in labels if not own.dtype.is_numeric()
    }
    days = [name for name, own in words.items() if name not in data.table.columns and _are_days(own)]
    used = set[str]()
    for spelling in (BOUNDS["start"], BOUNDS["end"]):
        day = next((name for name in days if spelling.fullmatch(name)), next(iter(days), None))
        for name, own in words.items():
            if day and spelling.fullmatch(name) and own.str.contains(TIME_OF_DAY).all():
                labels, used = labels.with_columns((words[day] + " " + own).alias(name)), used | {day}
    return labels.drop(used)


def _are_days(text: pl.Series) -> bool:
    return dates.is_stamp(str(text.first(ignore_nulls=True))) and not text.str.contains(":").any()


def bound_columns(labels: pl.DataFrame, data: Data) -> dict[str, str]:
    """The columns that hold `start`, and `end` or `duration`. A start alone marks where the label changes."""
    found: dict[str, str] = {}
    for bound, spelling in BOUNDS.items():
        alike = [name for name in labels.columns if spelling.fullmatch(name) and name not in data.table.columns]
        if name := columns.match(bound, labels.columns) or next(iter(alike), None):
            found[bound] = name
    if "end" in found:
        found.pop("duration", None)
    return found if "start" in found else {}


def read(data: Data, labels: pl.DataFrame, found: dict[str, str], rate: float | None, notes: list[str]) -> Intervals:
    if (lacking := labels.select(pl.any_horizontal(pl.col(found.values()).is_null())).to_series()).any():
        raise SensillaError(f"row {lacking.arg_true()[0] + 1} lacks its start or its end.")
    start, end = labels[found["start"]], labels[found.get("end", found["start"])]
    if (stamps := _as_stamps(start, end, data)) is not None:
        per_second, position = 1e6, _values_of(data.table[str(data.time)])
        low, high = (own.to_physical().cast(pl.Float64).to_numpy() for own in stamps)
    else:
        kind = data.reading.label_unit or _named_kind(start.name) or _kind_of(start, end, data, rate)
        per_second, position = _numeric_axis(data, kind, rate, notes)
        low, high = (own.to_numpy() * (per_second * unit if (unit := _unit(own.name)) else 1) for own in (start, end))
    slack = 4 * np.spacing(np.abs(low).max(initial=1.0)) if stamps is None else 0.25  # 0.35 is not 350 * 0.001
    if "duration" in found:  # up to, not including: the next interval begins there
        if not (length := labels[found["duration"]]).dtype.is_numeric():
            raise SensillaError(f"{length.name} must hold numbers, such as seconds.")
        unit = _unit(length.name) or _unit(start.name) or (stamps and 1.0)
        high = np.where(length == 0, low, low + length.to_numpy() * (per_second * unit if unit else 1) - 4 * slack)
    elif "end" not in found:
        notes.append(f"The labels have a {start.name} but no end or duration, so each holds until the next.")
    if (low > high).any():
        raise SensillaError(f"the interval in row {np.argmax(low > high) + 1} ends before it starts.")
    return Intervals(low - slack, high + slack, position)


def _spelt(name: str) -> re.Match[str]:
    return next(filter(None, (spelling.fullmatch(name.strip()) for spelling in BOUNDS.values())))


def _unit(name: str) -> float | None:
    return units.SECONDS.get((_spelt(name)["unit"] or "").lower())


def _named_kind(name: str) -> str | None:
    kind = (_spelt(name)["kind"] or "").lower()
    return "rows" if kind in ("row", "sample", "index") else "time" if kind or _unit(name) else None


def _values_of(axis: pl.Series) -> Callable[[slice], Floats]:
    return lambda part: axis[part].to_physical().cast(pl.Float64).to_numpy()


def _numeric_axis(
    data: Data, kind: str, rate: float | None, notes: list[str]
) -> tuple[float, Callable[[slice], Floats]]:
    """The axis's units in a second, and the axis."""
    rows, axis = _values_of(data.table["row"]), data.table[data.time or "row"]
    meaning = "row numbers" if kind == "rows" else data.time if data.time and axis.dtype.is_numeric() else None
    if kind != "rows" or data.time:
        notes.append(f"The labels' start and end are read as {meaning or 'seconds from the start'}. See --label-unit.")
    if kind == "rows":
        return rate or 1.0, rows
    if meaning:
        return 1 / clock.unit_in_seconds(meaning, data.units), _values_of(axis)
    if data.time:
        origin = data.recording.holding(axis.gather(data.recording.low).to_physical().to_numpy())
        return 1.0, lambda part: (_values_of(axis)(part) - origin.spread(part)) / 1e6
    if not rate:
        raise SensillaError("start and end are not row numbers. To read them as seconds, give --rate.")
    return 1.0, lambda part: (rows(part) - 1) / rate


def _as_stamps(start: pl.Series, end: pl.Series, data: Data) -> tuple[pl.Series, pl.Series] | None:
    """Both on the data's clock, unless they are plain numbers. An end that is a date takes in all of that day."""
    axis = data.table[data.time or "row"]
    words = [own.cast(pl.String) for own in (start, end) if not own.dtype.is_numeric()]
    if words and axis.dtype != pl.Datetime:
        cell = words[0].filter(columns.not_numbers(words[0])).first()
        raise SensillaError(f"start or end holds {cell!r}, but the data has no time stamps. Use row numbers.")
    if axis.dtype != pl.Datetime or (not words and data.reading.label_unit == "rows"):
        return None
    # In the order of time, which tells the two passes of a repeated hour apart.
    turns = np.arange(2 * len(start)).reshape(2, -1).T.ravel()
    both = pl.concat(
        [(own if not words else _written(own)).alias("date").to_frame() for own in (start, end)], how="vertical_relaxed"
    )
    bounds = both.to_series().gather(turns).alias("start and end")
    stamps = _from_words(bounds, axis, data.reading.date_order) if words else _from_numbers(bounds, axis)
    if stamps is None:
        return None
    are_days = words and not bounds.str.contains(":").any()
    return stamps[::2], stamps[1::2].dt.offset_by("1d") - timedelta(microseconds=1) if are_days else stamps[1::2]


def _written(bound: pl.Series) -> pl.Series:
    """The reader may have parsed one column of stamps, and left the other as text."""
    if bound.dtype == pl.String and bound.str.contains(r"^\d{4}\D.*:").all():
        bound = dates.parse(bound, None)
    return bound.cast(pl.String)


def _from_words(bounds: pl.Series, axis: pl.Series, order: str | None) -> pl.Series:
    if bounds.str.contains(TIME_OF_DAY).all():
        first, last = axis.gather([axis.arg_min() or 0, axis.arg_max() or 0]).dt.date()
        if first != last:
            raise SensillaError(f"start and end have no date, but the data runs from {first} to {last}. Add the dates.")
        bounds = (f"{first} " + bounds).alias(bounds.name)
    return dates.in_zone_of(axis, bounds, order)


def _from_numbers(bounds: pl.Series, axis: pl.Series) -> pl.Series | None:
    """Epoch numbers, or a spreadsheet's days, if that puts them near the data."""
    stamps = clock.from_number(bounds.alias("date"))
    if stamps.dtype != pl.Datetime:
        return None
    stamps = dates.in_zone_of(axis, stamps if axis.dtype.time_zone else stamps.dt.replace_time_zone(None), None)  # type: ignore[attr-defined]
    return stamps if stamps.is_between(axis.min(), axis.max()).any() or (bounds > 6e8).all() else None


def _kind_of(start: pl.Series, end: pl.Series, data: Data, rate: float | None) -> str:
    """Whole numbers are values of a numeric time column if they fit it, and otherwise row numbers."""
    bounds = pl.Series(np.append(start.to_numpy(), end.to_numpy()))
    if not columns.is_whole(bounds):
        return "time"
    values, axis, rows = bounds.to_numpy(), data.table[data.time or "row"], int(data.recording.lengths.max())

    def fits(low: float, high: float) -> bool:
        return bool(((low - 0.1 * (high - low) <= values) & (values <= high + 0.1 * (high - low))).mean() > 0.9)

    if data.time and axis.dtype.is_numeric():
        return "rows" if fits(1, rows) and not fits(axis.min(), axis.max()) else "time"  # type: ignore[arg-type]
    seconds = rate and (rows - 1) / rate
    if data.time:
        first, last = (axis.gather(own).to_physical() for own in (data.recording.low, data.recording.high - 1))
        seconds = int((last - first).to_numpy().max()) / 1e6
    starts, ends = np.split(values, 2)
    unlike_rows = bounds.dtype.is_float() or values.min() == 0 or np.isin(starts[starts != ends], ends).any()
    if unlike_rows and seconds and fits(0, seconds) and 2 * values.max() < rows:
        raise SensillaError("start and end may be row numbers or seconds. Give --label-unit rows or --label-unit time.")
    return "rows"
