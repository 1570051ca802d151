"""The rows of a delimited table, parsed a block at a time."""

import contextlib
import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from sensilla.data import columns, dates, store
from sensilla.errors import SensillaError, first_line
from sensilla.formats import text
from sensilla.formats.sniff import Dialect
from sensilla.formats.text import Content

LINES_IN_A_CELL = 50
LOCAL_NUMBER = r"^[-+]?(\d*|\d{1,3}([.\s]\d{3})+)(,\d+([eE][-+]?\d+)?)?$"


@dataclass(frozen=True)
class Body:
    """The part of a file that holds the rows."""

    content: Content
    start: int
    end: int

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Whole rows, and where they begin."""
        low = self.start
        while low < self.end:
            block = self.content[low : min(self.end, text.line_end(self.content, low + text.BLOCK_BYTES))]
            if b'"' in block and block.count(b'"') % 2:  # a cell with a line break
                rest = re.match(
                    rb'(?:[^"\n]*\n){0,%d}[^"\n]*"[^\n]*\n?' % LINES_IN_A_CELL, self._after(low + len(block))
                )
                block += rest[0] if rest else b""
            yield low, block
            low += len(block)

    def _after(self, place: int) -> bytes:
        return self.content[place : min(self.end, place + 2**16)]

    def line_number(self, place: int) -> int:
        starts = range(0, place, text.BLOCK_BYTES)
        return 1 + sum(self.content[low : min(place, low + text.BLOCK_BYTES)].count(b"\n") for low in starts)


def parse(body: Body, dialect: Dialect) -> pl.DataFrame:
    """Columns `c1`, `c2`, ... Numbers where the first rows promise them, unless a later cell is a word."""
    grid = dialect.grid
    widest = max(grid.lines[dialect.first_row :], key=lambda line: line.count(grid.separator))
    width = max(grid.width, len(grid.cells(widest)), len(dialect.names or []))
    kinds: dict[str, pl.DataType] = {name: pl.String() for name in columns.numbered(width)}
    kinds |= {f"c{place + 1}": kind for place in grid.value_columns if (kind := _number_type(grid.body, place))}
    stamps = {f"c{place + 1}" for place in grid.value_columns if kinds[f"c{place + 1}"] == pl.String}
    parser = _Parser(body, dialect, kinds, stamps, _clock(grid.body[-1], stamps))
    table = store.table(parser.tables())
    if parser.is_stale:
        del table
        table = store.table(parser.tables())
    named = max(len(dialect.names or []), grid.width)
    if any(0 < len(extra) - extra.null_count() < table.height / 2 for extra in table[:, named:]):
        found = (parser.bad_line(place, text.decoded(block), named) for place, block in body.blocks())
        raise SensillaError(next(filter(None, found), "its rows differ in length."))
    words = [table[name] for name, kind in table.schema.items() if kind == pl.String and name not in stamps]
    return table.with_columns(_with_decimal_points(column, dialect) for column in words)


def _clock(row: list[str], stamps: set[str]) -> tuple[str, dates.Split] | None:
    """A column of stamps that open with the year. No later row can change their meaning, so they are parsed at once."""
    for name, cell in zip(columns.numbered(len(row)), row, strict=True):
        if name in stamps and re.match(r"\d{4}\D", cell) and (split := dates.Split.of(name, cell)):
            return name, split
    return None


@dataclass
class _Parser:
    """Its types only ever widen, and a late change to text has every block parsed again, so threads may share it."""

    body: Body
    dialect: Dialect
    kinds: dict[str, pl.DataType]
    stamps: set[str]
    clock: tuple[str, dates.Split] | None
    stamp_types: dict[str, pl.DataType] = field(default_factory=dict)
    is_stale: bool = False  # a column turned out to be text, and earlier blocks have lost its spelling

    def tables(self) -> Iterator[pl.DataFrame]:
        """The first block settles the types. After it, one block is parsed while the one before is finished."""
        blocks = self.body.blocks()
        yield self._parsed(*next(blocks))
        with ThreadPoolExecutor(2) as pool:
            started: list[Future[pl.DataFrame]] = []
            for block in blocks:
                started.append(pool.submit(self._parsed, *block))
                if len(started) > 2:
                    yield started.pop(0).result()
            yield from (own.result() for own in started)

    def _parsed(self, place: int, block: bytes) -> pl.DataFrame:
        try:
            table = None if self._is_untidy(block) else self._read(block, self.kinds)
        except pl.exceptions.PolarsError:
            table = None
        if table is None:
            table = self._carefully(place, block)
        if (clock := self.clock) and table.height:
            table = self._with_stamps(table, *clock, is_first=place == self.body.start)
        table = table.drop(dates.REST, dates.IN_MINUTE, strict=False)
        is_gappy = table[:, -1].has_nulls()
        words = [name for name, kind in table.schema.items() if kind == pl.String]
        if words := [name for name in words if is_gappy or name not in self.stamps]:
            table = table.with_columns(pl.col(words).str.strip_chars().replace("", None))
        if all(column.has_nulls() for column in table):
            table = table.filter(~pl.all_horizontal(pl.all().is_null()))
        return table

    def _with_stamps(self, table: pl.DataFrame, name: str, split: dates.Split, is_first: bool) -> pl.DataFrame:
        """Where they fail, or change their zone, they stay text, to be judged as a whole."""
        with contextlib.suppress(SensillaError):
            stamps = split.stamps(table[name], [table], None)
            if self.stamp_types.setdefault(name, stamps.dtype) == stamps.dtype:
                return table.with_columns(stamps)
        self.clock, self.is_stale = None, self.is_stale or not is_first
        return table

    def _is_untidy(self, block: bytes) -> bool:
        """What the parser would take without complaint, but wrongly."""
        separator = self.dialect.grid.separator
        if separator == " " and _has_uneven_spaces(block):
            return True
        if b'"' in block and (f'{separator} "'.encode() in block or b'="' in block):
            return True
        has_numbers = any(kind != pl.String for kind in self.kinds.values())
        return not has_numbers and any(line.encode() in block for line in self._header_lines())

    def _header_lines(self) -> list[str]:
        grid = self.dialect.grid
        return [line for line in grid.lines[: self.dialect.first_row] if grid.cells(line) == self.dialect.names]

    def _read(self, block: bytes, kinds: dict[str, pl.DataType]) -> pl.DataFrame:
        separator = self.dialect.grid.separator
        # A quote inside a cell, as in 3/4" pipe, is just a character.
        is_quoted = b'"' in block and (
            block[:1] == b'"' or any(f'{mark}"'.encode() in block for mark in (separator, "\n"))
        )
        rows = pl.scan_csv(
            block, has_header=False, separator=separator, schema=kinds, missing_columns="insert",
            quote_char='"' if is_quoted else None, decimal_comma=bool(self.dialect.decimal_comma) and separator != ",",
        )  # fmt: skip
        table = rows.with_columns(clock[1].parts if (clock := self.clock) else []).collect()
        if self.dialect.decimal_comma and b"." in block:  # polars would take a mark for thousands as a decimal point
            in_words = table.select(pl.col(pl.String).str.count_matches(".", literal=True).sum())
            if block.count(b".") > sum(own[0] for own in in_words):
                raise pl.exceptions.ComputeError("a number has a point")
        return table

    def _carefully(self, place: int, block: bytes) -> pl.DataFrame:
        lines, separator = text.decoded(block), self.dialect.grid.separator
        for line in self._header_lines():  # a logger that restarts writes its header again
            lines = f"\n{lines}".replace(f"\n{line}\n", "\n\n")[1:]
        if self.dialect.grid.value_columns[:1] == [0]:
            lines = re.sub(r"(?m)^(#[ !]|//).*", "", lines)
        if separator == " ":
            lines = "\n".join(" ".join(line.split()) for line in lines.split("\n"))
        if problem := self._shifted_line(place, lines):
            raise SensillaError(problem)
        # Spreadsheets guard long identifiers as ="123", which no CSV parser takes for a quoted cell.
        lines = re.sub(r'="(\w*)"', r"=\1", lines.replace(f'{separator} "', f'{separator}"'))
        try:
            return self._read(lines.encode(), self.kinds)
        except pl.exceptions.PolarsError:
            spare = dict.fromkeys(columns.numbered(len(self.kinds) + 1), pl.String())
        try:
            table = self._read(lines.encode(), dict(spare))
        except pl.exceptions.PolarsError as error:
            raise SensillaError(self.bad_line(place, lines, len(self.kinds)) or first_line(error)) from error
        return pl.DataFrame([self._typed(column, is_first=place == self.body.start) for column in table])

    def _typed(self, column: pl.Series, is_first: bool) -> pl.Series:
        if self.kinds.get(column.name, pl.String()) == pl.String:
            return column
        cells = column.str.strip_chars()
        has_thousands = self.dialect.decimal_comma and cells.str.contains(".", literal=True).any()
        cells = cells.str.replace(",", ".", literal=True) if self.dialect.decimal_comma else cells
        if has_thousands or columns.not_numbers(cells).any():  # for the whole column to settle
            self.kinds[column.name], self.is_stale = pl.String(), self.is_stale or not is_first
            return column
        if (numbers := columns.as_numbers(cells)).dtype.is_float() and self.kinds[column.name] == pl.Int64:
            self.kinds[column.name] = pl.Float64()
        return numbers

    def _shifted_line(self, place: int, lines: str) -> str | None:
        """A line after which values would land in the wrong columns."""
        grid, names = self.dialect.grid, self.dialect.names or []
        for found in re.finditer(f"(?m)^.*{re.escape(names[0])}.*", lines) if len(names) > 1 and names[0] else []:
            if (cells := grid.cells(found[0])) != names and sorted(cells) == sorted(names):
                number = self.body.line_number(place) + lines.count("\n", 0, found.start())
                return f"line {number} names the columns again, in another order. Split the file there."
        for number, line in enumerate(lines.split("\n")[:-1] if grid.separator == " " else []):
            if line and line.count(" ") < max(grid.value_columns, default=0):
                return (
                    f"line {self.body.line_number(place) + number} has {len(line.split())} of {grid.width} fields, "
                    "and spaces do not show which are missing. Write NaN for those."
                )
        return None

    def bad_line(self, place: int, lines: str, width: int) -> str | None:
        grid = self.dialect.grid
        for number, line in enumerate(lines.split("\n")):
            if line.count('"') % 2:
                return f"line {self.body.line_number(place) + number} opens a quote that it does not close."
            if line.count(grid.separator) >= width and any((cells := grid.cells(line))[width:]):
                return (
                    f"line {self.body.line_number(place) + number} has {len(cells)} fields, but the table has {width}."
                )
        return None


def _with_decimal_points(column: pl.Series, dialect: Dialect) -> pl.Series:
    """1.234,5 as 1234.5, in a column that is written so."""

    def has(pattern: str, but_not: str = "^$") -> bool:
        return any((own.str.contains(pattern) & ~own.str.contains(but_not)).any() for own in store.blocks(column))

    def with_points(cells: pl.Series) -> pl.Series:
        is_number = cells.str.contains(LOCAL_NUMBER).fill_null(False)
        return cells.zip_with(~is_number, cells.str.replace_all(r"[.\s]", "").str.replace(",", ".", literal=True))

    if not has(r"^[-+]?[\d\s]*[.,]\d"):
        return column
    has_commas = has(r"^[-+]?[\d.\s]*,\d+([eE][-+]?\d+)?$")
    if dialect.decimal_comma:  # a column of points alone may come from another instrument
        is_local = has_commas or (has(r"^[-+]?\d{1,3}$") and not has(r"\.", but_not=LOCAL_NUMBER))
    elif has_commas and has(",", but_not=f"^{columns.THOUSANDS.pattern}$"):
        is_local = True
    else:  # 1,556 is a decimal, unless numbers have points or it follows 999
        is_local = has_commas and dialect.decimal_comma is None and dialect.grid.separator != ","
        is_local = is_local and not has(r"\.") and (dialect.grid.separator == ";" or not has(r"^[-+]?\d{3}$"))
    return store.column(with_points, column) if is_local else column


def _has_uneven_spaces(block: bytes) -> bool:
    codes = np.frombuffer(block, np.uint8)
    return b"\t" in block or block[:1] == b" " or bool(((codes[1:] == ord(" ")) & (codes[:-1] <= ord(" "))).any())


def _number_type(rows: list[list[str]], place: int) -> pl.DataType | None:
    cells = [row[place] for row in rows[-3:]]
    if any(":" in cell or cell.count(".") > 1 or "/" in cell or re.search(r"\d[- ]\w", cell) for cell in cells):
        return None
    return pl.Int64() if all(cell.lstrip("+-").isdecimal() for cell in cells) else pl.Float64()
