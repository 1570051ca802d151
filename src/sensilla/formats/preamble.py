"""What the lines above a table say about its time: a start, a rate, the order of dates."""

import re
from datetime import datetime

import polars as pl

from sensilla.data import columns, dates
from sensilla.data.units import SECONDS
from sensilla.errors import SensillaError

_NUMBER = r"(?P<number>[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)(?![\d:/-])"
_IS = r"""[ _]*(?:[(\[]?(?P<before>[a-zµ/]+)[)\]]?)?["']?[ \t]*[:=,;\t ][ \t"']*"""
_KEY = r"(?<![a-z])"
RATE = re.compile(
    rf"{_KEY}(?:sampl\w*[ _]?(?:rate|freq\w*)|scan rate|data rate|(?<![a-z] )(?:rate|fs)|at(?= [\d.]+ ?k?hz)){_IS}"
    rf"{_NUMBER} ?(?P<after>[a-z/]*)",
    re.IGNORECASE,
)
STEP = re.compile(
    rf"{_KEY}(?:(?:sampl\w*|logging|time)[ _]?(?:interval|period|step)|(?<![a-z] )(?:interval|x?increment|dt)){_IS}"
    rf"{_NUMBER} ?(?P<after>[a-zµ]*)",
    re.IGNORECASE,
)
START = re.compile(
    rf"{_KEY}(?:(?:start|begin)\w*(?:[ _](?:date|time|at))*|^[# ]*date(?:[ _/]?time)?|^[# ]*time)"
    r"[ \t\"]*[:=,;\t ][ \t\"]*(?P<value>[-+\w.:/ ]+)",
    re.IGNORECASE | re.MULTILINE,
)
DATE_ORDER = re.compile(r"\b(?:(?P<dmy>dd?[-./]mm?[-./]yy)|(?P<mdy>mm?[-./]dd?[-./]yy))", re.IGNORECASE)
PER_SECOND = {"": 1, "hz": 1, "sps": 1, "s/s": 1, "sa/s": 1, "khz": 1e3, "ks/s": 1e3, "ksa/s": 1e3, "mhz": 1e6}
PER_SECOND |= {"samples/s": 1, "samples/sec": 1, "samples/min": 1 / 60, "/min": 1 / 60, "samples/h": 1 / 3600}
PER_SECOND |= {"ms/s": 1e6, "msa/s": 1e6, "gs/s": 1e9, "gsa/s": 1e9}


def rate(text: str, decimal_comma: bool | None) -> float | None:
    text = re.sub(r"(?i)((?:interval|period)\W+)(\d+):(\d\d):(\d\d)", _in_seconds, text)
    for pattern, units in [(RATE, PER_SECOND), (STEP, SECONDS | {"": 1})]:
        for found in pattern.finditer(text):
            factor = units.get((found["before"] or found["after"]).lower())
            is_thousands = not decimal_comma and columns.THOUSANDS.fullmatch(found["number"])
            value = float(found["number"].replace(",", "" if is_thousands else ".")) * (factor or 0)
            if 0 < value < 1e15:
                return value if pattern is RATE else 1 / value
    return None


def _in_seconds(found: re.Match[str]) -> str:
    return f"{found[1]}{3600 * int(found[2]) + 60 * int(found[3]) + int(found[4])}"


def date_order(text: str) -> str | None:
    found = DATE_ORDER.search(text)
    return found.lastgroup if found else None


def start(text: str, order: str | None) -> datetime | float | None:
    """A stamp, perhaps as a date and a time apart, or an offset in seconds. An unclear date is no start."""
    values = [found["value"].strip() for found in START.finditer(text)]
    stamps = [value for value in values if dates.is_stamp(value)]
    day = next((stamp for stamp in stamps if not re.match(r"\d{1,2}:", stamp)), None)
    time = next((stamp for stamp in stamps if re.match(r"\d{1,2}:", stamp)), None)
    if day and (time or ":" in day):
        try:
            return dates.parse(pl.Series([day if ":" in day else f"{day} {time}"]), order)[0]
        except SensillaError:
            return None
    offsets = pl.Series(values, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    return offsets.filter(offsets.is_finite()).first()  # type: ignore[return-value]
