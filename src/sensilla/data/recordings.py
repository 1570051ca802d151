"""What reading produces: a `Sheet` for each file, then one `Data` for all of them."""

import os
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.options import Layout, ReadOptions

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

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

    def given(self, option: str) -> bool:
        return option not in self.inherited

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


@dataclass(frozen=True, repr=False)
class Data:
    """Recordings in one table, a row per sample.

    A stretch is a run of rows with no gap, restart or removed row in it: windows stay inside one.
    """

    table: pl.DataFrame
    recording: Ints  # [row] -> index into `recordings`
    stretch_starts: Mask  # [row]
    recordings: list[Recording]
    layout: Layout
    time: str | None
    keys: list[str]  # the pattern's fields and the series columns
    roles: dict[str, str]  # column -> why it is not a measurement
    absent: dict[str, str]  # column -> a file that lacks it
    units: dict[str, str]
    reading: Reading
    notes: list[str]
    source: Any = None
    lost: Ints | None = None  # [row]: samples that its stamp shows to be missing just before it

    @cached_property
    def first_rows(self) -> Ints:
        """Where each recording begins."""
        return np.flatnonzero(changes(self.recording))

    @cached_property
    def short_files(self) -> dict[str, str]:
        """Each file's name without the folders that all share. Reports and models hold only these."""
        files = self.table["file"].gather(self.first_rows).unique().to_list()
        parts = [PurePath(os.path.abspath(file)).parts for file in files]
        shared = len(os.path.commonprefix([path[:-1] for path in parts]))
        return {file: "/".join(path[max(shared, 1) :]) for file, path in zip(files, parts, strict=True)}

    @cached_property
    def recording_names(self) -> pl.Series:
        heads = self.table[self.first_rows]
        inner = [key for key in self.keys if self.roles[key] == "series"]
        words = [pl.col("file").replace(self.short_files)] if len(self.short_files) > 1 or not inner else []
        words += [pl.concat_str(pl.lit(f"{key}="), pl.col(key).cast(pl.String).fill_null("")) for key in inner]
        if self.layout != "series":
            words.append(pl.format("#{}", "row"))
        return heads.select(pl.concat_str(words, separator=" ")).to_series()

    def __repr__(self) -> str:
        return f"<sensilla data: {len(self.recordings):,} recordings, {self.table.height:,} rows>"


def changes(values: NDArray[Any]) -> Mask:
    """True at the first item and wherever an item differs from the one before it."""
    mask = np.ones(len(values), bool)
    mask[1:] = values[1:] != values[:-1]
    return mask


def spans(starts: Mask) -> tuple[Ints, Ints]:
    """The first index and the end of each run, given where runs begin."""
    low = np.flatnonzero(starts)
    return low, np.append(low[1:], len(starts))[: len(low)]


def gathered(table: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """These rows of the table, with an empty row for -1."""
    return table.select(pl.all().gather(pl.Series(rows).replace(-1, None)))


def codes(column: pl.Series) -> Ints:
    """The values as 0, 1, 2, ... in sorted order, with -1 for none."""
    runs = column.rle().struct.unnest()  # labels and groups come in long runs, so rank those
    ranks = runs["value"].rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1
    return np.repeat(ranks, runs["len"].to_numpy())
