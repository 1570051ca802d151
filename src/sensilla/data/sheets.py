"""From one sheet per file to one table: names, missing-value codes, sensors side by side."""

import math
import os
from collections import Counter, defaultdict
from pathlib import PurePath

import polars as pl

from sensilla.data import clock, columns, store, tracks, units
from sensilla.data.recordings import CASE, SECONDS, Reading, Sheet
from sensilla.data.tracks import Track
from sensilla.errors import SensillaError, listing, located
from sensilla.options import joined, names


def rename(sheet: Sheet, pairs: dict[str, str]) -> None:
    if clash := [name for name, uses in Counter(pairs.get(c, c) for c in sheet.table.columns).items() if uses > 1]:
        raise SensillaError(f"two columns would be named {clash[0]!r}.")
    sheet.table = sheet.table.rename(pairs)
    sheet.units = {pairs.get(name, name): unit for name, unit in sheet.units.items()}
    sheet.time = sheet.time and pairs.get(sheet.time, sheet.time)


def renamings(reading: Reading) -> dict[str, str]:
    pairs = {}
    for text in reading.rename:
        for item in names(text) if text.count("=") > 1 else [text]:
            old, equals, new = item.rpartition("=")
            if not (equals and old.strip() and new.strip()):
                raise SensillaError(f"--rename {item!r} must read OLD=NEW.")
            pairs[old] = new.strip()
    return pairs


def apply_names(sheet: Sheet, reading: Reading) -> None:
    """`--rename`, and units from names such as `speed (m/s)`."""
    sheet.units = {name: unit for name in sheet.table.columns if (unit := units.in_name(name))} | sheet.units
    pairs = {
        found: new for old, new in renamings(reading).items() if (found := columns.match(old, sheet.table.columns))
    }
    for name in {"file", "row"} & set(sheet.table.columns) - set(pairs):
        if name in [
            reading.target,
            reading.group,
            *names(reading.series),
            *names(reading.channels),
            *names(reading.time),
        ]:
            raise SensillaError(f"its column {name} has the name of one that Sensilla adds. Give --rename {name}=NEW.")
        pairs[name] = f"own_{name}"
        sheet.notes.append(f"The column {name} is renamed own_{name}, since Sensilla adds one of that name.")
    rename(sheet, pairs)


def apply_missing(sheet: Sheet, reading: Reading) -> None:
    """Makes every kind of 'no reading' a null, and gives text columns their type."""
    codes = defaultdict(list)
    for item in reading.missing:
        name, _, value = item.rpartition("=")
        if not name or columns.match(name, sheet.table.columns):
            codes[name and columns.match(name, sheet.table.columns)].append(value.strip())
    # A sum is the quickest test for NaN and infinities.
    sums = sheet.table.select(pl.selectors.float().sum())
    clean = {own.name for own in sums if math.isfinite(own[0]) and not codes[""] + codes[own.name]} | {CASE}
    sheet.table = pl.DataFrame(
        [own if own.name in clean else _cleaned(own, codes[""] + codes[own.name]) for own in sheet.table]
    )


