"""Delimited text: CSV, TSV and columns set apart by spaces."""

import csv
import re
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from sensilla.data import columns
from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, count, first_line
from sensilla.formats import FORMATS, preamble
from sensilla.formats.dialects import DIALECTS
from sensilla.formats.sniff import Dialect, Grid, sniff
from sensilla.formats.text import read_text
from sensilla.options import names

HEAD_LINES, HEAD_CHARACTERS = 200, 2**21
MAX_COLUMNS = 100_000
TOTAL = re.compile(r"(grand )?(total|sum|mean|average|avg|min(imum)?|max(imum)?|std(ev)?|count)s?:?", re.IGNORECASE)


@FORMATS.register("delimited", supports=(".csv", ".tsv", ".txt", ".dat", ".log", ".lvm"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """Text with any separator, plain or gzipped, and TOA5, LVM and InfluxDB files. Unknown endings are read as this."""
    text = read_text(path)
    for opening, dialect in DIALECTS.items():
        if opening.match(text):
            return dialect(text, partial(from_text, reading=reading))
    return [from_text(text, reading)]


def from_text(text: str, reading: Reading) -> Sheet:
    head_end = text.find("\n", HEAD_CHARACTERS)
    head = text[: head_end if head_end > 0 else None].split("\n", HEAD_LINES)[:HEAD_LINES]
    if max(line.count(separator) for line in head for separator in ",;\t|") >= MAX_COLUMNS:
        raise SensillaError(f"it has more than the limit of {MAX_COLUMNS:,} columns.")
    try:
        dialect = sniff(head, names(reading.columns))
        start = sum(len(line) + 1 for line in head[: dialect.first_row])
        end, notes = _end_of_table(text, start, dialect.grid)
    except csv.Error as error:
        raise SensillaError(f"it is not a table: {error}.") from error
    if end <= start:
        raise SensillaError("it has no rows of data.")
    table = _parse(_without_repeated_header(text[start:end], dialect), dialect)
    header = dialect.names or []
    # A separator at the end of each line leaves a nameless, empty column.
    width = table.width
    while width > 1 and not any(header[width - 1 :]) and table[:, width - 1].null_count() == table.height:
        width -= 1
    table = table[:, :width]
    table.columns = _names(header, width, reading)
    if header and reading.columns and reading.given("columns") and names(reading.columns) != table.columns:
        notes.append("The names given for the columns are not used, since the file has a header. See --rename.")
    units = {name: unit for name, unit in zip(table.columns, dialect.units, strict=False) if unit not in ("", "-")}
    sheet = Sheet(table, has_header=bool(header or reading.columns), units=units, notes=notes)
    _read_preamble(sheet, dialect, reading)
    return sheet


def _without_repeated_header(body: str, dialect: Dialect) -> str:
    """A logger that restarts writes its header again."""
    for line in dialect.grid.lines[: dialect.first_row]:
        if dialect.grid.cells(line) == dialect.names:
            body = body.replace(f"\n{line}\n", "\n\n")
    return body


def _read_preamble(sheet: Sheet, dialect: Dialect, reading: Reading) -> None:
    above = dialect.grid.lines[: dialect.first_row]
    remarks = [line for line in above if dialect.grid.cells(line) != dialect.names]
    # Oscilloscopes put their settings in the row of units, under headings with no data.
    empty = [name for name in sheet.units if sheet.table[name].null_count() == sheet.table.height]
    text = "\n".join([*remarks, *(f"{name}: {sheet.units.pop(name)}" for name in empty)])
    sheet.date_order = reading.date_order or preamble.date_order("\n".join(above))
    sheet.rate, sheet.start = preamble.rate(text, dialect.decimal_comma), preamble.start(text, sheet.date_order)


def _end_of_table(text: str, start: int, grid: Grid) -> tuple[int, list[str]]:
    """Steps back over blank lines, totals and remarks below the table."""
    end = len(text)
    skipped: list[list[str]] = []
    while end > start and len(skipped) < 20:
        line_start = text.rfind("\n", 0, end) + 1
        row = grid.cells(text[line_start:end])
        if any(row):
            is_remark = (
                grid.value_columns and not grid.is_data(row) and sum(map(bool, row)) < grid.width - (grid.width > 3)
            )
            if not is_remark and not _is_total(row, grid):
                break
            skipped.append(row)
        end = line_start - 1
    return end, [f"Left out {count(len(skipped), 'line')} below the table."] if skipped else []


def _is_total(row: list[str], grid: Grid) -> bool:
    """A word such as Total or Max, unless it is a class in a column of classes."""
    word = next(filter(None, row))
    return bool(TOTAL.fullmatch(word)) and (row.index(word) in grid.value_columns or word.lower().startswith("total"))


def _parse(body: str, dialect: Dialect) -> pl.DataFrame:
    grid = dialect.grid
    separator = grid.separator
    if separator == " " and _has_uneven_spaces(body):
        body = "\n".join(" ".join(line.split()) for line in body.split("\n"))
    if f'{separator} "' in body[:HEAD_CHARACTERS]:
        body = body.replace(f'{separator} "', f'{separator}"')
    rows = [line for line in grid.lines[dialect.first_row :] if line]
    widest = max(rows, key=lambda line: line.count(separator))
    width = max(grid.width, len(grid.cells(widest)), len(dialect.names or []))
    schema: dict[str, pl.DataType] = {name: pl.String() for name in columns.numbered(width + 1)}
    quick = schema | {f"c{place + 1}": kind for place in grid.value_columns if (kind := _number_type(grid, place))}
    # Spreadsheets guard long identifiers as ="123", which no CSV parser takes for a quoted cell.
    source = (re.sub(r'="(\w*)"', r"=\1", body) if '="' in body[:10_000] else body).encode()
    for attempt in (quick, schema):  # as text only if some cell is not what the first rows promised
        try:
            table = pl.read_csv(
                source, has_header=False, separator=separator, schema=attempt, missing_columns="insert",
                decimal_comma=dialect.decimal_comma and separator != ",",
            )  # fmt: skip
            break
        except pl.exceptions.PolarsError as error:
            failure = error
    else:
        raise SensillaError(_bad_line(body, dialect, width) or first_line(failure)) from failure
    table = table.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    named = len(dialect.names or []) or grid.width
    if any(0 < len(extra) - extra.null_count() < table.height / 2 for extra in table[:, max(named, grid.width) :]):
        raise SensillaError(_bad_line(body, dialect, max(named, grid.width)) or "its rows differ in length.")
    words = [column for column in table if column.dtype == pl.String]
    table = table.with_columns(_with_decimal_points(column, dialect.decimal_comma) for column in words)
    if all(column.has_nulls() for column in table):
        table = table.filter(~pl.all_horizontal(pl.all().is_null()))
    return table


def _with_decimal_points(column: pl.Series, expected: bool) -> pl.Series:
    """1.234,5 as 1234.5, in a column that has such commas. One that the first rows left empty must prove it."""
    if not (has_comma := column.str.contains(",", literal=True)).any():
        return column
    number = column.str.contains(r"^[-+]?(\d*|\d{1,3}([.\s]\d{3})+)(,\d+([eE][-+]?\d+)?)?$").fill_null(False)
    if not (number & has_comma & (expected | ~column.str.contains(f"^{columns.THOUSANDS.pattern}$"))).any():
        return column
    return column.zip_with(~number, column.str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True))


def _has_uneven_spaces(body: str) -> bool:
    characters = np.frombuffer(f"\n{body}".encode(), np.uint8)
    return "\t" in body or bool(((characters[1:] == ord(" ")) & (characters[:-1] <= ord(" "))).any())


def _number_type(grid: Grid, place: int) -> pl.DataType | None:
    cells = [row[place] for row in grid.body[-3:]]
    if any(":" in cell or cell.count(".") > 1 or "/" in cell or re.search(r"\d[- ]\w", cell) for cell in cells):
        return None
    # Whole numbers stay text until all are seen: a float would round a long identifier.
    return None if all(cell.lstrip("+-").isdecimal() for cell in cells) else pl.Float64()


def _bad_line(body: str, dialect: Dialect, width: int) -> str | None:
    for number, line in enumerate(body.split("\n"), dialect.first_row + 1):
        if line.count('"') % 2:
            return f"line {number} opens a quote that it does not close."
        if line.count(dialect.grid.separator) >= width and any((cells := dialect.grid.cells(line))[width:]):
            return f"line {number} has {len(cells)} fields, but the table has {width}."
    return None


def _names(header: list[str], width: int, reading: Reading) -> list[str]:
    if not header:
        return columns.for_nameless(width, reading)
    if len(header) == width - 1:  # the first column holds row names, which have no heading
        header = ["", *header]
    padded = zip(header + [""] * width, columns.numbered(width), strict=False)
    return columns.distinct(name or number for name, number in padded)
