"""Putting rows in order: each recording's together, and in time."""

import numpy as np
import polars as pl

from sensilla.data import store, timing
from sensilla.data.recordings import SECONDS, SHEET, Gap, Recording
from sensilla.data.runs import Ints, Runs
from sensilla.errors import count

SHORTEST_SERIES = 8  # a column that changes more often than this does not name recordings


def by_recording(table: pl.DataFrame, sheet: Runs, keys: list[str]) -> tuple[pl.DataFrame, Runs, Ints]:
    """The table with recordings in the order in which they first appear, and where they and their stretches begin."""
    if not keys:
        return table, sheet, sheet.low
    number, pieces = _numbered(table.select(keys), sheet)
    sizes = np.zeros(number.max() + 1, np.int64)
    for part in store.ranges(len(number)):
        sizes += np.bincount(number[part], minlength=len(sizes))
    low = np.cumsum(sizes) - sizes
    recording = Runs.numbered(low, table.height)
    if pieces == len(low):
        return table, recording, low
    order, free = store.array((table.height,), np.int64), low.copy()
    for part in store.ranges(table.height):
        rows = np.argsort(number[part], kind="stable")
        owner = number[part][rows]
        order[free[owner] + np.arange(len(rows)) - np.searchsorted(owner, owner)] = part.start + rows
        np.add.at(free, owner, 1)
    if pieces * SHORTEST_SERIES <= table.height:  # not devices that take turns, but recordings that resume
        for part in store.ranges(table.height):
            low = np.union1d(low, part.start + 1 + np.flatnonzero(np.diff(order[part.start : part.stop + 1]) != 1))
    return store.take(table, order), recording, low


def _numbered(keys: pl.DataFrame, sheet: Runs) -> tuple[Ints, int]:
    """Each row's recording, and the number of runs of those."""
    number, pieces = store.array((keys.height,), np.int32), 0
    known = keys.clear().with_columns(pl.Series(SHEET, dtype=pl.Int64))
    for part in store.ranges(keys.height):
        block = keys[part].with_columns(pl.Series(SHEET, sheet.spread(part)))
        low = block.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift())).arg_true()).to_series().to_numpy()
        known = pl.concat([known, block[low]]).unique(maintain_order=True)
        found = block[low].join(known.with_row_index("__at"), on=known.columns, nulls_equal=True, maintain_order="left")
        number[part] = Runs(low.astype(int), found["__at"].to_numpy(), block.height).spread()
        pieces += len(low) - bool(part.start and number[part.start] == number[part.start - 1])
    return number, pieces


def by_time(table: pl.DataFrame, recording: Runs, notes: list[str]) -> tuple[pl.DataFrame, list[Recording], Ints, Ints]:
    """The table in time order, its recordings, the rows after a gap or restart, and the rows after lost samples."""
    spans = [slice(low, high) for low, high in zip(recording.low.tolist(), recording.high.tolist(), strict=True)]
    table = _sorted(table, spans, notes)
    seconds = table[SECONDS].to_numpy()
    timings = [timing.measure(seconds[span]) for span in spans]
    recordings, breaks, lost = [], [], []
    for span, own in zip(spans, timings, strict=True):
        gaps = tuple(Gap(int(row) + 1, float(seconds[span][row] - seconds[span][row - 1])) for row in own.gaps)
        recordings.append(Recording(own.rate, gaps, peak_rate=own.peak_rate))
        breaks += [span.start + own.gaps, span.start + own.restarts]
        lost.append(span.start + own.lost)
    notes += _findings(timings, [gap.seconds for own in recordings for gap in own.gaps])
    return table, recordings, np.concatenate(breaks), np.concatenate(lost)


def _sorted(table: pl.DataFrame, spans: list[slice], notes: list[str]) -> pl.DataFrame:
    seconds, order, moved = table[SECONDS].to_numpy(), None, 0
    for span in spans:
        if (own := timing.in_order(seconds[span])) is None:
            continue
        order = store.counted(table.height) if order is None else order
        for part in store.ranges(len(own)):
            moved += int((order[span][part] != span.start + own[part]).sum())
            order[span][part] = span.start + own[part]
    if order is None or not moved:
        return table
    notes.append(f"Sorted {count(moved, 'row')} into time order.")
    return store.take(table, order)


def _findings(timings: list[timing.Timing], gaps: list[float]) -> list[str]:
    notes = []
    if gaps:
        notes.append(f"{count(len(gaps), 'gap')} in time, the longest of {max(gaps):,.6g} s. No window spans a gap.")
    if restarts := sum(len(own.restarts) for own in timings):
        notes.append(
            f"Time steps back in {count(restarts, 'place')}, which no window spans. See --series and --timezone."
        )
    if repeats := sum(own.repeats for own in timings):
        notes.append(
            f"Kept {count(repeats, 'row')} with the same stamp as the row before, in order. "
            "If several devices share the file, give --series."
        )
    if lost := sum(len(own.lost) for own in timings):
        notes.append(f"The stamps show {count(lost, 'lost sample')}. Each keeps its place in time.")
    if uneven := sum(bool(own.peak_rate) for own in timings):
        notes.append(f"The rate varies within {count(uneven, 'recording')}, so readings are placed by their stamps.")
    return notes
