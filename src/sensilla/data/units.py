"""Units: finding them in names, and converting between them."""

import itertools
import re
from functools import cache, partial
from typing import Any

import polars as pl

from sensilla.data import store
from sensilla.errors import SensillaError

SECONDS = {
    spelling: seconds
    for seconds, spellings in [
        (1e-9, "ns nsec nanos nanoseconds"),
        (1e-6, "us \u00b5s \u03bcs usec \u00b5sec \u03bcsec micros microseconds"),
        (1e-3, "ms msec millis milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "day days"),
    ]
    for spelling in spellings.split()
}
OF_TIME = "|".join(SECONDS)
UNIT = re.compile(
    r"[(\[].*[)\]]|-|%.*|°.*|deg.*|units?|no_units|(?-i:[kmnuµ\u03bcM]?(s|g|m|V|A|W|Wh|Pa|N|Nm|Hz|T|bar|l)|hPa|C|K|F|h)"
    r"|rad|rpm|volts?|[nuµm]?secs?|mins?|hrs?|[^\W\d]{1,7}/[\w^()*²]{1,7}",
    re.IGNORECASE,
)
IN_NAME = re.compile(r"\s*(?:[(\[](?![\d:,]+[)\]])((?:[^()\[\]]|\([^()]*\)){1,16})[)\]]|(?:,| /) (\S{1,8})(?= \(|$))")
# On sensors these usually mean something other than their SI symbols do.
SENSOR_MEANINGS = {"cel": "degC", "m/s2": "m/s^2"}
SENSOR_MEANINGS |= {"g": "standard_gravity", "mg": "millistandard_gravity", "c": "degC", "f": "degF", "dps": "deg/s"}


def in_name(name: str) -> str | None:
    """The unit of `speed (m/s)`, `speed [m/s]` or `speed / m/s`."""
    found = IN_NAME.search(name)
    return (found[1] or found[2]).strip() if found else None


def bare(name: str) -> str:
    return IN_NAME.sub("", name, count=1).strip()


def converted(column: pl.Series, unit: str, wanted: str) -> pl.Series:
    if unit == wanted or not column.dtype.is_numeric():
        return column
    for have, want in itertools.product(_meanings(unit), _meanings(wanted)):
        # Root units keep the radian, so that neither a percentage nor hertz passes for an angle.
        if have.to_root_units().units == want.to_root_units().units:
            zero, one = (type(have)(value, have.units).to(want.units).magnitude for value in (0.0, 1.0))
            return store.column(partial(_scaled, factor=one - zero, offset=zero), column)
    raise SensillaError(
        f"{column.name} is in {unit}, which cannot be converted to {wanted}. "
        f'If you know the factor, give it with --define \'"{column.name}" = "{column.name}" * FACTOR\'.'
    )


def _scaled(column: pl.Series, factor: float, offset: float) -> pl.Series:
    return column.cast(pl.Float64) * factor + offset


def _meanings(unit: str) -> list[Any]:
    spellings = [SENSOR_MEANINGS.get(unit.lower()), unit, unit.lower() if len(unit) > 3 else None]
    meanings = []
    for text in filter(None, spellings):
        if len(text) <= 24 and not re.search(r"\d\d|\d\W*(\^|\*\*)", text):  # pint works out powers, however large
            try:
                meanings.append(_registry().Quantity(1.0, re.sub(r"^deg[. ]+", "deg", text)))
            except Exception:  # pint's parser fails in many ways, and each means "not a unit"
                continue
    return meanings


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
