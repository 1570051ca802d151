"""Writing predictions as CSV, Parquet or JSON Lines."""

from pathlib import Path

import polars as pl

from sensilla.errors import SensillaError
from sensilla.files import check_writable, replacing

ENDINGS = (".csv", ".parquet", ".jsonl", ".ndjson")


def check_destination(path: Path) -> None:
    check_writable(path)
    if path.suffix.lower() not in ENDINGS and (path.is_file() or not path.exists()):
        raise SensillaError(f"-o {path}: the name must end in .csv, .parquet or .jsonl.")


def write(table: pl.DataFrame, path: Path) -> None:
    with replacing(path) as stream:
        if path.suffix.lower() == ".parquet":
            table.write_parquet(stream)
        elif path.suffix.lower() in (".jsonl", ".ndjson"):
            table.write_ndjson(stream)
        else:
            for_spreadsheets(table).write_csv(stream)


def for_spreadsheets(table: pl.DataFrame) -> pl.DataFrame:
    """Lists joined by `|`, and an apostrophe before any text that a spreadsheet would run as a formula."""
    lists = [name for name, kind in table.schema.items() if kind == pl.List]
    table = table.with_columns(pl.col(name).cast(pl.List(pl.String)).list.join("|") for name in lists)
    table.columns = _inert(pl.Series(table.columns)).to_list()
    return table.with_columns(_inert(column) for column in table if column.dtype == pl.String)


def _inert(text: pl.Series) -> pl.Series:
    risky = text.str.contains(r"(?s)^\s*[-+=@].") & ~text.str.contains(r"^[-+\d.|]+$")
    return text.zip_with(~risky.fill_null(False), "'" + text)
