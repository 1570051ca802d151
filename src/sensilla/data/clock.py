"""The time axis: which column it is, and what its values mean."""

import math
import re
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from sensilla.data import columns, dates, store, units
from sensilla.data.recordings import SECONDS, Reading, Sheet
from sensilla.data.timing import usual_step
from sensilla.errors import SensillaError, count
from sensilla.options import names

TIME = re.compile(
    r"(?:(?:unix|epoch|utc|local|elapsed|relative)[ _]?)?"
    r"(?:t|ts|time|zeit|time[ _]?stamp|date|date[ _]?time|elapsed|epoch|seconds|millis|micros)"
    r"(?:[ _]?(?:elapsed|utc))?(?:[ _/]*[(\[]?(?:" + units.OF_TIME + r")[)\]]?)?",
    re.IGNORECASE,
)
TIME_WORD = re.compile(r"time|epoch|unix|date", re.IGNORECASE)
ZONE_IN_NAME = re.compile(r"(?:GMT|UTC) ?([-+]\d\d:?\d\d)")
MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?$"
MINUTES = re.compile(r"\d+:[0-5]\d\.\d+")  # as a spreadsheet shows stamps with fractions
MANY_HOURS = re.compile(r"(2[4-9]|[3-9]\d|\d{3,}):\d\d:\d\d(\.\d+)?")
SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2099


def attach(sheet: Sheet, reading: Reading) -> None:
    """Finds the sheet's time column, or makes one from its start and rate, and adds its value in seconds."""
    asked = reading.time and reading.given("time")
    found = [sheet.time] if sheet.time and not asked else _time_columns(sheet.table, reading, sheet.notes)
    if (axis := _axis(sheet, found)) is None:
        return
    unit = unit_in_seconds(axis.name, sheet.units)
    is_elapsed = axis.dtype.is_numeric() and (sheet.time or not found or abs(axis[0] or 0) < 1e6)
    if is_elapsed and isinstance(sheet.start, datetime):
        instants = store.table(_from_start(own, sheet.start, unit, reading) for own in store.blocks(axis))
    else:
        axis = _as_time(axis, reading, sheet) if found else store.column(lambda own: own + sheet.start, axis)
        instants = pl.DataFrame([axis, store.column(lambda own: seconds(own, sheet.units), axis)])
    sheet.table = sheet.table.drop(found[:-1]).with_columns(instants)
    sheet.time, sheet.rate = axis.name, None if found else sheet.rate
    if lost := sheet.table[SECONDS].null_count():
        sheet.table = store.filtered(sheet.table, sheet.table[SECONDS].is_not_null())
        sheet.notes.append(f"Left out {count(lost, 'row')} with no time.")


def seconds(axis: pl.Series, known_units: dict[str, str]) -> pl.Series:
    if axis.dtype.is_numeric():
        return (axis.cast(pl.Float64) * unit_in_seconds(axis.name, known_units)).fill_nan(None).alias(SECONDS)
    if axis.has_nulls():
        return (axis.to_physical() / 1e6).alias(SECONDS)
    return pl.Series(SECONDS, axis.to_physical().to_numpy() / 1e6)


def _axis(sheet: Sheet, found: list[str]) -> pl.Series | None:
    if len(found) > 1:
        day = pl.col(found[0]).cast(pl.String).str.replace(MIDNIGHT, "")
        stamp = pl.concat_str(day, *found[1:], separator=" ").alias(found[-1])
        return store.column(lambda block: block.select(stamp).to_series(), sheet.table)
    if found:
        return sheet.table[found[0]]
    if sheet.rate and sheet.start is not None:
        name = columns.distinct([*sheet.table.columns, "time"])[-1]
        return store.column(lambda rows: rows / sheet.rate, pl.Series(name, store.counted(sheet.table.height)))
    return None


def _from_start(elapsed: pl.Series, start: datetime, unit: float, reading: Reading) -> pl.DataFrame:
    """Stamps, and seconds that keep the steps below a microsecond which stamps lose."""
    origin = pl.Series([start.replace(tzinfo=None) - (start.utcoffset() or timedelta())])
    if start.tzinfo:
        origin = dates.with_offsets(origin.dt.replace_time_zone("UTC"), [start.utcoffset()])
    origin = dates.localised(origin, reading.timezone) if reading.timezone else origin
    seconds, first = elapsed.cast(pl.Float64) * unit, origin.dt.epoch("us")[0]
    stamps = ((seconds * 1e6).round().cast(pl.Int64, strict=False) + first).cast(origin.dtype)
    return pl.DataFrame([stamps, (seconds + first / 1e6).fill_nan(None).alias(SECONDS)])


