"""What reading produces: a `Sheet` for each file, then one `Data` for all of them."""

import os
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import PurePath
from typing import Any

import polars as pl

from sensilla.data.runs import Ints, Runs
from sensilla.options import Layout, ReadOptions, names

RATE_TOLERANCE = 0.02
FORGOTTEN = {"where", "query", "labels", "label_columns", "label_unit", "ignore", "inherited", "own_definitions"}

# Working columns, dropped before users see the table.
SECONDS, CASE, SHEET = "__seconds", "__case", "__sheet"
PART = "part"  # numbers the recordings of a file that holds several tables


class Reading(ReadOptions):
    """Reading options together with what was found out about the files. A model remembers one."""

    pattern: str | None = None
    case_length: int | None = None
    # Options that came from a model, not from the user: new files may lack the columns they name.
    inherited: frozenset[str] = frozenset()
    own_definitions: list[str] = []  # noqa: RUF012

    @property
    def targets(self) -> list[str]:
        """Every name that `--target` may mean: one column, or a list of them."""
        return [self.target, *names(self.target)] if self.target else []

    def given(self, option: str) -> bool:
        return option not in self.inherited

    def remembered(self) -> "Reading":
        """How to parse, but never which rows were chosen or where their labels lay."""
        return Reading.model_validate(self.model_dump(exclude=FORGOTTEN))

    def overridden(self, options: ReadOptions) -> "Reading":
        typed = options.reading_keywords()
        inherited = frozenset(name for name in ReadOptions.model_fields if getattr(self, name)) - set(typed)
        if self.define and "define" in typed:  # new definitions come first: they may mend the old ones' sources
            typed["define"] = [*(text for text in typed["define"] if text not in self.define), *self.define]
        return self.model_copy(update={**typed, "inherited": inherited, "own_definitions": options.define})


@dataclass
class Sheet:
    """The table in one file. Cases come as a row per sample, numbered in the column `CASE`."""

    table: pl.DataFrame
    layout: Layout | None = None
    has_header: bool = True
    rate: float | None = None
    time: str | None = None
    start: datetime | float | None = None  # what elapsed time, or the first row, counts from
    date_order: str | None = None
    stored_rows: int | None = None  # in the file, where the table has another number
    stored_columns: int = 0
    units: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    file: str = "data"
    member: str | None = None  # its path inside an archive
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Gap:
    row: int  # the first row after it
    seconds: float


@dataclass(frozen=True)
class Recording:
    rate: float | None
    gaps: tuple[Gap, ...] = ()
    stored_rows: int | None = None
    peak_rate: float | None = None  # only where its pace varies


@dataclass(frozen=True, repr=False)
class Data:
    """Recordings in one table, a row per sample.

    A stretch is a run of rows with no gap, restart or removed row in it: windows stay inside one.
    """

    table: pl.DataFrame
    recording: Runs  # of indices into `recordings`
    starts: Ints  # the first row of each stretch
    lost: Ints  # a row for each sample that the stamps show to be missing just before it
    recordings: list[Recording]
    layout: Layout
    time: str | None
    keys: list[str]  # the pattern's fields and the series columns
    roles: dict[str, str]  # column -> why it is not a measurement
    absent: dict[str, str]  # column -> a file that lacks it
    units: dict[str, str]
    reading: Reading
    notes: list[str]
    ends: pl.Series  # each recording's last time, or its last row, before any `--where`
    source: Any = None

    @cached_property
    def short_files(self) -> dict[str, str]:
        """Each file's name without the folders that all share. Reports and models hold only these."""
        files = self.table["file"].gather(self.recording.low).unique().to_list()
        parts = [PurePath(os.path.abspath(file)).parts for file in files]
        shared = len(os.path.commonprefix([path[:-1] for path in parts]))
        return {file: "/".join(path[max(shared, 1) :]) for file, path in zip(files, parts, strict=True)}

    @cached_property
    def recording_names(self) -> pl.Series:
        heads = self.table.select("file", "row", *self.keys)[self.recording.low]
        inner = [key for key in self.keys if self.roles[key] == "series"]
        words = [pl.col("file").replace(self.short_files)] if len(self.short_files) > 1 or not inner else []
        words += [pl.concat_str(pl.lit(f"{key}="), pl.col(key).cast(pl.String).fill_null("")) for key in inner]
        if self.layout != "series":
            words.append(pl.format("#{}", "row"))
        return heads.select(pl.concat_str(words, separator=" ")).to_series()

    def __repr__(self) -> str:
        return f"<sensilla data: {len(self.recordings):,} recordings, {self.table.height:,} rows>"


def gathered(table: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """These rows of the table, with an empty row for -1."""
    return table.select(pl.all().gather(pl.Series(rows).replace(-1, None)))
