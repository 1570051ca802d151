"""What a caller pushes, as a model's channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import channels, clock, columns, sheets, sql
from sensilla.data.assemble import assemble
from sensilla.data.grid import with_indicators
from sensilla.data.recordings import SECONDS, Reading, Sheet
from sensilla.data.runs import Floats, Ints
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, count, listing
from sensilla.formats.read import from_memory
from sensilla.options import names
from sensilla.runtime.live.rows import IDLE, MARKED

UNKNOWN = -1  # whether the machine runs: as in the row before


@dataclass(frozen=True)
class Pushed:
    values: Floats  # [row, channel]
    seconds: Floats | None = None
    flags: Ints | int = 0
    idle: Ints | None = None  # `IDLE`, 0 or `UNKNOWN`

    def __getitem__(self, index: Ints | slice) -> "Pushed":
        return Pushed(*(own[index] if isinstance(own, np.ndarray) else own for own in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence["Pushed"]) -> "Pushed":
        """They are all of one kind."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(own).values() for own in parts), strict=True)
        return cls(*(np.concatenate(own) if isinstance(own[0], np.ndarray) else own[0] for own in columns))


class Intake:
    """Frames go through the model's names, codes, definitions and units, as files do."""

    def __init__(self, spec: WindowSpec, reading: Reading) -> None:
        self.spec, self.reading = spec, reading.model_copy(update={"rate": None, "layout": None})
        self.is_plain = not (reading.missing or reading.define or spec.active or spec.at)
        self.axis: pl.Series | None = None  # empty, of the kind of the times that were pushed
        self.units: dict[str, str] = {}

    def __call__(self, samples: Any, times: Any = None) -> Pushed:
        if hasattr(samples, "columns"):
            return self._from_table(from_memory(samples, self.reading).table, self.spec, times)
        values = self.checked(samples, self.spec.channels)
        if self.is_plain:
            return Pushed(values, None if times is None else self._seconds(times, len(values)))
        table = pl.from_numpy(values, self.spec.channels, orient="row")
        return self._from_table(table, self.spec.model_copy(update={"indicators": {}}), times)

    def checked(self, samples: Any, wanted: list[str]) -> Floats:
        """[time, channel]. One sample, or one channel, may come flat."""
        try:
            values = samples if getattr(samples, "dtype", None) == np.float32 else np.asarray(samples, np.float64)
        except (TypeError, ValueError) as error:
            raise SensillaError(f"the samples must be numbers, as [time, channel]: {error}.") from None
        if values.ndim < 2 and (len(wanted) == 1 or values.size in (0, len(wanted))):
            return values.reshape(-1, len(wanted))
        if values.shape[1:] != (len(wanted),):
            raise SensillaError(
                f"the samples have the shape {values.shape}, but the model takes [time, channel] "
                f"with {count(len(wanted), 'channel')}: {listing(wanted)}."
            )
        return values

    def _seconds(self, times: Any, rows: int) -> Floats:
        given = np.atleast_1d(times) if not isinstance(times, pl.Series | list) else times
        if len(given) != rows:
            raise SensillaError(f"there are {count(len(given), 'time')} for {count(rows, 'sample')}.")
        if isinstance(given, np.ndarray) and given.dtype.kind in "iuf":  # the usual case, without a table's cost
            self._note(pl.Series("time", dtype=pl.Float64) if self.axis is None else None, is_numeric=True)
            return _finite(given.astype(np.float64))
        given = given.astype("datetime64[us]") if isinstance(given, np.ndarray) and given.dtype.kind == "M" else given
        return self._timed(Sheet(pl.DataFrame({"time": given}, strict=False), "series"), ["time"])

    def _timed(self, sheet: Sheet, found: list[str]) -> Floats:
        rows = sheet.table.height
        clock.attach(sheet, self.reading.model_copy(update={"time": found and ",".join(f'"{own}"' for own in found)}))
        assert sheet.time
        if sheet.table.height < rows:
            raise SensillaError("every sample needs a time, but one has none.")
        self._note(axis := sheet.table[sheet.time].clear(), axis.dtype.is_numeric())
        self.units = sheet.units
        return _finite(sheet.table[SECONDS].to_numpy())

    def _note(self, axis: pl.Series | None, is_numeric: bool) -> None:
        self.axis = axis if self.axis is None else self.axis
        if self.axis is not None and self.axis.dtype.is_numeric() != is_numeric:
            raise SensillaError("the times must be all stamps or all numbers, but earlier ones were of the other kind.")

    def _from_table(self, table: pl.DataFrame, spec: WindowSpec, times: Any) -> Pushed:
        if not table.height:
            return Pushed(np.zeros((0, len(spec.channels))))
        sheet = Sheet(table, "series", file="the samples")
        sheets.apply_names(sheet, self.reading)
        sheets.apply_missing(sheet, self.reading)
        found = self._time_columns(sheet.table)
        seconds = None if times is None else self._seconds(times, table.height)
        seconds = self._timed(replace(sheet), found) if found and seconds is None else seconds
        data = assemble([sheet], self.reading.model_copy(update={"per": None}))
        if len(data.recordings) > 1:
            raise SensillaError(
                f"the samples are of several recordings, by {listing(data.keys)}. Push each as a stream of its own."
            )
        data, _ = channels.in_units(with_indicators(data, spec), spec.channels, spec.units)
        values = data.table.select(pl.col(channels.require(data, spec.channels)).cast(pl.Float64)).to_numpy(order="c")
        marks = sql.condition(data.table, spec.at, "--at says which rows to classify").to_numpy() if spec.at else 0
        runs = sql.evaluate(data.table, spec.active, "--active") if spec.active else None
        idle = None if runs is None else ((~runs).cast(pl.Int64) * IDLE).fill_null(UNKNOWN).to_numpy()
        return Pushed(values, seconds, MARKED * marks, idle)

    def _time_columns(self, table: pl.DataFrame) -> list[str]:
        """By name or by kind: a few rows cannot show whether a column counts up."""
        named = [columns.match(name, table.columns) for name in names(self.reading.time)]
        if named and all(named):
            return list(filter(None, named))
        free = [own for own in table if not columns.match(own.name, self.spec.channels)]
        found = [own for own in free if own.dtype.is_temporal() or clock.TIME.fullmatch(own.name)]
        is_split = len(found) == 2 and not any(own.dtype.is_numeric() or own.dtype == pl.Datetime for own in found)
        return [own.name for own in found[: 1 + is_split]]

    @property
    def name(self) -> str:
        return "row" if self.axis is None else self.axis.name

    def as_times(self, places: Floats, name: str) -> pl.Series:
        if self.axis is None:
            return pl.Series(name, places.astype(np.int64))
        return clock.like(self.axis, pl.Series(places), self.units).alias(name)


def _finite(seconds: Floats) -> Floats:
    if not np.isfinite(seconds).all():
        raise SensillaError("every sample needs a time, but one has none.")
    return seconds
