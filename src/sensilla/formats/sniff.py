"""Finding the table in a delimited file: its separator, its names and units, its first row."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from sensilla.data import columns, dates
from sensilla.data.units import UNIT
from sensilla.errors import SensillaError

SEPARATORS = "\t;,| "
BODY_SAMPLE = 24
NUMBER = re.compile(
    r"[-+\u2212(]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|\d{1,3}([.,\xa0\u202f]\d{3})+[.,]\d+|inf(inity)?|nan)[-)]?",
    re.IGNORECASE,
)
SETTING = re.compile(r"[A-Za-z]\w*=")
QUOTED_QUANTITY = re.compile(r'"([^"]+)" [^"\t;,]*/ ?([^"\t;,]*)')


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) or dates.is_stamp(cell)


@dataclass(frozen=True)
class Grid:
    """The first lines of a file, as one separator splits them."""

    separator: str
    lines: list[str]

    def cells(self, line: str) -> list[str]:
        line = " ".join(line.split()) if self.separator == " " else line
        row = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        return [cell.strip() for cell in row]

    @cached_property
    def sample(self) -> list[list[str]]:
        """Rows from the end of the head, which lie past any preamble."""
        filled = [line for line in self.lines if line.strip(SEPARATORS + '"')]
        return [self.cells(line) for line in filled[len(filled) // 2 :][-BODY_SAMPLE:]]

    @cached_property
    def width(self) -> int:
        return Counter(map(len, self.sample)).most_common(1)[0][0]

    @cached_property
    def body(self) -> list[list[str]]:
        return [row for row in self.sample if len(row) == self.width]

    @cached_property
    def value_columns(self) -> list[int]:
        """Columns that mostly hold numbers or times."""
        rows = self.body[-max(2, 2000 // self.width) :]
        return [place for place in range(self.width) if 2 * sum(is_value(row[place]) for row in rows) >= len(rows)]

    @cached_property
    def fit(self) -> float:
        """How much of the text this separator explains as values in even rows."""
        row = self.body[-1]
        explained = sum(len(row[place]) for place in self.value_columns) / max(1, sum(map(len, row)))
        if self.width == 1:
            return explained / 2
        return (0.01 + explained) * len(self.body) / len(self.sample) * (0.9 if self.separator == " " else 1)

    def is_early_data(self, row: list[str]) -> bool:
        """Below a header such a row is data, even if some sensors were not yet ready."""
        has_stamp = all(":" in own[0] and dates.is_stamp(own[0]) for own in (row, self.body[-1]))
        return has_stamp or (len(row) < self.width and all(map(is_value, row)))

    def is_data(self, row: list[str]) -> bool:
        if 0 in self.value_columns and SETTING.match(row[0]):
            return False
        cells = [row[place] for place in self.value_columns if place < len(row)]
        values = sum(map(is_value, cells))
        words = sum(not is_value(cell) and cell.lower() not in columns.NO_READING for cell in cells)
        blanks = sum(cell.lower() in columns.NO_READING and cell not in ("", "-") for cell in cells)
        return values + blanks > words and 2 * len(row) > self.width and (words == 0 or len(row) >= self.width)


@dataclass(frozen=True)
class Dialect:
    grid: Grid
    first_row: int
    names: list[str] | None
    units: list[str]
    decimal_comma: bool | None


def sniff(lines: list[str], expected: list[str]) -> Dialect:
    """`expected` holds the names given for a file with no header, if any."""
    if not any(line.strip(SEPARATORS + '"') for line in lines):
        raise SensillaError("it holds separators and nothing else.")
    grids = [Grid(separator, lines) for separator in SEPARATORS if any(separator in line for line in lines)]
    grid = max([*grids, Grid("\x1f", lines)], key=lambda candidate: candidate.fit)
    dialect = _dialect(grid, expected)
    if grid.separator == " " and not (dialect.names and len(dialect.names) > 1):  # the spaces may be inside stamps
        named = (_dialect(other, expected) for other in grids if other.separator != " " and other.fit > 0.03)
        dialect = next((other for other in named if len(other.names or []) == other.grid.width > 1), dialect)
        grid = dialect.grid
    if grid.separator == "," and grid.width == 2 and dialect.names is None and dialect.first_row and len(expected) != 2:
        # One name above pairs such as 12,5 is one column with decimal commas.
        single = _dialect(Grid("\x1f", lines), expected)
        return (
            single
            if single.names and single.decimal_comma is not False and any("," in row[0] for row in single.grid.body)
            else dialect
        )
    return dialect


def _dialect(grid: Grid, expected: list[str]) -> Dialect:
    rows = ((number, grid.cells(line)) for number, line in enumerate(grid.lines))
    above: list[list[str]] = []
    first_row = len(grid.lines)
    for number, row in rows:
        if not any(row):
            continue
        if grid.value_columns:
            is_logged = len(row) > 1 and grid.is_early_data(row) and any(_spans(other, grid) for other in above[-2:])
            starts = is_logged or (grid.is_data(row) and not _is_numbered_header(row, grid))
        else:  # words throughout: the first full row names the columns, unless names were given
            is_header = not any(_spans(other, grid) for other in above) and (not expected or row == expected)
            starts = len(row) >= grid.width and not is_header
        if starts:
            first_row = number
            break
        above.append(row)
    names, units = _header([row for row in above[-5:] if _spans(row, grid)])
    quantities = QUOTED_QUANTITY.findall("".join([line for line in grid.lines[:first_row] if line][-1:]))
    if len(quantities) == grid.width:  # "Speed" v / m/s
        names, units = (list(own) for own in zip(*quantities, strict=True))
    numbers = [[row[place] for row in grid.body if NUMBER.fullmatch(row[place])] for place in grid.value_columns[:64]]
    return Dialect(grid, first_row, names, units, decimal_comma=_has_decimal_commas(numbers, grid.separator))


def _spans(row: list[str], grid: Grid) -> bool:
    """Whether a row above the data has a cell for each column, unlike a title."""
    filled = sum(map(bool, row))
    used = sum(any(other[place] for other in grid.body) for place in range(grid.width))
    if grid.separator == " ":
        return len(row) - (row[0] == "#") == grid.width
    return len(row) >= used - (used > 2) and (2 * filled > used or all(UNIT.fullmatch(cell) for cell in row if cell))


def _is_numbered_header(row: list[str], grid: Grid) -> bool:
    """Names such as 0, 1, 2 above rows that all have fractions."""
    cells = [row[place] for place in grid.value_columns if place < len(row) and is_value(row[place])]
    if len(cells) < 2 or len(set(cells)) < len(cells) or not all(cell.isdecimal() for cell in cells):
        return False
    counted = cells == [str(number) for number in range(len(cells))] or len(cells) >= 16
    return counted and all(any(not other[place].isdecimal() for place in grid.value_columns) for other in grid.body)


def _header(rows: list[list[str]]) -> tuple[list[str] | None, list[str]]:
    """The names and the units among the rows just above the data. Names are the nearest row that hardly repeats."""
    units: list[str] = []
    candidates: list[tuple[float, list[str]]] = []
    for place, row in reversed(list(enumerate(rows))):
        cells = [cell for cell in row if cell]
        are_units = [bool(UNIT.fullmatch(cell) or NUMBER.fullmatch(cell)) for cell in cells]  # scopes add settings
        if place and not candidates and 2 * sum(are_units) > len(cells) and any(map(UNIT.fullmatch, cells)):
            units = [cell[1:-1] if cell.startswith(("(", "[")) else cell for cell in row]
        else:
            candidates.append((min(0.8, len(set(cells)) / len(cells)), row))
    if not candidates:
        return None, units
    first, *others = max(candidates, key=lambda candidate: candidate[0])[1]
    return others if first == "#" and others else [first.removeprefix("#").strip(), *others], units


def _has_decimal_commas(numbers: list[list[str]], separator: str) -> bool | None:
    """From the cells of each column. None where they do not show it."""
    cells = [cell for column in numbers for cell in column]
    with_comma = [cell for cell in cells if "," in cell]
    if not all(columns.THOUSANDS.fullmatch(cell) for cell in with_comma):
        return True
    if any("." in cell for cell in cells):
        return False
    if with_comma and separator == ",":
        raise SensillaError(f"{with_comma[0]!r} may be a decimal or thousands. Save numbers with a decimal point.")
    return None