def like(axis: pl.Series, seconds: pl.Series, known_units: dict[str, str]) -> pl.Series:
    """Seconds as a time column of the same name and kind as `axis`."""
    if axis.dtype.is_numeric():
        return (seconds / unit_in_seconds(axis.name, known_units)).alias(axis.name)
    return (seconds * 1e6).round().cast(pl.Int64).cast(axis.dtype).alias(axis.name)


def is_time(column: pl.Series) -> bool:
    """Whether its name and its values both say that a column of numbers keeps time."""
    if TIME.fullmatch(column.name):
        return _counts_up(column)
    return (
        bool(TIME_WORD.search(column.name))
        and column.dtype.is_numeric()
        and from_number(column.head(1000)).dtype == pl.Datetime
    )


def unit_in_seconds(name: str, known: dict[str, str]) -> float:
    """The unit of a column of elapsed time. Seconds by default."""
    return stated_unit(name, known) or 1


def stated_unit(name: str, known: dict[str, str]) -> float | None:
    """From a row of units, or a name such as `time_ms`."""
    return units.SECONDS.get((known.get(name) or re.split(r"[\W_]+|time", name.lower())[-1]).lower())


def _time_columns(table: pl.DataFrame, reading: Reading, notes: list[str]) -> list[str]:
    wanted = names(reading.time)
    if wanted and (reading.given("time") or all(columns.match(name, table.columns) for name in wanted)):
        return [columns.find(name, table.columns, "--time") for name in wanted]
    taken = {name.casefold() for name in [*names(reading.channels), *reading.targets, reading.group or ""]}
    free = [column for column in table if column.name.casefold() not in taken and column.null_count() < len(column)]
    stamped = [column for column in free if column.dtype.is_temporal() or _holds_stamps(column)]
    varying = [column for column in stamped if (column.head(100_000) != column.first(ignore_nulls=True)).any()]
    clocks = [column.name for column in varying if _is_time_of_day(column)]
    days = [column.name for column in stamped if _is_day(column)]
    if clocks and days:
        return [days[0], clocks[0]]
    counted = [column for column in free if is_time(column)]
    finest = [column for column in varying if column.name not in days] + counted + varying
    for column in [] if finest else free:
        if column.dtype == pl.String and len(column.name) > 1 and TIME.fullmatch(column.name):
            _refuse_stray_words(column)
            notes.append(f"{column.name} is not the time axis, since {_first(column)!r} is no known form of time.")
    return [finest[0].name] if finest else []


def _refuse_stray_words(column: pl.Series) -> None:
    """Dropping a column of times for one word in it would take the recording to be at any rate."""
    if 2 * (words := store.column(columns.not_numbers, column)).sum() < len(column):
        row = words.arg_max() or 0
        raise SensillaError(f"{column.name}, row {row + 1}: {column[row]!r} is not a time. Mend it, or give --missing.")


def _first(column: pl.Series) -> str:
    return str(column.first(ignore_nulls=True)).strip()


def _holds_stamps(column: pl.Series) -> bool:
    return column.dtype == pl.String and bool(dates.is_stamp(_first(column)) or MINUTES.fullmatch(_first(column)))


def _is_day(column: pl.Series) -> bool:
    return not column.head(1000).cast(pl.String).str.replace(MIDNIGHT, "").str.contains(":").any()


def _is_time_of_day(column: pl.Series) -> bool:
    return bool(re.match(r"\d{1,2}:\d\d", _first(column)))


def _counts_up(column: pl.Series) -> bool:
    """Tells time from a temperature that is also called `t`."""
    if not column.dtype.is_numeric() or len(column) < 2:
        return False
    steps = np.sign(np.diff(column.head(store.BLOCK_VALUES).drop_nulls().cast(pl.Float64).to_numpy()))
    forward, backward = (steps > 0).sum(), (steps < 0).sum()
    if len(column.name) == 1:
        return bool(forward > 0.8 * len(steps))
    return bool(backward < 0.1 * forward if len(column.name) == 2 else forward + backward)


def _as_time(axis: pl.Series, reading: Reading, sheet: Sheet) -> pl.Series:
    if axis.dtype.is_numeric():
        unit = stated_unit(axis.name, sheet.units)
        axis = _from_clock_digits(axis) if not unit and _are_clock_digits(axis) else from_number(axis, unit)
    elif isinstance(axis.dtype, pl.Duration):
        return axis.dt.total_nanoseconds() / 1e9
    elif axis.dtype in (pl.Date, pl.Datetime):
        axis = axis.cast(pl.Datetime("us", getattr(axis.dtype, "time_zone", None)))
    elif MINUTES.fullmatch(_first(axis)) or MANY_HOURS.fullmatch(str(axis.last(ignore_nulls=True))):
        return _from_stopwatch(axis)
    else:
        if re.fullmatch(r"\d\d?:\d\d", _first(axis)):
            sheet.notes.append(f"{axis.name} is read as hours and minutes. If it is minutes and seconds, give --rate.")
        axis = dates.parse(axis.cast(pl.String), reading.date_order or sheet.date_order)
    if (zone := ZONE_IN_NAME.search(axis.name)) and axis.dtype == pl.Datetime("us"):
        written = store.column(lambda own: own.dt.strftime("%F %T%.6f") + zone[1], axis)
        axis = dates.parse(written.alias(axis.name), None)
    return dates.localised(axis, reading.timezone) if reading.timezone and axis.dtype == pl.Datetime else axis


