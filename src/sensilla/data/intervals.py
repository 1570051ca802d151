"""What the start and end in a labels file mean: stamps, values of a time column, seconds or row numbers."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from sensilla.data import clock, columns, dates
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats
from sensilla.errors import SensillaError

_OF = r"(?:[ _-]?(?:time|date|row|sample|stamp|timestamp))?[ _]*[(\[]?(?P<unit>" + "|".join(clock.UNITS) + r")?[)\]]?"
BOUNDS = {
    name: re.compile(f"(?:{words}){_OF}", re.IGNORECASE)
    for name, words in [
        ("start", "start|begin|onset|from"),
        ("end", "end|stop|offset|to|until"),
        ("duration", "duration"),
    ]
}


@dataclass(frozen=True)
class Intervals:
    """Both ends are included. `position` puts a block of rows on the same axis."""

    start: Floats
    end: Floats
    position: Callable[[slice], Floats]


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
    start, end = labels[found["start"]], labels[found.get("end") or found.get("duration") or found["start"]]
    if start.has_nulls() or end.has_nulls():
        raise SensillaError(f"row {(start.is_null() | end.is_null()).arg_true()[0] + 1} lacks its start or its end.")
    if "duration" in found and not end.dtype.is_numeric():
        raise SensillaError(f"{end.name} must hold numbers, such as seconds.")
    axis, given = data.table[data.time or "row"], data.reading.label_unit
    start_unit, end_unit = (_unit(own.name) for own in (start, end))
    both = [start, end] if "end" in found else [start, start]
    bounds = pl.concat([pl.DataFrame({"start and end": own}) for own in both], how="vertical_relaxed").to_series()
    if not bounds.dtype.is_numeric():
        stamps: pl.Series | None = _stamps(bounds, axis, data.reading.date_order)
    else:
        stamps = _as_stamps(bounds, axis) if axis.dtype == pl.Datetime and not given else None
    if stamps is not None:
        bounds, per_second, position = stamps, 1e6, _values_of(axis)
    else:
        kind = given or ("time" if start_unit else _kind_of(bounds, data, rate))
        per_second, position = _numeric_axis(data, kind, rate, notes)
        bounds = bounds * start_unit * per_second if start_unit and kind == "time" else bounds
        per_second = per_second if kind == "time" or end_unit else 1.0
    low, high = np.split(bounds.to_physical().cast(pl.Float64).to_numpy(), 2)
    if "duration" in found:  # up to, not including: the next interval begins there
        in_own_unit = stamps is None and not (end_unit or start_unit)
        length = end.to_numpy() * (1.0 if in_own_unit else (end_unit or start_unit or 1.0) * per_second)
        high = np.where(length == 0, low, np.nextafter(low + length, -np.inf))
    if (low > high).any():
        raise SensillaError(f"the interval in row {np.argmax(low > high) + 1} ends before it starts.")
    return Intervals(low, high, position)


def _unit(name: str) -> float | None:
    found = next(filter(None, (spelling.fullmatch(name) for spelling in BOUNDS.values())), None)
    return clock.UNITS.get(((found and found["unit"]) or "").lower())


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


def _stamps(bounds: pl.Series, axis: pl.Series, order: str | None) -> pl.Series:
    """Times of day are on the data's day, and an end that is a date takes in all of that day."""
    if axis.dtype != pl.Datetime:
        cell = bounds.filter(columns.not_numbers(bounds.cast(pl.String))).first()
        raise SensillaError(f"start or end holds {cell!r}, but the data has no time stamps. Use row numbers.")
    text = bounds.cast(pl.String)
    if text.str.contains(r"^\d{1,2}:\d\d").all():
        first, last = axis.gather([axis.arg_min() or 0, axis.arg_max() or 0]).dt.date()
        if first != last:
            raise SensillaError(f"start and end have no date, but the data runs from {first} to {last}. Add the dates.")
        bounds = f"{first} " + text
    stamps = dates.in_zone_of(axis, bounds, order)
    if text.str.contains(":").any():
        return stamps
    half = len(stamps) // 2
    return pl.concat([stamps[:half], stamps[half:].dt.offset_by("1d") - timedelta(microseconds=1)])


def _as_stamps(bounds: pl.Series, axis: pl.Series) -> pl.Series | None:
    """Epoch numbers, or a spreadsheet's days, if that puts them near the data."""
    stamps = clock.from_number(bounds.alias("date"))
    if stamps.dtype != pl.Datetime:
        return None
    stamps = dates.in_zone_of(axis, stamps if axis.dtype.time_zone else stamps.dt.replace_time_zone(None), None)  # type: ignore[attr-defined]
    return stamps if stamps.is_between(axis.min(), axis.max()).any() or (bounds > 6e8).all() else None


def _kind_of(bounds: pl.Series, data: Data, rate: float | None) -> str:
    """Whole numbers are values of a numeric time column if they fit it, and otherwise row numbers."""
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