def _cleaned(column: pl.Series, codes: list[str]) -> pl.Series:
    if column.dtype in (pl.Categorical, pl.Enum, pl.Decimal):
        column = column.cast(pl.Float64 if column.dtype == pl.Decimal else pl.String)
    if column.dtype == pl.String and codes:
        column = store.column(lambda text: text.str.strip_chars().replace(codes, None), column)
    column = columns.typed(column)
    if not (column.dtype.is_float() or (column.dtype.is_integer() and codes)):
        return column
    kind = column.dtype if column.dtype.is_float() else pl.Float64
    numbers = pl.Series(codes, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().cast(kind).to_list()
    usable = store.column(lambda own: own.cast(kind).is_finite() & ~own.cast(kind).is_in(numbers), column)
    return pl.select(pl.when(usable).then(column)).to_series()  # which copies no value


def merge_sensors(sheets: list[Sheet]) -> list[Sheet]:
    """Files that differ only in the field `sensor` become one recording."""
    if not all("sensor" in sheet.fields for sheet in sheets):
        return sheets
    sets: dict[tuple[object, ...], dict[str, Sheet]] = defaultdict(dict)
    for sheet in sheets:
        sensor = str(sheet.fields.pop("sensor"))
        # Files that a remembered pattern names may repeat its fields in other folders.
        key = tuple(sheet.fields.values())
        sets[(*key, PurePath(sheet.file).parent) if sensor in sets[key] else key][sensor] = sheet
    sensors = {sensor for members in sets.values() for sensor in members}
    for members in sets.values():
        if lacking := sorted(sensors - set(members)):
            raise SensillaError(f"{next(iter(members.values())).file} has no partner file for {listing(lacking)}.")
    return [_side_by_side(members) for members in sets.values()]


def _side_by_side(members: dict[str, Sheet]) -> Sheet:
    first, *others = sheets = list(members.values())
    timed = all(sheet.time for sheet in sheets)
    rates = {sheet.rate for sheet in sheets}
    if not timed and len(rates) > 1 and None not in rates:
        for sheet in sheets:
            sheet.start = 0.0
            clock.attach(sheet, Reading())
        timed = True
    if not timed and len({sheet.table.height for sheet in sheets}) > 1:
        rows = listing(f"{sheet.file} has {sheet.table.height:,}" for sheet in sheets)
        raise SensillaError(f"sensors without a time column need the same number of rows, but {rows}.")
    shared = {
        column.name
        for column in first.table
        if not column.dtype.is_float()
        and (not column.dtype.is_numeric() or (others and all(_same(column, other.table) for other in others)))
    }
    for sensor, sheet in members.items():
        own = [name for name in sheet.table.columns if name not in {*shared, sheet.time, SECONDS, CASE}]
        rename(sheet, {name: f"{sensor}_{name}" for name in own})
    taken = {str(sheet.time) for sheet in sheets} | {SECONDS} if timed else set()
    tables = []
    for sheet in sheets:
        tables.append(sheet.table.drop(taken & set(sheet.table.columns)))
        taken |= set(sheet.table.columns)
        first.units |= sheet.units
    if timed:
        pairs = zip(sheets, tables, strict=True)
        table = tracks.merge([Track(sheet.table[SECONDS].to_numpy(), own) for sheet, own in pairs if own.width])
        table = table.with_columns(pl.col(shared & set(table.columns)).forward_fill().backward_fill())
        first.table, first.rate = (
            table.with_columns(clock.like(first.table[str(first.time)], table[SECONDS], first.units)),
            None,
        )
    else:
        first.table = pl.DataFrame([column for table in tables for column in table])
    first.notes += [note for other in others for note in other.notes]
    return first


def _same(column: pl.Series, table: pl.DataFrame) -> bool:
    return column.name in table.columns and column.equals(table[column.name])


def name_wildcards(sheets: list[Sheet], reading: Reading) -> Reading:
    """A wildcard that matches one column in each file names that channel: `*DE_time` gives `DE_time`."""
    measured = [
        [c.name for c in sheet.table if c.dtype.is_float() and c.name not in (sheet.time, SECONDS)] for sheet in sheets
    ]
    if not reading.channels and len({*map(tuple, measured)}) > 1 and all(len(own) == 1 for own in measured):
        ending = os.path.commonprefix([own[0][::-1] for own in measured])[::-1]
        if wildcard_name(ending) and ending[0] in "_ .-":
            reading = reading.model_copy(update={"channels": joined([f"*{ending}"])})
    for wildcard in filter(columns.is_wildcard, names(reading.channels)):
        found = [columns.expand(wildcard, sheet.table.columns) for sheet in sheets]
        if wildcard_name(wildcard) and all(len(own) == 1 for own in found):
            for sheet, (name,) in zip(sheets, found, strict=True):
                rename(sheet, {name: wildcard_name(wildcard)})
    return reading


def wildcard_name(wildcard: str) -> str:
    return wildcard.replace("*", "").replace("?", "").strip("_ .-")


def stack(sheets: list[Sheet]) -> tuple[pl.DataFrame, dict[str, str]]:
    """One table for all the files, and for each column that some lack, a file that lacks it."""
    time = next((sheet.time for sheet in sheets if sheet.time), None)
    _to_first_units(sheets)
    spelling: dict[str, str] = {}
    for sheet in sheets:
        own = sheet.table.columns
        pairs = {name: columns.match(name, spelling) or name for name in own if name not in spelling}
        pairs = {old: new for old, new in pairs.items() if new not in own}
        rename(sheet, pairs | ({sheet.time: time} if sheet.time and time else {}))
        spelling |= {name: name for name in sheet.table.columns}
    clocks = {_kind_of_time(sheet): sheet.file for sheet in sheets}
    if len(clocks) > 1:
        raise SensillaError(f"the files keep time differently: {listing(f'{f} has {k}' for k, f in clocks.items())}.")
    if zone := getattr(sheets[0].table.schema.get(time or ""), "time_zone", None):
        for sheet in sheets:
            sheet.table = sheet.table.with_columns(pl.col(str(time)).dt.convert_time_zone(zone))
    constants = [name for name in sheets[0].constants if all(name in sheet.constants for sheet in sheets)]
    uses = Counter(name for sheet in sheets for name in sheet.table.columns)
    absent = {
        name: next(sheet.file for sheet in sheets if name not in sheet.table.columns)
        for name, files in uses.items()
        if files < len(sheets)
    }

    def completed(sheet: Sheet) -> pl.DataFrame:
        # A column of each file's own would fill the table with nulls.
        table = sheet.table.drop(name for name in sheet.table.columns if uses[name] * 8 < len(sheets))
        given = {name: sheet.constants[name] for name in constants} | sheet.fields | {"file": sheet.file}
        if clash := [
            name for name in sheet.fields if name in table.columns and len(store.distinct(table[name], 1)) > 1
        ]:
            raise SensillaError(f"{sheet.file} has a column {clash[0]!r}, like the pattern's field. Rename the field.")
        blank = [pl.lit(None).alias(c.name) for c in table if c.dtype == pl.String and c.null_count() == len(c)]
        return store.with_constants(table.with_columns(blank), given)

    if len(sheets) == 1:
        return completed(sheets[0]), absent
    try:
        return store.table(block for sheet in sheets for block in store.blocks(completed(sheet))), absent
    except pl.exceptions.PolarsError as error:
        raise SensillaError(f"the files' columns do not fit together: {error}") from error


def _to_first_units(sheets: list[Sheet]) -> None:
    """A channel that a later file gives in another unit takes the first file's unit, and its name."""
    first: dict[str, tuple[str, str]] = {}
    for sheet in sheets:
        own = {name: unit for name, unit in sheet.units.items() if name in sheet.table.columns and name != sheet.time}
        for name, unit in own.items():
            title, wanted = first.get(name) or first.get(units.bare(name)) or (name, unit)
            if unit != wanted and (title == name or title not in own):
                with located(sheet.file):
                    sheet.table = sheet.table.with_columns(units.converted(sheet.table[name], unit, wanted))
                rename(sheet, {name: title})
                sheet.units[title] = wanted
                sheet.notes.append(f"Converted {name} from {unit} to {wanted}.")
        first = {key: (name, unit) for name, unit in own.items() for key in (name, units.bare(name))} | first


def _kind_of_time(sheet: Sheet) -> str:
    if not sheet.time:
        return "no time column"
    kind = sheet.table.schema[sheet.time]
    if not isinstance(kind, pl.Datetime):
        return "elapsed time"
    return "stamps with a zone" if kind.time_zone else "stamps with no zone (give --timezone)"
