"""A dataset: a table of examples, and named inputs that gather their own part of a batch."""

from dataclasses import dataclass

import polars as pl

from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Mask
from sensilla.data.signals import Signals
from sensilla.data.windows import Windows

SIGNAL = "signal"


@dataclass(frozen=True)
class Examples:
    """`table` says where each example lies. `facts` holds what is known of it: `truth`, `group`, `part`."""

    table: pl.DataFrame
    inputs: dict[str, Windows]
    facts: pl.DataFrame

    def __len__(self) -> int:
        return self.table.height

    def __getitem__(self, index: Ints | Mask) -> "Examples":
        rows = index.nonzero()[0] if index.dtype == bool else index
        return Examples(self.table[rows], {name: part[rows] for name, part in self.inputs.items()}, self.facts[rows])

    @property
    def windows(self) -> Windows:
        return self.inputs[SIGNAL]


def locate(data: Data, signals: Signals, windows: Windows, whole: bool) -> pl.DataFrame:
    """`file`, the keys, and `start` and `end` as in a labels file."""
    first, last = signals.rows(windows.start), signals.rows((windows.high if whole else windows.end) - 1)
    axis = data.table[data.time or "row"]
    return data.table.select("file", *data.keys)[first].with_columns(start=axis.gather(first), end=axis.gather(last))
