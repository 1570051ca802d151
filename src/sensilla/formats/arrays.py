"""Named arrays: NumPy and MATLAB files, and arrays in memory."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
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
from sensilla.options import names

RATE = re.compile(r"fs|sr|s?rate|sfreq|sampl(e|ing)_?(rate|freq|frequency)(_?hz)?", re.IGNORECASE)


@FORMATS.register("numpy", supports=(".npy", ".npz"))
def read_numpy(path: Path, reading: Reading) -> Sheet:
    """NumPy arrays: [time], [time, channel] or [case, channel, time]."""
    with path.open("rb") as stream:
        loaded = np.load(stream, allow_pickle=False)
        return from_arrays({"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded), reading)


@FORMATS.register("matlab", supports=(".mat",))
def read_matlab(path: Path, reading: Reading) -> Sheet:
    """MATLAB files up to version 7.2, with arrays as in NumPy and structs of them."""
    import scipy.io

    try:
        variables = scipy.io.loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise SensillaError("MATLAB 7.3 files cannot be read. Save it again with save(..., '-v7').") from error
    return from_arrays(dict(_flattened(variables)), reading)


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}_")
        elif not name.startswith("__") and not isinstance(value, list):
            yield prefix + name, np.asarray(value)


def from_arrays(arrays: Mapping[str, NDArray[Any]], reading: Reading) -> Sheet:
    """Arrays that share a length become columns, and single values become constants of the file."""
    arrays = {name: _as_text(array) for name, array in arrays.items()}
    usable = {
        name: array for name, array in arrays.items() if array.dtype.kind in "biufUM" and array.size and array.ndim < 4
    }
    constants = {name: array.item() for name, array in usable.items() if array.size == 1 and array.dtype.kind != "M"}
    signals = {name: array for name, array in usable.items() if array.size > 1}
    if not signals:
        raise SensillaError("it holds no array of real numbers with one to three dimensions.")
    cube = next((name for name, array in signals.items() if array.ndim == 3), None)
    rows = len(signals[cube]) if cube is not None else _shared_length(signals, reading)
    fitting = {name: array for name, array in signals.items() if array.ndim < 3 and rows in array.shape}
    table = pl.DataFrame([column for name, array in fitting.items() for column in _columns(name, array, rows)])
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
    rates = [value for name, value in constants.items() if RATE.fullmatch(name) and isinstance(value, int | float)]
    sheet.rate = float(rates[0]) if rates and 0 < rates[0] < np.inf else None
    sheet.constants = constants
    return sheet


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    is_words = array.dtype.kind == "S" or (
        array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat)
    )
    return array.astype(str) if is_words else array


def _shared_length(signals: Mapping[str, NDArray[Any]], reading: Reading) -> int:
    """The length that most arrays have. A lone matrix has time down its rows, unless it is far wider than tall."""
    if len(signals) == 1:
        shape = next(iter(signals.values())).shape
        on_its_side = reading.layout in (None, "series") and shape[0] <= 64 and shape[-1] > 4 * shape[0]
        return int(shape[-1] if on_its_side else shape[0])
    lengths = Counter(length for array in signals.values() for length in set(array.shape) if length > 1)
    firsts = {len(array) for array in signals.values() if array.ndim == 2}
    longest = max(lengths)
    # A short list, such as channel names, does not outvote a long signal.
    votes = {length: uses for length, uses in lengths.items() if length >= min(16, longest) or length in firsts}
    return max(votes, key=lambda length: (votes[length] if length * 1000 > longest else 0, length))


def _columns(name: str, array: NDArray[Any], rows: int) -> list[pl.Series]:
    matrix = (array if len(array) == rows else array.T).reshape(rows, -1)
    matrix = matrix.astype("datetime64[us]" if matrix.dtype.kind == "M" else matrix.dtype.newbyteorder("="), copy=False)
    width = matrix.shape[1]
    titles = (
        columns.numbered(width) if not name else [name] if width == 1 else [f"{name}_{n + 1}" for n in range(width)]
    )
    return [pl.Series(title, matrix[:, place]) for place, title in enumerate(titles)]
