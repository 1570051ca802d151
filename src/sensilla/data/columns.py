"""Finding columns by name, telling what a name means, and giving text its type."""

import fnmatch
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from sensilla.data import dates, store
from sensilla.data.recordings import Reading
from sensilla.errors import SensillaError, unknown
from sensilla.options import names

NO_READING = ["", "na", "n/a", "nan", "-nan", "null", "none", "nil", "-", "--", "?", "unavailable", "unknown"]
NO_READING += ["#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"]

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")

_ID = r"(?:[ _-]?(?:id|no|nr|num|number|name|code))?"
# The alternatives are in order of preference, for data that has several.
GROUP = re.compile(
    r"(?:(subject|subj|user|person|participant|patient|volunteer|wearer|speaker|animal)"
    rf"|(machine|asset|engine|turbine|vehicle|unit(?=.))|(device)|(group)){_ID}",
    re.IGNORECASE,
)
SERIES = re.compile(rf"(recording|run|trial|session|series|segment|experiment|take|case|own_file){_ID}", re.IGNORECASE)
LABEL = re.compile(rf"(.*[ _-])?(label|class|target){_ID}|activity[ _-]?id", re.IGNORECASE)
IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?(id|uuid|index|idx|serial)|unnamed: \d+)|.*[a-z](Id|ID)")


def match(name: str, columns: Iterable[str]) -> str | None:
    """The column of that name, or the only one that differs from it just in letter case."""
    columns = list(columns)
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def find(name: str, columns: Sequence[str], option: str) -> str:
    found = match(name, columns)
    if found is None:
        raise unknown("column", name, [column for column in columns if not column.startswith("__")], option)
    return found


def is_wildcard(name: str) -> bool:
    return "*" in name or "?" in name


def expand(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that a name or a wildcard stands for."""
    if found := match(name, columns):
        return [found]
    wildcard = name.casefold().replace("[", "[[]")  # brackets hold units, not character classes
    return [column for column in columns if fnmatch.fnmatchcase(column.casefold(), wildcard)]


def numbered(count: int) -> list[str]:
    return [f"c{number}" for number in range(1, count + 1)]


def distinct(titles: Iterable[str]) -> list[str]:
    """The titles, with a number after each repeat."""
    unique: dict[str, None] = {}
    for title in titles:
        options = itertools.chain([title], (f"{title}_{number}" for number in itertools.count(2)))
        unique[next(name for name in options if name not in unique)] = None
    return list(unique)


def for_nameless(width: int, reading: Reading) -> list[str]:
    """The names of columns that came without any."""
    given = names(reading.columns)
    if given and len(given) != width:
        if reading.given("columns"):
            raise SensillaError(f"{len(given)} column names were given, but it has {width} columns.")
        given = [name for name in given if name not in reading.targets]  # new files need not have it
        if len(given) != width:
            raise SensillaError(f"it has {width} columns, but the model expects {reading.columns}. Give --columns.")
    return distinct(given) or numbered(width)


def is_whole(column: pl.Series) -> bool:
    if not column.dtype.is_float():
        return column.dtype.is_integer()
    blocks = (column[part].drop_nulls().drop_nans() for part in store.ranges(len(column)))
    return all(((values == values.floor()) & (values.abs() < 2**53)).all() for values in blocks)


def as_names(column: pl.Series) -> pl.Series:
    """A column of classes or keys in one spelling: 3.0 is 3, and NaN is no value."""
    if column.dtype in (pl.Int64, pl.String, pl.Boolean):
        return column
    kind = pl.Int64 if is_whole(column) else column.dtype if column.dtype.is_float() else pl.String
    return store.column(
        lambda own: (own.fill_nan(None) if own.dtype.is_float() else own).cast(kind, strict=False), column
    )


def in_one_spelling(column: pl.Series) -> tuple[pl.Series, dict[Any, Any]]:
    """Classes as they are most often written, and the other spellings that were replaced."""
    column = as_names(column)
    uses = column.rle().struct.unnest().drop_nulls().group_by("value").sum().sort("len", "value", descending=True)
    usual: dict[str, Any] = {}
    others = {name: first for name in uses["value"] if (first := usual.setdefault(class_key(name), name)) != name}
    return store.column(lambda own: own.replace(others), column) if others else column, others


def class_keys(column: pl.Series) -> pl.Series:
    values = column.unique().drop_nulls()
    return column.replace_strict(values, [class_key(value) for value in values], default=None, return_dtype=pl.String)


def class_key(name: Any) -> str:
    """What spellings of one class share. Single letters keep their case: `a` and `A` are often two codes."""
    text = str(int(name) if isinstance(name, float) and name.is_integer() else name)
    text = re.sub(r"(?<=[^\W\d]{2})\.$", "", unicodedata.normalize("NFKC", text).strip(" \t\n\0"))
    return text.casefold() if len(text) > 1 else text


def names_things(column: pl.Series, kind: re.Pattern[str]) -> bool:
    """Whether a column is named like a group or a series, and holds names, not measurements."""
    return bool(kind.fullmatch(column.name)) and (not column.dtype.is_float() or is_whole(column))


def not_numbers(text: pl.Series) -> pl.Series:
    """Which cells hold something that is neither a number nor a usual word for 'no reading'."""
    return (text.cast(pl.Float64, strict=False).is_null() & ~text.str.to_lowercase().is_in(NO_READING)).fill_null(False)


def typed(column: pl.Series) -> pl.Series:
    """Text as numbers where every cell allows it. Words such as 'none' stay in a column of words."""
    if column.dtype != pl.String or (len(column) > 1000 and dates.is_stamp(column[0])):
        return column  # stamps are many and long, and are tidied as they are parsed
    if any((block.str.strip_chars() != block).any() or (block == "").any() for block in store.blocks(column)):
        column = store.column(lambda text: text.str.strip_chars().replace("", None), column)
    for spelt in (lambda text: text, _respelt):
        if not any(not_numbers(spelt(text)).any() for text in itertools.chain([column[:64]], store.blocks(column))):
            numbers = store.table(as_numbers(spelt(text)).to_frame() for text in store.blocks(column)).to_series()
            return column if numbers.null_count() == len(numbers) else numbers
    return column


def as_numbers(text: pl.Series) -> pl.Series:
    """Whole numbers stay whole, since a float would round a long identifier."""
    numbers, whole = text.cast(pl.Float64, strict=False), text.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == numbers.null_count() else numbers


def _respelt(text: pl.Series) -> pl.Series:
    """Numbers as spreadsheets show them, with thousands, wide digits or other minus signs, as plain ones."""
    text = (
        text.str.normalize("NFKC")
        .str.replace("\u2212", "-")
        .str.replace(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", "-${1}${2}")
    )
    return text.zip_with(~text.str.contains(f"^{THOUSANDS.pattern}$").fill_null(False), text.str.replace_all(",", ""))
