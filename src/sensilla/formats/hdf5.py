"""HDF5, and MATLAB 7.3, which is written in it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, listing
from sensilla.formats import FORMATS
from sensilla.formats.arrays import RATE, from_arrays
from sensilla.formats.recorded import Channel, sheet_of, text, unpacked
from sensilla.formats.text import LIMIT, most_unpacked

MAX_DEPTH, MAX_ARRAYS = 32, 100_000
SHORTEST_SIGNAL = 32  # shorter datasets are settings


@FORMATS.register("hdf5", supports=(".h5", ".hdf5", ".hdf"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """HDF5, with rates and units from attributes. Like groups of unlike length are recordings, or sensors."""
    import h5py

    with h5py.File(path, "r") as file:
        found = _datasets(file)
        groups: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for name, dataset in found:
            groups[name.rpartition("/")[0]].append((name, dataset))
        signals = {name: own for name, own in groups.items() if _is_signal(own)}
        parts = {name: _sheet(own, reading, name) for name, own in signals.items()} if len(signals) > 1 else {}
        is_uneven = len({sheet.table.height for sheet in parts.values()}) > 1
        return (is_uneven and (_as_sensors(parts) or _as_recordings(parts))) or [_sheet(found, reading, "")]


def _as_sensors(parts: dict[str, Sheet]) -> list[Sheet]:
    rates = {sheet.rate for sheet in parts.values()}
    if len(rates) < 2 or None in rates:
        return []
    channels = (
        Channel(f"{group}/{own.name}".removeprefix("/"), own.to_numpy(), sheet.units.get(own.name), sheet.rate)
        for group, sheet in parts.items()
        for own in sheet.table
    )
    return [sheet_of(channels)]


def _as_recordings(parts: dict[str, Sheet]) -> list[Sheet]:
    largest = max(parts.values(), key=lambda sheet: sheet.table.height * sheet.table.width)
    kept = {group: sheet for group, sheet in parts.items() if sheet.table.columns == largest.table.columns}
    others = [group or "/" for group in parts if group not in kept]
    for group, sheet in kept.items():
        sheet.constants["path"] = group
        sheet.notes += [f"Left out groups of other datasets: {listing(others)}."] if others else []
    return list(kept.values()) if len(kept) > 1 else []


def _is_signal(datasets: list[tuple[str, Any]]) -> bool:
    return any(
        own.ndim in (1, 2) and max(own.shape) >= SHORTEST_SIGNAL and own.dtype.kind in "iufV" for _, own in datasets
    )


def _sheet(datasets: list[tuple[str, Any]], reading: Reading, group: str) -> Sheet:
    """The largest dataset and those of its length, named from within the group."""
    found = [(name.removeprefix(f"{group}/"), dataset) for name, dataset in datasets]
    arrays: dict[str, NDArray[Any]] = {}
    for name, dataset in found:
        is_packed = dataset.ndim and {"scale_factor", "add_offset", "_FillValue"} & set(dataset.attrs)
        values = unpacked(dataset, dataset.attrs) if is_packed else np.asarray(dataset[()])
        fields = values.dtype.names
        arrays |= {f"{name}/{field}": values[field] for field in fields} if fields else {name: values}
    sheet = from_arrays(arrays, reading, title="{name}[:,{index}]")
    for name, dataset in reversed(found):
        own = [title for title in sheet.table.columns if title == name or title.startswith((f"{name}[", f"{name}/"))]
        holders = (dataset.file, dataset.parent, dataset) if own else ()
        about = {key.strip().lower(): np.ravel(value) for holder in holders for key, value in holder.attrs.items()}
        for key, value in about.items():
            if key in ("unit", "units") and len(value) == 1:
                sheet.units |= dict.fromkeys(own, str(text(value[0])))
            elif RATE.fullmatch(key) and len(value) == 1 and value.dtype.kind in "iuf" and 0 < value[0] < np.inf:
                sheet.rate = float(value[0])
    return sheet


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
