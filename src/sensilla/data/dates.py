"""Dates and times as people spell them."""

import re
import zoneinfo
from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from sensilla.data import store
from sensilla.data.runs import Ints, Runs
from sensilla.errors import SensillaError, first_line

_DATE = r"(?P<first>\d{1,4})(?P<mark>[-/. ])(?P<month>\d{1,2}|[A-Za-z]{3,9})(?P=mark)(?P<last>\d{1,4})"
_SPOKEN = r"(?P<spoken>[A-Za-z]{3,9}) \d{1,2}(?P<comma>,?) \d{4}"
_CLOCK = r"\d{1,2}:\d\d(?P<seconds>:\d\d([.,]\d+)?)?(?P<half> ?[AaPp][Mm])?(?P<zone> ?(Z|UTC|[-+]\d\d(:?\d\d)?))?"
STAMP = re.compile(rf"(?:{_DATE}|{_SPOKEN})?(?P<clock>(?P<join>^|T|,? +){_CLOCK})?")
MANY = 1000
PLAUSIBLE_MICROSECONDS = (-(10**16), 10**17)  # from 1653 to 5138


def is_stamp(text: str) -> bool:
    return bool(text and STAMP.fullmatch(text))


def parse(text: pl.Series, order: str | None) -> pl.Series:
    """Text as time stamps. Those with an offset keep it, and the others have no zone."""
    shape = STAMP.fullmatch(text[0] or "") if len(text) > MANY else None
    if not (shape and shape["seconds"]):
        return _parsed(text, order, range(len(text)))
    # Within a minute only the seconds change, and numbers parse ten times faster than dates.
    ticks, rows = store.array((len(text),), np.int64), []
    for part in store.ranges(len(text)):
        low, ticks[part] = _by_minute(text[part], shape)
        rows.append(part.start + low)
    low = np.concatenate(rows)
    stamps = _parsed(text.gather(low), order, low)
    minutes = Runs(low, stamps.to_physical().fill_null(0).to_numpy() - ticks[low], len(text))
    for part in store.ranges(len(text)):
        ticks[part] += minutes.spread(part)
    ticked = pl.Series(text.name, ticks).cast(stamps.dtype)
    if not stamps.has_nulls():
        return ticked
    return pl.select(
        pl.when(pl.Series(minutes.holding(stamps.is_not_null().to_numpy()).spread())).then(ticked)
    ).to_series()


def _by_minute(text: pl.Series, shape: re.Match[str]) -> tuple[Ints, Ints]:
    """The rows that must be parsed in full, and every row's microseconds within its minute."""
    start, end = shape.start("seconds") + 1, shape.end("seconds")
    cell, after = pl.col(text.name).str, len(shape.string) - end
    if len(shape["first"] or "") == 4 and not after:  # the minute has a fixed width, and the fraction may not
        minute, seconds = cell.head(start), cell.slice(start)
    else:
        minute, seconds = cell.head(start - end - after), cell.slice(start - end - after, end - start)
    steady = [minute, cell.tail(after)] if after else [minute]
    number = seconds.str.replace(",", ".", literal=True) if "," in shape["seconds"] else seconds
    changed, values = text.to_frame().select(
        changed=pl.any_horizontal(own.ne_missing(own.shift()) for own in steady),
        values=number.cast(pl.Float64, strict=False),
    )
    exact = values.to_numpy()
    if not (exact.min() >= 0 and exact.max() < 60):
        odd = ~values.is_between(0, 60, closed="left").fill_null(False)
        changed, exact = changed | odd | odd.shift(fill_value=False), values.set(odd, 0).to_numpy()
    low = np.union1d([0], changed.arg_true().to_numpy().astype(np.int64))
    opening = text.gather(low[np.diff(low, append=len(text)) > 1]).to_frame()
    if not opening.select(minute.str.contains(r"\d:\d\d:$").all()).item():
        low = np.arange(len(text))
    return low, (exact * 1e6 + 1e-4).astype(np.int64)


