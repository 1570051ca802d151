"""A dataset: a table of examples, and named inputs that gather their own part of a batch."""

from dataclasses import dataclass, field, replace

import polars as pl

from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Mask
from sensilla.data.windows import Windows

SIGNAL = "signal"


@dataclass(frozen=True)
class Target:
    values: pl.Series | None = None  # for each row
    columns: list[str] = field(default_factory=list)  # that it comes from, and that so cannot be inputs
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Examples:
    """`table` says where each example lies. `facts` holds what is known of it: `truth`, `group`, `recording`."""

    table: pl.DataFrame
    inputs: dict[str, Windows]
    facts: pl.DataFrame
    grid: Grid
    target: Target

    def __len__(self) -> int:
        return self.table.height

    def __getitem__(self, index: Ints | Mask) -> "Examples":
        rows = index.nonzero()[0] if index.dtype == bool else index
        inputs = {name: part[rows] for name, part in self.inputs.items()}
        return replace(self, table=self.table[rows], inputs=inputs, facts=self.facts[rows])

    @property
    def windows(self) -> Windows:
        return self.inputs[SIGNAL]

    @property
    def answered(self) -> Windows:
        """The samples that each answer is about."""
        return self.windows.part(self.grid.spec.lead, self.grid.spec.span)

    @property
    def truth(self) -> pl.Series:
        return self.facts["truth"]


def answered_rows(grid: Grid, windows: Windows) -> tuple[Ints, Ints]:
    """The first and the last row that each answer is about."""
    part = windows.part(grid.spec.lead, grid.spec.span)
    return grid.signals.rows(part.start), grid.signals.rows((part.end if grid.spec.hop else part.high) - 1)


def locate(data: Data, first: Ints, last: Ints) -> pl.DataFrame:
    """`file`, the keys, and `start` and `end` as in a labels file."""
    axis = data.table[data.time or "row"]
    return data.table.select("file", *data.keys)[first].with_columns(start=axis.gather(first), end=axis.gather(last))
