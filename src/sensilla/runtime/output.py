"""Writing predictions as CSV, Parquet or JSON Lines."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from sensilla.errors import SensillaError
from sensilla.files import check_writable, replacing

ENDINGS = (".csv", ".parquet", ".jsonl", ".ndjson")


def check_destination(path: Path) -> None:
    check_writable(path)
    if path.suffix.lower() not in ENDINGS and (path.is_file() or not path.exists()):
        raise SensillaError(f"-o {path}: the name must end in .csv, .parquet or .jsonl.")


def write(chunks: Iterable[pl.DataFrame], path: Path) -> None:
    with replacing(path) as stream:
        if path.suffix.lower() == ".parquet":
            _write_parquet(iter(chunks), stream)
        else:
            is_json = path.suffix.lower() in (".jsonl", ".ndjson")
            stream.writelines(map(str.encode, (own.write_ndjson() for own in chunks) if is_json else as_csv(chunks)))


def _write_parquet(chunks: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    first = next(chunks)
    source = register_io_source(lambda *_: itertools.chain([first], chunks), schema=first.schema)
    source.sink_parquet(stream)


def as_csv(chunks: Iterable[pl.DataFrame]) -> Iterator[str]:
    return (for_spreadsheets(chunk).write_csv(include_header=not number) for number, chunk in enumerate(chunks))


def as_json(chunks: Iterable[pl.DataFrame]) -> Iterator[str]:
    chunks = iter(chunks)
    chunks = itertools.chain([next(chunks)], chunks)  # an error must come before any output
    yield "["
    for number, chunk in enumerate(filter(len, chunks)):
        yield "," * bool(number) + chunk.write_json()[1:-1]
    yield "]\n"


def for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """Lists joined by `|`, and an apostrophe before any text that a spreadsheet would run as a formula."""
    lists = [name for name, kind in table.schema.items() if kind == pl.List]
    table = table.with_columns(pl.col(name).cast(pl.List(pl.String)).list.join("|") for name in lists)
    table.columns = _inert(pl.Series(table.columns)).to_list()
    return table.with_columns(_inert(column) for column in table if column.dtype == pl.String)


def _inert(text: pl.Series) -> pl.Series:
    risky = text.str.contains(r"(?s)^\s*[-+=@].") & ~text.str.contains(r"^[-+\d.|]+$")
    return text.zip_with(~risky.fill_null(False), "'" + text)
