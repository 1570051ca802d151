"""The time axis: which column it is, and the rate and gaps that it shows."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from sensilla.data import columns, dates
from sensilla.data.recordings import SECONDS, Floats, Ints, Mask, Reading, Sheet
from sensilla.errors import SensillaError, count
from sensilla.options import names

UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "millis": 1e-3, "s": 1, "sec": 1, "seconds": 1}
UNITS |= {"min": 60, "minutes": 60, "h": 3600, "hours": 3600, "days": 86400}
TIME = re.compile(
    r"(?:(?:unix|epoch|utc|local|elapsed|relative)[ _]?)?"
    r"(?:t|ts|time|zeit|time[ _]?stamp|date|date[ _]?time|elapsed|epoch|seconds|millis)"
    r"(?:[ _]?(?:elapsed|utc))?(?:[ _/]*[(\[]?(?:" + "|".join(UNITS) + r")[)\]]?)?",
    re.IGNORECASE,
)
GAP_STEPS = 3.5  # a longer step is a gap; jitter and a lost sample or two stay below it
RESTART_STEPS = 16  # a longer step backwards is a new start; a shorter one is disorder
SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2099


def attach(sheet: Sheet, reading: Reading) -> None:
    """Finds the sheet's time column, parses it, and adds its value in seconds."""
    found = _time_columns(sheet.table, reading)
    if not found:
        return
    axis = sheet.table[found[-1]]
    if len(found) > 1:
        axis = sheet.table.select(pl.concat_str(found, separator=" ").alias(axis.name)).to_series()
    axis = _as_time(axis, reading)
    if axis.dtype.is_numeric():
        seconds = axis.cast(pl.Float64) * unit_in_seconds(axis.name, sheet.units)
    else:
        seconds = axis.dt.epoch("us") / 1e6
    sheet.table = sheet.table.drop(found[:-1]).with_columns(axis, seconds.fill_nan(None).alias(SECONDS))
    sheet.time = axis.name
    if lost := sheet.table[SECONDS].null_count():
        sheet.table = sheet.table.drop_nulls(SECONDS)
        sheet.notes.append(f"Left out {count(lost, 'row')} with no time.")


def unit_in_seconds(name: str, units: dict[str, str]) -> float:
    """The unit of a column of elapsed time, from a unit row or a name such as `time_ms`. Seconds by default."""
    unit = units.get(name) or re.split(r"[\W_]+|time", name.lower())[-1]
    return UNITS.get(unit.lower(), 1)


def _time_columns(table: pl.DataFrame, reading: Reading) -> list[str]:
    wanted = names(reading.time)
    if wanted and (reading.given("time") or all(columns.match(name, table.columns) for name in wanted)):
        return [columns.find(name, table.columns, "--time") for name in wanted]
    taken = {name.casefold() for name in [*names(reading.channels), reading.target or "", reading.group or ""]}
    free = [column for column in table if column.name.casefold() not in taken and column.null_count() < len(column)]
    stamped = [column for column in free if column.dtype.is_temporal() or _holds_stamps(column)]
    varying = [column for column in stamped if column.head(100_000).n_unique() > 1]
    clocks = [column.name for column in varying if _is_time_of_day(column)]
    days = [column.name for column in stamped if ":" not in _first(column)]
    if clocks and days:
        return [days[0], clocks[0]]
    counted = [column for column in free if TIME.fullmatch(column.name) and _counts_up(column)]
    finest = [column for column in varying if column.name not in days] + counted + varying
    return [finest[0].name] if finest else []


def _first(column: pl.Series) -> str:
    return str(column.drop_nulls()[0])


def _holds_stamps(column: pl.Series) -> bool:
    return column.dtype == pl.String and dates.is_stamp(_first(column))


def _is_time_of_day(column: pl.Series) -> bool:
    return bool(re.match(r"\d{1,2}:\d\d", _first(column)))


def _counts_up(column: pl.Series) -> bool:
    """Tells time from a temperature that is also called `t`."""
    if not column.dtype.is_numeric() or len(column) < 2:
        return False
    steps = np.sign(np.diff(column.drop_nulls().cast(pl.Float64).to_numpy()))
    forward, backward = (steps > 0).sum(), (steps < 0).sum()
    if len(column.name) <= 2:
        return bool(forward > 0.8 * len(steps))
    return bool(forward + backward)


def _as_time(axis: pl.Series, reading: Reading) -> pl.Series:
    if axis.dtype.is_numeric():
        axis = _from_number(axis)
    elif isinstance(axis.dtype, pl.Duration):
        return axis.dt.total_nanoseconds() / 1e9
    elif axis.dtype in (pl.Date, pl.Datetime):
        axis = axis.cast(pl.Datetime("us", getattr(axis.dtype, "time_zone", None)))
    else:
        axis = dates.parse(axis.cast(pl.String), reading.date_order)
    return dates.localised(axis, reading.timezone) if reading.timezone and axis.dtype == pl.Datetime else axis


def _from_number(axis: pl.Series) -> pl.Series:
    """Epoch numbers and spreadsheet days as stamps. Other numbers are elapsed time."""
    values = axis.cast(pl.Float64).fill_nan(None)
    low, high = np.nanmin(values.to_numpy(), initial=np.inf), np.nanmax(values.to_numpy(), initial=-np.inf)
    for per_second in (1, 1e3, 1e6, 1e9):
        if 6e8 < low / per_second <= high / per_second < 4.2e9:  # 1989 to 2103
            return (values * (1e6 / per_second)).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    step = np.nanmedian(np.abs(np.diff(values.to_numpy()))) if len(values) > 1 else 0
    is_date = "date" in axis.name.lower() or (0 < step < 1e-4 and not columns.unit_in(axis.name))
    if is_date and SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1]:
        return (((values - SPREADSHEET_DAYS[0]) * 86_400e3).round() * 1e3).cast(pl.Int64).cast(pl.Datetime("us"))
    return axis


@dataclass(frozen=True)
class Timing:
    """What the stamps of one recording show. The masks follow `order`."""

    order: Ints | None
    rate: float | None
    gaps: Mask
    restarts: Mask
    steps: Floats


def measure(seconds: Floats) -> Timing:
    steps = np.diff(seconds, prepend=seconds[0])
    order, restarts = None, np.zeros(len(seconds), bool)
    if not np.isfinite(steps).all():
        raise SensillaError("the time column holds an infinite value.")
    if (steps < 0).any():
        # Sorting across a restart would shuffle two runs together.
        restarts = steps < -RESTART_STEPS * _usual_step(np.abs(steps))
        if (steps < 0).mean() > 0.3:  # newest first, or shuffled
            restarts[:] = False
        order = np.lexsort((seconds, restarts.cumsum()))
        steps = np.diff(seconds[order], prepend=seconds[order[0]])
    gaps = steps > GAP_STEPS * _usual_step(steps)
    regular = steps[1:][~(gaps | restarts)[1:]]
    moved = np.flatnonzero(regular)
    # The mean step, up to the last new stamp, is right for rounded stamps and for bursts alike.
    rate = float((moved[-1] + 1) / regular.sum()) if len(moved) else None
    return Timing(order, rate, gaps, restarts, steps)


def _usual_step(steps: Floats) -> float:
    """The usual wait for a new stamp. Where samples come in bursts, the wait between bursts."""
    forward = steps[steps > 0]
    if not len(forward):
        return np.inf
    usual, long = np.quantile(forward[:: max(1, len(forward) // 99_991)], [0.5, 0.97], method="lower")
    return float(max(usual, long / 2))
