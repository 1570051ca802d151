"""Faults of sensors and of copying that a person would want to know of before training."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sensilla.data import columns, store
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, changes, spans
from sensilla.errors import count, listing

LONG_FREEZE, CLIPPED_SHARE = 50, 0.002


def check(data: Data, channels: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Each channel's faults, and notes on those and on repeated recordings."""
    faults = {name: _faults(data, data.table[name]) for name in channels}
    notes = [f"{name} {fault}." for name, own in faults.items() for fault in own]
    if len(notes) > 12:
        notes[10:] = [f"{len(notes) - 10} more findings on channels are in --json."]
    return faults, notes + _repeats(data, channels)


@dataclass(frozen=True)
class Rests:
    """Runs of equal readings."""

    row: Ints
    length: Ints
    level: Floats


def _faults(data: Data, column: pl.Series) -> list[str]:
    readings = len(column) - column.null_count()
    if not readings:
        return ["has no readings"]
    lowest, highest = float(column.min()), float(column.max())  # type: ignore[arg-type]
    if lowest == highest:
        return [f"is stuck at {lowest:g}"] if readings > 2 else []
    rests, tally, heard, levels = _survey(data, column, (lowest, highest))
    faults = []
    if lacking := np.flatnonzero(~heard).tolist():
        faults.append(f"has no readings in {listing(data.recording_names.gather(lacking), 3)}")
    elif readings < 0.95 * len(column):
        faults.append(f"has no reading in {1 - readings / len(column):.0%} of rows")
    if (levels < 20 and columns.is_whole(column)) or data.layout == "table":  # a switch rests, and at its ends
        return faults
    lengths = rests.length
    for end in (lowest, highest) if levels >= 20 else ():
        held = rests.length[rests.level == end]
        if (held > 1).sum() >= 3 and held.sum() >= CLIPPED_SHARE * readings and end != 0:
            faults.append(f"may be clipped: {held.sum() / readings:.1%} of readings sit at {end:g}")
            lengths = np.where(np.isin(rests.level, (lowest, highest)), 1, lengths)
    longest, usual = int(lengths.argmax()), np.searchsorted(tally.cumsum(), 0.99 * (tally.sum() - 1))
    if lengths[longest] >= max(LONG_FREEZE, 20 * usual):
        row = int(rests.row[longest])
        place = f"from row {data.table['row'][row]:,} of {data.recording_names[int(data.recording[row])]}"
        faults.append(f"is stuck at {rests.level[longest]:g} for {count(int(lengths[longest]), 'reading')}, {place}")
    return faults


def _survey(data: Data, column: pl.Series, ends: tuple[float, float]) -> tuple[Rests, Ints, np.ndarray, int]:
    """The rests that are long or at an end, a tally of rests by length, the recordings heard, and the first levels."""
    kept, tally, heard, levels = [], np.zeros(2**16, np.int64), np.zeros(len(data.recordings), bool), 0
    last = Rests(np.zeros(0, int), np.zeros(0, int), np.zeros(0))  # it may go on in the next block
    for part in store.ranges(len(column)):
        values = column[part].cast(pl.Float64).to_numpy()
        present = ~np.isnan(values)
        rows, level = np.append(last.row, part.start + np.flatnonzero(present)), np.append(last.level, values[present])
        owner = np.append(data.recording[last.row], data.recording.spread(part)[present])
        low, high = spans(changes(level) | changes(owner))
        heard[owner[low]], lengths = True, high - low
        lengths[: len(last.length)] += last.length - 1
        rows, level, ended = rows[low], level[low], slice(None if part.stop == len(column) else -1)
        levels, last = max(levels, len(np.unique(level[:10_000]))), Rests(rows[-1:], lengths[-1:], level[-1:])
        rows, lengths, level = rows[ended], lengths[ended], level[ended]
        at_an_end = np.isin(level, ends)
        tally += np.bincount(np.where(at_an_end, 1, lengths).clip(max=len(tally) - 1), minlength=len(tally))
        telling = at_an_end | (lengths >= LONG_FREEZE)
        kept.append((rows[telling], lengths[telling], level[telling]))
    return Rests(*map(np.concatenate, zip(*kept, strict=True))), tally, heard, levels


def _repeats(data: Data, channels: list[str]) -> list[str]:
    if not channels or data.layout == "table" or len(data.recordings) < 2:
        return []
    hashes = np.zeros(len(data.recordings), np.uint64)
    for part in store.ranges(data.table.height):
        rows = data.table[part].select(pl.col(channels).cast(pl.Float64)).hash_rows().to_numpy()
        owner = data.recording.spread(part)
        place = np.arange(part.start, part.stop) - data.recording.low[owner]
        np.add.at(hashes, owner, rows * (2 * place + 1).astype(np.uint64))
    same = pl.DataFrame({"hash": hashes, "name": data.recording_names}).group_by("hash", maintain_order=True).all()
    twins = [" = ".join(own[:3]) for own in same["name"].to_list() if len(own) > 1]
    return [f"Recordings with the same readings: {listing(twins, 4)}."] if twins else []
