"""Weka's ARFF."""

import io
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib import recfunctions

from sensilla.data.recordings import Reading, Sheet
from sensilla.formats import FORMATS
from sensilla.formats.layouts import cases_sheet, dimensions
from sensilla.formats.recorded import series
from sensilla.formats.text import read_text


@FORMATS.register("arff", supports=(".arff",))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """ARFF tables, and cases of several channels in a relational attribute."""
    from scipy.io import arff

    rows, about = arff.loadarff(io.StringIO(read_text(path)))
    nested = next((name for name in about.names() if about[name][0] == "relational"), None)
    table = pl.DataFrame([series(name, rows[name]) for name in about.names() if name != nested])
    table = table.with_columns(pl.col(pl.String).replace("?", None))
    if nested is None:
        return [Sheet(table)]
    cases = [recfunctions.structured_to_unstructured(case).T for case in rows[nested]]
    lengths = np.array([len(case) for case in cases])
    return [cases_sheet(np.concatenate(cases), lengths, table, dimensions(cases[0].shape[1], reading))]
