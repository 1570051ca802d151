"""Delimited text: CSV, TSV and columns set apart by spaces."""

import codecs
import csv
import itertools
import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from sensilla.data import columns
from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, count
from sensilla.formats import FORMATS, cells, preamble
from sensilla.formats.dialects import DIALECTS
from sensilla.formats.sniff import Dialect, Grid, sniff
from sensilla.formats.text import Content, decoded, line_end, read_utf8
from sensilla.options import names

HEAD_LINES, HEAD_BYTES = 200, 2**21
MAX_COLUMNS = 100_000
BROKEN_CELL = re.compile(rb'(?:[^"\n]*+"[^"\n]*+")*+(?:[^"\n]*[,;\t|])?"[^"\n]*+(?:\n[^"\n]*+){1,9}"(?=[,;\t|\r\n])')
TOTAL = re.compile(r"(grand )?(total|sum|mean|average|avg|min(imum)?|max(imum)?|std(ev)?|count)s?:?", re.IGNORECASE)


@FORMATS.register("delimited", supports=(".csv", ".tsv", ".txt", ".dat", ".log", ".lvm"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """Text with any separator, plain or gzipped, and TOA5, LVM and InfluxDB files. Unknown endings are read as this."""
    content = read_utf8(path)
    for opening, dialect in DIALECTS.items():
        if opening.match(content[:64].decode("utf-8-sig", errors="ignore")):
            return dialect(content, partial(from_utf8, reading=reading))
    return [from_utf8(content, reading=reading)]


def from_utf8(content: Content, skipped: Collection[int] = (), *, reading: Reading) -> Sheet:
    """`skipped` are lines above the table, counted from 0, that a dialect has read itself."""
    bounds = _first_lines(content)
    head = [decoded(content[low:high]).removesuffix("\n") for low, high in itertools.pairwise(bounds)]
    head = ["" if number in skipped else line.replace("\n", " ") for number, line in enumerate(head)] or [""]
    if max(line.count(separator) for line in head for separator in ",;\t|") >= MAX_COLUMNS:
        raise SensillaError(f"it has more than the limit of {MAX_COLUMNS:,} columns.")
    try:
        dialect = sniff(head, names(reading.columns))
        start = bounds[dialect.first_row] or 3 * (content[:3] == codecs.BOM_UTF8)
        end, notes = _end_of_table(content, start, dialect.grid)
        if end <= start:
            raise SensillaError("it has no rows of data.")
        table = cells.parse(cells.Body(content, start, end), dialect)
    except csv.Error as error:
        raise SensillaError(f"it is not a table: {error}.") from error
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


def _first_lines(content: Content) -> list[int]:
    """Where each of the first lines begins, and the last ends. A line goes on while it is inside a quoted cell."""
    bounds = [0]
    while len(bounds) <= HEAD_LINES and bounds[-1] < min(len(content), HEAD_BYTES):
        broken = BROKEN_CELL.match(content[bounds[-1] : bounds[-1] + 4096])
        bounds.append(line_end(content, bounds[-1] + (broken.end() if broken else 0)))
    return bounds


def _read_preamble(sheet: Sheet, dialect: Dialect, reading: Reading) -> None:
    above = dialect.grid.lines[: dialect.first_row]
    remarks = [line for line in above if dialect.grid.cells(line) != dialect.names]
    # Oscilloscopes put their settings in the row of units, under headings with no data.
    empty = [name for name in sheet.units if sheet.table[name].null_count() == sheet.table.height]
    text = "\n".join([*remarks, *(f"{name}: {sheet.units.pop(name)}" for name in empty)])
    sheet.date_order = reading.date_order or preamble.date_order("\n".join(above))
    sheet.rate, sheet.start = preamble.rate(text, dialect.decimal_comma), preamble.start(text, sheet.date_order)


def _end_of_table(content: Content, start: int, grid: Grid) -> tuple[int, list[str]]:
    """Steps back over blank lines, totals and remarks below the table."""
    end = len(content)
    skipped: list[list[str]] = []
    while end > start and len(skipped) < 20:
        line_start = content.rfind(b"\n", 0, end) + 1
        line = decoded(content[line_start:end].rstrip(b"\r")).replace("\n", " ")
        if any(row := grid.cells(line)):
            if line.count('"') % 2:  # the end of a cell with a line break
                break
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


def _names(header: list[str], width: int, reading: Reading) -> list[str]:
    if not header:
        return columns.for_nameless(width, reading)
    if len(header) == width - 1:  # the first column holds row names, which have no heading
        header = ["", *header]
    padded = zip(header + [""] * width, columns.numbered(width), strict=False)
    return columns.distinct(name or number for name, number in padded)
