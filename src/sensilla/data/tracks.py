"""Channels that each keep their own time, brought into one table."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sensilla.data.recordings import SECONDS, gathered
from sensilla.data.runs import Floats
from sensilla.data.timing import usual_step


@dataclass(frozen=True)
class Track:
    """Columns that share a clock."""

    seconds: Floats
    table: pl.DataFrame

    @classmethod
    def regular(cls, table: pl.DataFrame, rate: float, start: float = 0.0) -> "Track":
        return cls(start + np.arange(table.height) / rate, table)


def merge(tracks: list[Track]) -> pl.DataFrame:
    """One table, with the column `SECONDS`. No value is invented: a slower channel is empty between its readings.

    The fastest track gives the rows. Another's reading joins the row within half a step of it, or adds one.
    """
    if all(np.array_equal(track.seconds, tracks[0].seconds) for track in tracks[1:]):
        return pl.DataFrame(
            [*(column for track in tracks for column in track.table), pl.Series(SECONDS, tracks[0].seconds)]
        )
    tracks = [_in_order(track) for track in tracks if track.table.height]
    steps = [usual_step(np.diff(track.seconds)) for track in tracks]
    step = min(steps)
    # Of tracks at nearly one rate, the first leads.
    fastest = next(place for place, own in enumerate(steps) if own <= 1.01 * step)
    rows = tracks[fastest].seconds
    for track in tracks:
        apart = np.abs(rows[_nearest(rows, track.seconds)] - track.seconds) > (0.51 * step if np.isfinite(step) else 0)
        rows = np.sort(np.concatenate([rows, track.seconds[apart]])) if apart.any() else rows
    columns = []
    for track in tracks:
        source = np.full(len(rows), -1)
        source[_nearest(rows, track.seconds)] = np.arange(len(track.seconds))
        columns += gathered(track.table, source).get_columns()
    return pl.DataFrame([*columns, pl.Series(SECONDS, rows)])


def _in_order(track: Track) -> Track:
    """Sorted, with samples that came under one stamp spread out towards the next."""
    order = np.argsort(track.seconds, kind="stable")
    stamps, firsts = np.unique(track.seconds[order], return_index=True)
    if len(stamps) == len(order) or len(stamps) < 2:
        return Track(track.seconds[order], track.table[order])
    counts = np.diff(firsts, append=len(order))
    room = np.minimum(np.diff(stamps, append=np.inf), usual_step(np.diff(stamps)))
    place = np.arange(len(order)) - np.repeat(firsts, counts)
    return Track(np.repeat(stamps, counts) + place * np.repeat(room / counts, counts), track.table[order])


def _nearest(rows: Floats, seconds: Floats) -> np.ndarray:
    return np.searchsorted((rows[1:] + rows[:-1]) / 2, seconds)
