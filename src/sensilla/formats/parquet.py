"""Apache Parquet."""

import itertools
from pathlib import Path

import polars as pl

from sensilla.data import store
from sensilla.data.recordings import Reading, Sheet
from sensilla.formats import FORMATS


@FORMATS.register("parquet", supports=(".parquet", ".pq"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """Parquet tables."""
    with path.open("rb") as stream:  # given a path, polars would take brackets in it for a wildcard
        scan = pl.scan_parquet(stream)
        return [Sheet(store.table(itertools.chain([scan.clear().collect()], scan.collect_batches())))]
