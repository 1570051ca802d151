"""NetCDF, by the CF conventions."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from sensilla.data.recordings import Reading, Sheet
from sensilla.data.runs import Floats
from sensilla.data.units import SECONDS
from sensilla.errors import SensillaError, listing
from sensilla.formats import FORMATS
from sensilla.formats.recorded import Channel, sheet_of, text, unpacked

SINCE = re.compile(
    r"(\w+) since (\d+)-(\d+)-(\d+)(?:[ T](\d+):(\d+)(?::([\d.]+))?)? ?(?:Z|UTC|([-+]?)(\d\d?)(?::?(\d\d))?)?\s*"
)


@FORMATS.register("netcdf", supports=(".nc", ".nc4", ".cdf"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """NetCDF 3 and 4: the variables along time, unpacked and with fill values removed."""
    with path.open("rb") as stream:
        is_classic = stream.read(3) == b"CDF"
    if is_classic:
        from scipy.io import netcdf_file

        with netcdf_file(path, mmap=False) as file:
            return [_sheet({name: (own, own._attributes) for name, own in file.variables.items()})]
    import h5netcdf

    with h5netcdf.File(path, "r") as modern:
        return [_sheet({name: (own, dict(own.attrs)) for name, own in modern.variables.items()})]


def _sheet(variables: Mapping[str, tuple[Any, Mapping[str, Any]]]) -> Sheet:
    units = {name: text(about.get("units")) or "" for name, (_, about) in variables.items()}
    clocks = [name for name, (own, _) in variables.items() if len(own.dimensions) == 1 and SINCE.fullmatch(units[name])]
    time = max(clocks, key=lambda name: (variables[name][0].dimensions == (name,), name == "time"), default=None)
    lines = [own for own, _ in variables.values() if len(own.dimensions) == 1]
    if not lines:
        raise SensillaError("it has no variable along one dimension, such as time.")
    (along,) = (variables[time][0] if time else max(lines, key=lambda own: own.shape)).dimensions
    start, seconds = _axis(units[time], *variables[time]) if time else (None, None)
    channels, grids = [], []
    for name, (own, about) in variables.items():
        if along not in own.dimensions or name in clocks or name.endswith(("_bounds", "_bnds")):
            continue
        values = np.moveaxis(unpacked(own, about), own.dimensions.index(along), 0)
        values = values.reshape(len(values), -1)
        if len(own.dimensions) > 2 and values.shape[1] > 1:
            grids.append(name)
        elif values.dtype.kind == "f":
            titles = [name] if values.shape[1] == 1 else [f"{name}_{n + 1}" for n in range(values.shape[1])]
            channels += [
                Channel(title, line, units[name], seconds=seconds) for title, line in zip(titles, values.T, strict=True)
            ]
    sheet = sheet_of(channels, start)
    sheet.notes += [f"Left out grids of three or more dimensions: {listing(grids)}."] if grids else []
    return sheet


def _axis(units: str, variable: Any, about: Mapping[str, Any]) -> tuple[datetime, Floats]:
    found = SINCE.fullmatch(units)
    assert found
    unit, year, month, day, hour, minute, second, sign, zone_hours, zone_minutes = found.groups("0")
    calendar = (text(about.get("calendar")) or "standard").lower()
    step = SECONDS.get(unit.lower())
    if step is None or calendar not in ("standard", "gregorian", "proleptic_gregorian"):
        raise SensillaError(f"time in {unit} of the {calendar} calendar cannot be placed on a real clock.")
    zone = timedelta(hours=int(zone_hours), minutes=int(zone_minutes)) * (-1 if sign == "-" else 1)
    epoch = datetime(int(year), int(month), int(day), int(hour), int(minute), tzinfo=UTC) + timedelta(
        seconds=float(second)
    )
    return epoch - zone, unpacked(variable, about) * step