def _from_stopwatch(axis: pl.Series) -> pl.Series:
    """25:00:01 or 59:58.5 as seconds. Where the hour is not written, a step back by most of one is the next."""
    fields = axis.str.extract_groups(r"^(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)$").struct.unnest()
    hours, minutes, rest = fields.cast(pl.Float64)
    if (wrong := minutes.is_null() & axis.is_not_null()).any():
        row = int(wrong.arg_true()[0])
        raise SensillaError(f"{axis.name}, row {row + 1}: {axis[row]!r} is not a time of the form {_first(axis)!r}.")
    elapsed = 60 * minutes + rest
    return (_unwrapped(elapsed, 3600) if hours.has_nulls() else 3600 * hours + elapsed).alias(axis.name)


def _are_clock_digits(axis: pl.Series) -> bool:
    """Numbers such as 123519 for 12:35:19 leap by 40 at each minute."""
    head = axis.head(store.BLOCK_VALUES).drop_nulls().cast(pl.Float64).to_numpy()
    if len(head) < 2 or not ((head >= 0) & (head < 240_000) & (head % 100 < 60) & (head % 10_000 < 6000)).all():
        return False
    steps, turns = np.diff(head), np.diff(head // 100) == 1
    return bool(turns.sum() >= 2 and (steps[turns] > 40).all() and 0 < usual_step(steps) < 40)


def _from_clock_digits(axis: pl.Series) -> pl.Series:
    seconds = _unwrapped(axis - axis // 100 * 40 - axis // 10_000 * 2400, 86_400)
    return _rounded(seconds, 0, 1e6, 1).cast(pl.Datetime("us"))


def _unwrapped(seconds: pl.Series, period: int) -> pl.Series:
    return seconds + period * (seconds.forward_fill().diff() < -period / 2).fill_null(False).cum_sum().cast(pl.Int64)


def from_number(axis: pl.Series, unit: float | None = None) -> pl.Series:
    """Epoch numbers, digits such as 20240131093000 and spreadsheet days as stamps. Other numbers are elapsed time."""
    low, high = (math.nan if end is None else float(end) for end in (axis.min(), axis.max()))  # type: ignore[arg-type]
    if 19_700_000_000_000 < low <= high < 21_000_000_000_000 and columns.is_whole(axis):
        stamps = store.column(_from_digits, axis)
        if stamps.null_count() == axis.null_count():
            return stamps
    usual = axis.gather(dates.probes(len(axis))).median()
    if isinstance(usual, float) and usual > 0.99 * high:
        low = usual  # the first stamps may come from a clock that was not yet set
    # A stated unit settles it: 25 minutes of microseconds since boot look like epoch seconds.
    if per_second := epoch_ticks(low, high, unit):
        return _rounded(axis, 0, 1e6 / per_second, 1).cast(pl.Datetime("us", "UTC"))
    step = usual_step(np.abs(np.diff(axis.head(10_000).cast(pl.Float64).to_numpy())))
    is_date = "date" in axis.name.lower() or (0 < step < 1e-4 and not units.in_name(axis.name))
    if is_date and SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1]:
        return _rounded(axis, SPREADSHEET_DAYS[0], 86_400e3, 1000).cast(pl.Datetime("us"))
    return axis


def epoch_ticks(low: float, high: float, unit: float | None) -> float | None:
    """How many make a second, if these numbers count from 1970 to a time between 1989 and 2103."""
    for per_second in [1 / unit] if unit else [1, 1e3, 1e6, 1e9]:
        if 6e8 < low / per_second <= high / per_second < 4.2e9:
            return per_second
    return None


def _from_digits(axis: pl.Series) -> pl.Series:
    return (
        axis.cast(pl.Int64, strict=False).cast(pl.String).str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
    )


def _rounded(axis: pl.Series, origin: float, factor: float, step: int) -> pl.Series:
    """Microseconds, as a whole number of steps."""
    return store.column(
        lambda own: ((own.cast(pl.Float64) - origin) * factor).round().cast(pl.Int64, strict=False) * step, axis
    )
