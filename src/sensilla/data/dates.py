"""Dates and times as people spell them."""

import re
import zoneinfo
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from sensilla.data import store
from sensilla.data.runs import Ints, Runs, changes
from sensilla.errors import SensillaError, first_line

_DATE = r"(?P<first>\d{1,4})(?P<mark>[-/. ])(?P<month>\d{1,2}|[A-Za-z]{3,9})(?P=mark)(?P<last>\d{1,4})"
_SPOKEN = r"(?P<spoken>[A-Za-z]{3,9}) \d{1,2}(?P<comma>,?) \d{4}"
_CLOCK = r"\d{1,2}:\d\d(?P<seconds>:\d\d([.,]\d+)?)?(?P<half> ?[AaPp][Mm])?(?P<zone> ?(Z|UTC|[-+]\d\d(:?\d\d)?))?"
STAMP = re.compile(rf"(?:{_DATE}|{_SPOKEN})?(?P<clock>(?P<join>^|T|,? +){_CLOCK})?")
MANY = 1000
REST, IN_MINUTE = "__rest", "__in_minute"
PLAUSIBLE_MICROSECONDS = (-(10**16), 10**17)  # from 1653 to 5138


def is_stamp(text: str) -> bool:
    return bool(text and STAMP.fullmatch(text))


def parse(text: pl.Series, order: str | None) -> pl.Series:
    """Text as time stamps. Those with an offset keep it, and the others have no zone."""
    if len(text) <= MANY or not (split := Split.of(text.name, text[0] or "")):
        return _parsed(text, order, range(len(text)))
    return split.stamps(text, (block.to_frame().with_columns(split.parts) for block in store.blocks(text)), order)


@dataclass(frozen=True)
class Split:
    """Stamps as a minute and its seconds. The minute seldom changes, and numbers parse ten times faster than dates."""

    cut: int  # where the seconds begin, from the end if negative
    parts: list[pl.Expr]  # a hash of all but the seconds, and the seconds

    @classmethod
    def of(cls, name: str, example: str) -> "Split | None":
        if not ((shape := STAMP.fullmatch(example)) and shape["seconds"]):
            return None
        start, end = shape.start("seconds") + 1, shape.end("seconds")
        cell, after = pl.col(name).str, len(example) - end
        if len(shape["first"] or "") == 4 and not after:  # the minute has a fixed width, and the fraction may not
            cut, seconds = start, cell.slice(start)
        else:
            cut, seconds = start - len(example), cell.slice(start - len(example), end - start)
        rest = cell.head(cut).hash() ^ cell.tail(after).hash() if after else cell.head(cut).hash()
        seconds = seconds.str.replace(",", ".", literal=True) if "," in shape["seconds"] else seconds
        return cls(cut, [rest.alias(REST), seconds.cast(pl.Float64, strict=False).alias(IN_MINUTE)])

    def stamps(self, text: pl.Series, blocks: Iterable[pl.DataFrame], order: str | None) -> pl.Series:
        """`blocks` hold the text in order, each with the `parts`."""
        ticks, rows, done = store.array((len(text),), np.int64), [], 0
        for block in blocks:
            rows.append(done + self._openings(block, text.name, ticks[done : done + block.height]))
            done += block.height
        low = np.concatenate(rows)
        stamps = _parsed(text.gather(low), order, low)
        minutes = Runs(low, stamps.to_physical().fill_null(0).to_numpy() - ticks[low], len(text))
        for part in store.ranges(len(text)):
            ticks[part] += minutes.spread(part)
        whole = pl.Series(text.name, ticks).cast(stamps.dtype)
        if not stamps.has_nulls():
            return whole
        known = pl.Series(minutes.holding(stamps.is_not_null().to_numpy()).spread())
        return pl.select(pl.when(known).then(whole)).to_series()

    def _openings(self, block: pl.DataFrame, name: str, ticks: Ints) -> Ints:
        """The rows that must be parsed in full. Sets `ticks` to every row's microseconds within its minute."""
        seconds, opens = block[IN_MINUTE].to_numpy(), changes(block[REST].to_numpy())
        if not (seconds.min() >= 0 and seconds.max() < 60):
            odd = ~((seconds >= 0) & (seconds < 60))
            seconds, opens = np.where(odd, 0, seconds), opens | odd | np.roll(odd, 1)
        np.multiply(seconds, 1e6 + 1e-7, ticks, casting="unsafe")  # or 0.29 s would be cut to 289,999 µs
        low = np.flatnonzero(opens)
        leading = block[name].gather(low[np.diff(low, append=block.height) > 1])
        return low if leading.str.head(self.cut).str.contains(r"\d:\d\d:$").all() else np.arange(block.height)


def _parsed(text: pl.Series, order: str | None, rows: Sequence[int] | Ints) -> pl.Series:
    text = text.str.strip_chars()
    text = text.replace("", None) if (text == "").any() else text
    first = text.first(ignore_nulls=True)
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
    if (
        shape["mark"] == "/"
        and len(whole) > 1
        and "ymd" in whole
        and 2 * _span(whole["ymd"]) >= _span(next(iter(whole.values())))
    ):
        del whole["ymd"]  # so rare a spelling needs evidence
    stamps = _only_reading(whole, text, has_clock=bool(shape["clock"]))
    if not (shape["first"] or shape["spoken"]):  # a time of day that falls back by hours has passed midnight
        steps = stamps.forward_fill().to_physical().diff().fill_null(0)
        ahead = -1 if (steps < 0).sum() > (steps > 0).sum() else 1
        days = (steps * ahead < -12 * 3_600e6).cum_sum().cast(pl.Int64) * ahead
        stamps = (stamps.to_physical() + days * 86_400_000_000).cast(stamps.dtype)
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
        orders += [] if four_digits or by_name else ["ymd"]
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
    if all(other.equals(best) or (has_clock and _leaps(other, best)) for other in others):
        return best
    choices = " or ".join(f"--date-order {name}" for name in readings)
    raise SensillaError(f"{text.name}: day and month cannot be told apart in {text.drop_nulls()[0]!r}. Give {choices}.")


def _leaps(stamps: pl.Series, best: pl.Series) -> bool:
    """Whether it has a month's step where the best reading just runs on. Sessions on separate days show nothing."""
    steps, own = (values.drop_nulls().to_physical().diff().abs() for values in (best, stamps))
    runs_on = steps <= max(3_600e6, 4 * float(steps.median() or 0))  # type: ignore[arg-type]
    return _span(stamps) > 2 * _span(best) and bool((runs_on & (own > 2 * steps)).any())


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
