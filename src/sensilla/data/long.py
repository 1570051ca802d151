"""Long format: a row is one reading, with a tag that says of which channel."""

import re

import polars as pl

from sensilla.data import clock, columns, dates, tracks, units
from sensilla.data.recordings import SECONDS, Reading, Sheet
from sensilla.data.tracks import Track
from sensilla.errors import SensillaError, count, listing
from sensilla.options import names

TAG = re.compile(
    r"_?(tag|entity|field|variable|name|sensor|metric|signal|channel|register|parameter|item|topic|point|key)"
    r"([ _-]?(id|name))?",
    re.IGNORECASE,
)
VALUE = re.compile(r"_?(value|val|state|reading|measurement)", re.IGNORECASE)
MAX_TAGS = 10_000


def widen(sheet: Sheet, reading: Reading) -> bool:
    """Gives each tag a column, if the sheet is in long format. Returns whether it was."""
    forced = "long" in (sheet.layout, reading.layout if reading.given("layout") else None)
    if not forced and reading.layout == "series" and reading.given("layout"):
        return False
    table, sheet.layout = sheet.table, "series"
    named = {columns.match(name or "", table.columns) for name in [reading.group, reading.per, *names(reading.series)]}
    series = [
        c.name
        for c in table
        if c.name in named or any(columns.names_things(c, kind) for kind in (columns.GROUP, columns.SERIES))
    ]
    target = columns.match(reading.target or "", table.columns)
    labels = [name for name in table.columns if name == target or columns.LABEL.fullmatch(name)]
    free = table.drop(*series, *labels, SECONDS, sheet.time or SECONDS, strict=False)
    found = _tag_and_value(table, free, series, forced) if sheet.time else None
    if found is None:
        if forced:
            raise SensillaError("--layout long needs a time column, a column of tags and a column of values.")
        return False
    tag, value = found
    table = table.drop_nulls(tag).cast({tag: pl.String})
    if quality := columns.match("quality", free.columns):
        bad = table[quality].cast(pl.String).str.contains("(?i)^bad").fill_null(False)
        table = table.with_columns(pl.when(~bad).then(value).alias(value))
        sheet.notes += [f"{count(int(bad.sum()), 'reading')} of bad quality count as missing."] if bad.any() else []
    if table[tag].n_unique() > MAX_TAGS:
        raise SensillaError(f"{tag} names more than the limit of {MAX_TAGS:,} channels.")
    sheet.units = {name: unit for name, unit in sheet.units.items() if name != value} | _units(table, free.columns, tag)
    parts = table.partition_by(series) if series else [table]
    wide = pl.concat([_wide(part, tag, value, series, labels) for part in parts], how="diagonal_relaxed")
    assert sheet.time
    sheet.stored_rows = sheet.table.height if len(parts) == 1 else None
    sheet.table = wide.with_columns(clock.like(table[sheet.time], wide[SECONDS], sheet.units))
    sheet.notes.append(f"Read as long format: {tag} names {count(table[tag].n_unique(), 'channel')}. See --layout.")
    return True


def _tag_and_value(table: pl.DataFrame, free: pl.DataFrame, series: list[str], forced: bool) -> tuple[str, str] | None:
    """Plain names settle it. Otherwise one column of numbers must have stamps that a column of words tells apart."""
    numbers = [c.name for c in free if c.dtype.is_numeric() and not columns.IDENTIFIER.fullmatch(c.name)]
    value = next((name for name in free.columns if VALUE.fullmatch(name)), None)
    if not forced and any(free.schema[name].is_float() for name in numbers if name != (value or numbers[0])):
        return None
    tag = next((name for name in free.columns if TAG.fullmatch(name) and name != value), None)
    if tag and value and (forced or not free.schema[tag].is_float()):
        # Words that follow each other in long runs, and never take turns, are classes.
        in_time = table.select(tag, SECONDS).sort(SECONDS, maintain_order=True)[tag]
        return (tag, value) if forced or not 1 < len(in_time.rle()) <= len(in_time) / 8 else None
    if len(numbers) != 1:
        return None
    head = table.head(20_000)
    stamps = head.n_unique([SECONDS, *series])
    words = [
        name for name in free.columns if free.schema[name] == pl.String and head[name].n_unique() * 2 <= head.height
    ]
    words = [name for name in words if not dates.is_stamp(head[name].drop_nulls().first() or "")]  # type: ignore[arg-type]
    telling = [name for name in words if head.n_unique([SECONDS, *series, name]) > 0.95 * head.height]
    if not telling or (stamps > 0.75 * head.height and not forced):
        return None
    return min(telling, key=lambda name: not TAG.fullmatch(name)), numbers[0]


def _units(table: pl.DataFrame, candidates: list[str], tag: str) -> dict[str, str]:
    """From a column that gives each tag one unit."""
    for name in candidates:
        if name != tag and table.schema[name] == pl.String:
            pairs = table.select(tag, name).drop_nulls().unique(maintain_order=True)
            if pairs.height and (
                re.match("_?unit", name, re.IGNORECASE) or all(map(units.UNIT.fullmatch, pairs[name]))
            ):
                if len(mixed := pairs.filter(pl.col(tag).is_duplicated())):
                    raise SensillaError(
                        f"{mixed[tag][0]} comes in several units: {listing(mixed[name].unique().sort())}."
                    )
                return dict(pairs.rows())
    return {}


def _wide(part: pl.DataFrame, tag: str, value: str, series: list[str], labels: list[str]) -> pl.DataFrame:
    pieces = part.select(SECONDS, tag, value).partition_by(tag)
    titles = columns.distinct([*part.columns, *(own[tag][0] for own in pieces)])[part.width :]
    merged = tracks.merge([
        Track(own[SECONDS].to_numpy(), columns.typed(own[value]).alias(title).to_frame())
        for own, title in zip(pieces, titles, strict=True)
    ])  # fmt: skip
    about = part.select(SECONDS, *series, *labels).sort(SECONDS, maintain_order=True)
    return merged.sort(SECONDS, maintain_order=True).join_asof(about, on=SECONDS, strategy="nearest")
