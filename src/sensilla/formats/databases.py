"""SQL databases."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from sensilla.data import store
from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, first_line, listing
from sensilla.formats import FORMATS

URL = re.compile(r"[a-z][a-z\d]+(\+\w+)?://")


@FORMATS.register("sql", supports=(".sqlite", ".sqlite3", ".db"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """An SQLite file, or any database by its SQLAlchemy URL, with --query."""
    return [from_url(f"sqlite:///{path}", reading)]


def name_of(url: str) -> str:
    """The last part of the URL. The rest may hold a password, which must reach no message, report or model."""
    return url.rpartition("@")[2].partition("?")[0].rstrip("/").rpartition("/")[2] or "database"


def from_url(url: str, reading: Reading) -> Sheet:
    import sqlalchemy

    if url.startswith(("http://", "https://", "ftp://", "s3://")):
        raise SensillaError("Sensilla downloads nothing. Save the file, and name that.")
    try:
        address = sqlalchemy.make_url(url)
        if address.get_backend_name() == "sqlite" and not Path(address.database or "").is_file():
            raise SensillaError("the database file does not exist.")
        with sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).connect() as connection:
            if address.get_backend_name() == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            if reading.query:  # never committed
                result = connection.exec_driver_sql(reading.query, execution_options={"no_parameters": True})
            elif len(tables := sqlalchemy.inspect(connection).get_table_names()) == 1:
                result = connection.execute(sqlalchemy.select("*").select_from(sqlalchemy.table(tables[0])))
            else:
                raise SensillaError(
                    f'give --query, such as "select * from TABLE". The tables are: {listing(tables, 20)}.'
                )
            titles = list(result.keys())
            batches = itertools.chain(result.partitions(100_000), [[]])
            table = store.table(_frame(titles, rows) for rows in batches)
    except ModuleNotFoundError as error:
        raise SensillaError(f"this database needs its driver, {error.name}. Install it with pip.") from error
    except (sqlalchemy.exc.SQLAlchemyError, pl.exceptions.PolarsError) as error:
        raise SensillaError(f"the query failed: {first_line(getattr(error, 'orig', None) or error)}") from None
    if not table.height:
        raise SensillaError("the query gave no rows.")
    return Sheet(table)


def _frame(titles: list[str], rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(title, [row[at] for row in rows], strict=False) for at, title in enumerate(titles)])