def _parsed(text: pl.Series, order: str | None, rows: Sequence[int] | Ints) -> pl.Series:
    text = text.str.strip_chars().replace("", None)
    first = text.drop_nulls().first()
    shape = STAMP.fullmatch(str(first))
    if not shape:
        raise SensillaError(f"{text.name}: {first!r} is not a date or a time. Write it like 2024-01-31 14:05:00.")
    readings = {name: _strptime(text, layout, shape) for name, layout in _layouts(shape, order).items()}
    whole = {name: stamps for name, stamps in readings.items() if stamps.null_count() == text.null_count()}
    if not whole:
        closest = min(readings.values(), key=pl.Series.null_count)
        row = int((closest.is_null() & text.is_not_null()).arg_true()[0])
        raise SensillaError(
            f"{text.name}, row {rows[row] + 1}: {text[row]!r} is not a valid time of the form {first!r}."
        )
    stamps = _only_reading(whole, text, has_clock=bool(shape["clock"]))
    if not (shape["first"] or shape["spoken"]):  # a time of day that falls back by hours has passed midnight
        days = (stamps.forward_fill().diff() < timedelta(hours=-12)).fill_null(False).cum_sum()
        stamps = (stamps.to_physical() + days.cast(pl.Int64) * 86_400_000_000).cast(stamps.dtype)
    return with_offsets(stamps, [_offset(cell) for cell in text.gather(probes(len(text)))]) if shape["zone"] else stamps


def _offset(stamp: str | None) -> timedelta | None:
    found = re.search(r"([-+])(\d\d):?(\d\d)?$", stamp or "")
    return (
        timedelta(hours=int(found[1] + found[2]), minutes=int(found[1] + (found[3] or "0"))) if found else timedelta()
    )


