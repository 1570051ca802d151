"""Named arrays: NumPy and MATLAB files, and arrays in memory."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import columns
from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, listing
from sensilla.formats import FORMATS
from sensilla.formats.layouts import cases_sheet
from sensilla.formats.recorded import series, text
from sensilla.options import names

RATE = re.compile(r"fs|sr|s?rate|sfreq|sampl(e|ing)_?(rate|freq|frequency)(_?hz)?", re.IGNORECASE)


@FORMATS.register("numpy", supports=(".npy", ".npz"))
def read_numpy(path: Path, reading: Reading) -> list[Sheet]:
    """NumPy arrays: [time], [time, channel] or [case, channel, time]."""
    with path.open("rb") as stream:
        loaded = np.load(stream, allow_pickle=False)
        return [from_arrays({"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded), reading)]


def from_arrays(arrays: Mapping[str, NDArray[Any]], reading: Reading, title: str = "{name}_{number}") -> Sheet:
    """Arrays that share a length become columns, and single values become constants of the file.

    `title` names a matrix's columns, by `index` from 0 or `number` from 1.
    """
    arrays = {name: _as_text(array) for name, array in arrays.items()}
    usable = {
        name: array for name, array in arrays.items() if array.dtype.kind in "biufUM" and array.size and array.ndim < 4
    }
    constants = {name: array.item() for name, array in usable.items() if array.size == 1 and array.dtype.kind != "M"}
    signals = {name: array for name, array in usable.items() if array.size > 1}
    if not signals:
        raise SensillaError("it holds no array of real numbers with one to three dimensions.")
    largest = max(signals, key=lambda name: signals[name].size * (signals[name].dtype.kind != "U"))
    cube = largest if signals[largest].ndim == 3 else None
    rows = len(signals[cube]) if cube is not None else _rows(signals[largest].shape, signals, reading)
    fitting = {name: array for name, array in signals.items() if array.ndim < 3 and rows in array.shape}
    table = pl.DataFrame([column for name, array in fitting.items() for column in _columns(name, array, rows, title)])
    given = names(reading.columns)
    if cube is not None:
        count, width, length = signals[cube].shape
        if length <= 16 and width > 2 * length and reading.layout != "cases":
            raise SensillaError(
                f"an array is read as [case, channel, time], so this one has {width} channels of {length} samples. "
                "Swap its last two axes, or give --layout cases if that is right."
            )
        values = signals[cube].transpose(0, 2, 1).reshape(-1, width)
        sheet = cases_sheet(values, np.full(count, length), table, given)
    else:
        sheet = Sheet(table, has_header="" not in signals or bool(given))
        if "" in signals:
            table.columns = columns.for_nameless(table.width, reading)
    if left_out := [name for name in arrays if name not in {*fitting, *constants, cube}]:
        sheet.notes.append(f"Left out {listing(left_out)}: not arrays of the same length as the rest.")
    rates = [
        value
        for name, value in constants.items()
        if RATE.fullmatch(name.rpartition("/")[2]) and isinstance(value, int | float)
    ]
    sheet.rate = float(rates[0]) if rates and 0 < rates[0] < np.inf else None
    sheet.constants = constants
    return sheet


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    is_words = array.dtype.kind in "SO" and all(isinstance(item, str | bytes) for item in array.flat)
    return np.array([text(item) for item in array.flat], str).reshape(array.shape) if is_words else array


def _rows(shape: tuple[int, ...], signals: Mapping[str, NDArray[Any]], reading: Reading) -> int:
    """Which length of the largest array is its rows: one that a list of labels or times shares, or else its first,
    unless it is far wider than tall. A short list that never repeats names channels, not rows."""
    lists = {
        len(own) for own in signals.values() if own.ndim == 1 and (len(own) > 64 or len(np.unique(own)) < len(own))
    }
    on_its_side = reading.layout in (None, "series") and shape[0] <= 64 and shape[-1] > 4 * shape[0]
    return next((length for length in shape if length in lists), shape[-1] if on_its_side else shape[0])


def _columns(name: str, array: NDArray[Any], rows: int, title: str) -> list[pl.Series]:
    matrix = (array if len(array) == rows else array.T).reshape(rows, -1)
    title = "c{number}" if not name else "{name}" if matrix.shape[1] == 1 else title
    return [series(title.format(name=name, index=index, number=index + 1), own) for index, own in enumerate(matrix.T)]
