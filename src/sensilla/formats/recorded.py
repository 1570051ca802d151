"""What the instruments' binary formats share: channels with their own clocks, and a start."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import columns, tracks
from sensilla.data.recordings import SECONDS, Sheet, gathered
from sensilla.data.runs import Floats
from sensilla.data.tracks import Track
from sensilla.errors import SensillaError


@dataclass(frozen=True)
class Channel:
    name: str
    values: NDArray[Any]
    unit: str | None = None
    rate: float | None = None
    offset: float = 0.0
    seconds: Floats | None = None  # where it has no steady rate


def sheet_of(channels: Iterable[Channel], start: datetime | None = None) -> Sheet:
    kept = [channel for channel in channels if len(channel.values)]
    if not kept:
        raise SensillaError("it holds no channel with readings.")
    titles = columns.distinct(channel.name for channel in kept)
    units = {title: channel.unit for title, channel in zip(titles, kept, strict=True) if channel.unit}
    clocks: dict[Any, tuple[Channel, list[pl.Series]]] = {}
    for title, channel in zip(titles, kept, strict=True):
        key = (
            (channel.rate, channel.offset, len(channel.values))
            if channel.seconds is None
            else channel.seconds.tobytes()
        )
        clocks.setdefault(key, (channel, []))[1].append(series(title, channel.values))
    first, longest = kept[0], max(len(channel.values) for channel in kept)
    if any(own.rate is None and own.seconds is None for own, _ in clocks.values()):
        table = pl.DataFrame([column for _, own in clocks.values() for column in own if len(column) == longest])
        short = [title for title in titles if title not in table.columns]
        return Sheet(
            table, units=units, notes=[f"Left out {', '.join(short)}: shorter, with no rate."] if short else []
        )
    if len(clocks) == 1 and first.seconds is None and not first.offset:
        return Sheet(pl.DataFrame(next(iter(clocks.values()))[1]), rate=first.rate, start=start, units=units)
    merged = tracks.merge([_track(own, pl.DataFrame(table)) for own, table in clocks.values()])
    time = columns.distinct([*merged.columns, "time"])[-1]
    return Sheet(merged.rename({SECONDS: time}), time=time, start=start, units=units, stored_rows=longest)


def _track(channel: Channel, table: pl.DataFrame) -> Track:
    if channel.seconds is not None:
        return Track(channel.seconds.astype(np.float64), table)
    assert channel.rate
    return Track.regular(table, channel.rate, channel.offset)


def series(name: str, values: NDArray[Any]) -> pl.Series:
    """A column from any of NumPy's kinds of number, text or time."""
    if values.dtype.kind in "SO":
        return pl.Series(name, [text(item) for item in values], pl.String)
    return pl.Series(
        name,
        values.astype("datetime64[us]" if values.dtype.kind == "M" else values.dtype.newbyteorder("="), copy=False),
    )


def text(value: Any) -> str | None:
    return value.decode(errors="replace") if isinstance(value, bytes) else None if value is None else str(value)


def unpacked(variable: Any, about: Mapping[str, Any]) -> np.ndarray:
    """Physical values, by the CF attributes for scale, offset and fill."""
    stored = np.asarray(variable[:])
    if stored.dtype.kind not in "iuf":
        return stored
    fills = [
        fill for key in ("_FillValue", "missing_value") for fill in np.ravel(about.get(key, [])) if np.isreal(fill)
    ]
    scale, offset = (
        float(np.ravel(about.get(key, usual))[0]) for key, usual in [("scale_factor", 1), ("add_offset", 0)]
    )
    return np.where(np.isin(stored, fills) | (stored > 9e36), np.nan, stored.astype(np.float64) * scale + offset)


def with_intervals(sheet: Sheet, name: str, intervals: Iterable[tuple[float, float, str]], rate: float) -> Sheet:
    """Adds annotations, each from one time in seconds up to another, as a column. An instant marks one row."""
    seconds = sheet.table[sheet.time].to_numpy() if sheet.time else np.arange(sheet.table.height) / rate
    marks = np.full(len(seconds), -1)
    words: list[str] = []
    for onset, end, word in intervals:
        low, high = np.searchsorted(seconds, np.array([onset, end]) - 0.5 / rate)
        marks[low : max(high, low + 1)] = len(words)
        words.append(word)
    if words:
        sheet.table = sheet.table.with_columns(gathered(pl.DataFrame({name: words}), marks))
    return sheet