def probes(rows: int) -> list[int]:
    return sorted({step * (rows - 1) // 32 for step in range(33)}) if rows else []


def with_offsets(stamps: pl.Series, offsets: list[timedelta | None]) -> pl.Series:
    """Instants in a zone that has these offsets at the `probes`, so that they read as they were written."""
    known = [pair for pair in zip(stamps.gather(probes(len(stamps))), offsets, strict=True) if pair[0]]

    def zones() -> Iterator[str]:
        yield "UTC"
        yield from (f"Etc/GMT{hours:+}" for hours in range(-14, 13) if hours)
        yield from sorted(zone for zone in zoneinfo.available_timezones() if "/" in zone)

    for zone in zones():
        if all(instant.astimezone(zoneinfo.ZoneInfo(zone)).utcoffset() == offset for instant, offset in known):
            return stamps.dt.convert_time_zone(zone)
    return stamps


def _layouts(shape: re.Match[str], order: str | None) -> dict[str, str]:
    """The strptime layouts that the date in this stamp may have."""
    if shape["spoken"]:
        return {"mdy": f"%B %d{shape['comma']} %Y"}
    if not shape["first"]:
        return {"": ""}
    four_digits = len(shape["first"]) > 2 or len(shape["last"]) > 2
    by_name = shape["month"].isalpha()
    if len(shape["first"]) > 2:
        orders = ["ymd"]
    elif order and not (four_digits and order == "ymd") and not (by_name and order == "mdy"):
        orders = [order]
    else:
        orders = ["dmy"] if by_name or shape["mark"] == "." else ["dmy", "mdy"]
        orders += [] if four_digits or by_name or shape["mark"] == "/" else ["ymd"]
    fields = {"d": "%d", "m": "%B" if by_name else "%m", "y": "%Y" if four_digits else "%y"}
    return {name: shape["mark"].join(fields[letter] for letter in name) for name in orders}


def _strptime(text: pl.Series, date: str, shape: re.Match[str]) -> pl.Series:
    hours = "%I" if shape["half"] else "%H"
    digits = len(shape["seconds"] or "") - 4
    # A layout of fixed width parses several times faster. Stamps that differ from the first are caught below.
    seconds = {-4: "", -1: ":%S", 3: ":%S%.3f", 6: ":%S%.6f", 9: ":%S%.9f"}.get(digits, ":%S%.f")
    half = (shape["half"] or "")[:-2] + "%p" if shape["half"] else ""
    zone = "%#z" if shape["zone"] else ""
    join = shape["join"] if date and shape["clock"] else " "
    if not date:  # times of day alone: any day will do
        text, date = ("1970-01-01 " + text).alias(text.name), "%Y-%m-%d"
    if "," in (shape["seconds"] or ""):
        text = text.str.replace(r"(:\d\d),", "${1}.")
    if zone and shape["zone"][0] in " U":
        text = text.str.replace(" ?UTC$", "Z").str.replace(r" (Z|[-+][\d:]+)$", "${1}")
    layout = f"{date}{join}{hours}:%M{seconds}{half}{zone}"
    stamps = text.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    if stamps.null_count() > text.null_count():  # spreadsheets drop a midnight or zero seconds
        clocks = [f"{date}{join}{hours}:%M{seconds}{half}{zone}" for seconds in (":%S%.f", "")]
        for other in clocks if zone else [*clocks, date]:
            stamps = stamps.fill_null(text.str.to_datetime(other, time_unit="us", strict=False, cache=False))
    absurd = ~stamps.to_physical().is_between(*PLAUSIBLE_MICROSECONDS).fill_null(True)
    return stamps.set(absurd, None) if absurd.any() else stamps


def _only_reading(readings: dict[str, pl.Series], text: pl.Series, has_clock: bool) -> pl.Series:
    """Of two valid readings, a log that runs past midnight leaps a month in the wrong one."""
    best, *others = sorted(readings.values(), key=_span)
    if all(other.equals(best) or (has_clock and _span(other) > 2 * _span(best)) for other in others):
        return best
    choices = " or ".join(f"--date-order {name}" for name in readings)
    raise SensillaError(f"{text.name}: day and month cannot be told apart in {text.drop_nulls()[0]!r}. Give {choices}.")


def _span(stamps: pl.Series) -> timedelta:
    return stamps.max() - stamps.min()  # type: ignore[operator,return-value]


def localised(stamps: pl.Series, zone: str) -> pl.Series:
    """Stamps in a zone. In the hour that autumn repeats, their order tells the two passes apart."""
    try:
        if stamps.dtype.time_zone:  # type: ignore[attr-defined]
            return stamps.dt.convert_time_zone(zone)
        return store.table(_in_zone(stamps, zone)).to_series()
    except pl.exceptions.PolarsError as error:
        raise SensillaError(f"--timezone {zone}: {first_line(error)}") from error


def _in_zone(stamps: pl.Series, zone: str) -> Iterator[pl.DataFrame]:
    latest = stamps.clear()
    for block in store.blocks(stamps):
        reached = pl.concat([latest, block]).cum_max().forward_fill()
        again, latest = (block <= reached.shift().tail(len(block))).fill_null(False), reached.tail(1)
        which = pl.select(pl.when(again).then(pl.lit("latest")).otherwise(pl.lit("earliest"))).to_series()
        yield block.dt.replace_time_zone(zone, ambiguous=which).to_frame()


def in_zone_of(axis: pl.Series, stamps: pl.Series, order: str | None) -> pl.Series:
    """Stamps from a labels file or a condition, made comparable with the data's time column."""
    stamps = parse(stamps, order) if stamps.dtype == pl.String else stamps
    stamps = stamps.cast(pl.Datetime("us")) if stamps.dtype == pl.Date else stamps.dt.cast_time_unit("us")
    if zone := axis.dtype.time_zone:  # type: ignore[attr-defined]
        return localised(stamps, zone)
    if stamps.dtype.time_zone:  # type: ignore[attr-defined]
        raise SensillaError(f"{stamps.name} has a time zone, but {axis.name} in the data has none. Give --timezone.")
    return stamps
