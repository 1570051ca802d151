"""MATLAB's files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensilla.data.recordings import Reading, Sheet
from sensilla.formats import FORMATS, hdf5
from sensilla.formats.arrays import from_arrays


@FORMATS.register("matlab", supports=(".mat",))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """MATLAB files of any version, with arrays as in NumPy and structs of them."""
    import scipy.io

    if scipy.io.matlab.matfile_version(path)[0] == 2:
        return [hdf5.read_matlab(path, reading)]
    return [from_arrays(dict(_flattened(scipy.io.loadmat(path, simplify_cells=True))), reading)]


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}_")
        elif not name.startswith("__") and not isinstance(value, list):
            yield prefix + name, np.asarray(value)
