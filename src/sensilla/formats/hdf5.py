"""HDF5, and MATLAB 7.3, which is written in it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError
from sensilla.formats import FORMATS
from sensilla.formats.arrays import RATE, from_arrays
from sensilla.formats.recorded import text, unpacked
from sensilla.formats.text import LIMIT, most_unpacked

MAX_DEPTH, MAX_ARRAYS = 32, 100_000


@FORMATS.register("hdf5", supports=(".h5", ".hdf5", ".hdf"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """HDF5: the largest dataset and those of its length, with a rate and units from their attributes."""
    import h5py

    with h5py.File(path, "r") as file:
        found = _datasets(file)
        arrays: dict[str, NDArray[Any]] = {}
        for name, dataset in found:
            is_packed = dataset.ndim and {"scale_factor", "add_offset", "_FillValue"} & set(dataset.attrs)
            values = unpacked(dataset, dataset.attrs) if is_packed else np.asarray(dataset[()])
            arrays |= (
                {f"{name}/{field}": values[field] for field in values.dtype.names}
                if values.dtype.names
                else {name: values}
            )
        sheet = from_arrays(arrays, reading, title="{name}[:,{index}]")
        for name, dataset in reversed(found):
            own = [
                column
                for column in sheet.table.columns
                if column == name or column.startswith((f"{name}[", f"{name}/"))
            ]
            about = (
                {
                    key.strip().lower(): np.ravel(value)
                    for holder in (file, dataset.parent, dataset)
                    for key, value in holder.attrs.items()
                }
                if own
                else {}
            )
            for key, value in about.items():
                if key in ("unit", "units") and len(value) == 1:
                    sheet.units |= dict.fromkeys(own, str(text(value[0])))
                elif RATE.fullmatch(key) and len(value) == 1 and value.dtype.kind in "iuf" and 0 < value[0] < np.inf:
                    sheet.rate = float(value[0])
    return [sheet]


def read_matlab(path: Path, reading: Reading) -> Sheet:
    import h5py

    arrays = {}
    with h5py.File(path, "r") as file:
        for name, dataset in _datasets(file, follow=True):
            values = np.asarray(dataset[()]).T.squeeze()  # MATLAB stores columns first
            if text(dataset.attrs.get("MATLAB_class")) == "char":
                values = np.asarray(["".join(map(chr, row)).strip() for row in np.atleast_2d(values)]).squeeze()
            if not dataset.attrs.get("MATLAB_empty"):
                arrays[name.replace("/", "_")] = values
    return from_arrays(arrays, reading)


def _datasets(file: Any, follow: bool = False) -> list[tuple[str, Any]]:
    """Every dataset in this file, checked against the limits before any is loaded."""
    found, size, most = [], 0, most_unpacked(Path(file.filename))
    for name, dataset in _walk(file, "", follow, MAX_DEPTH):
        found.append((name, dataset))
        size += dataset.nbytes
        if len(found) > MAX_ARRAYS or size > most:
            raise SensillaError(f"it is past the limit of {MAX_ARRAYS:,} datasets, or unpacks to more than {LIMIT}.")
    return found


def _walk(node: Any, name: str, follow: bool, depth: int) -> Iterator[tuple[str, Any]]:
    """`follow` goes through references, in which MATLAB keeps cells and arrays of structs."""
    import h5py

    if not depth:
        raise SensillaError(f"its groups nest more than the limit of {MAX_DEPTH} deep.")
    if isinstance(node, h5py.Group):
        for key in node:
            # A link may lead to another file, or in a circle.
            if isinstance(node.get(key, getlink=True), h5py.HardLink) and not key.startswith("#"):
                yield from _walk(node[key], f"{name}/{key}".removeprefix("/"), follow, depth - 1)
    elif isinstance(node, h5py.Dataset) and node.shape is not None and not node.external and not node.is_virtual:
        if h5py.check_ref_dtype(node.dtype) is None:
            yield name, node
        elif follow:
            parent, _, field = name.rpartition("/")
            for number, reference in enumerate(np.ravel(node[()]), 1):
                title = f"{parent}({number}).{field}" if parent else f"{field}({number})"
                yield from _walk(node.file[reference], title, follow, depth - 1)
