"""Faults of sensors and of copying that a person would want to know of before training."""

import numpy as np
import polars as pl

from sensilla.data.recordings import Data, changes, spans
from sensilla.errors import count, listing

LONG_FREEZE, CLIPPED_SHARE = 50, 0.002


def check(data: Data, channels: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Each channel's faults, and notes on those and on repeated recordings."""
    faults = {name: _faults(data, data.table[name].cast(pl.Float64).to_numpy()) for name in channels}
    notes = [f"{name} {fault}." for name, own in faults.items() for fault in own]
    if len(notes) > 12:
        notes[10:] = [f"{len(notes) - 10} more findings on channels are in --json."]
    return faults, notes + _repeats(data, channels)


def _faults(data: Data, values: np.ndarray) -> list[str]:
    present = ~np.isnan(values)
    if not present.any():
        return ["has no readings"]
    readings, recording = values[present], data.recording[present]
    lowest, highest = readings.min(), readings.max()
    if lowest == highest:
        return [f"is stuck at {lowest:g}"] if len(readings) > 2 else []
    faults = []
    if lacking := np.flatnonzero(np.bincount(recording, minlength=len(data.recordings)) == 0).tolist():
        faults.append(f"has no readings in {listing(data.recording_names.gather(lacking), 3)}")
    elif present.mean() < 0.95:
        faults.append(f"has no reading in {1 - present.mean():.0%} of rows")
    low, high = spans(changes(readings) | changes(recording))
    lengths, levels = high - low, readings[low]
    if len(np.unique(levels[:10_000])) < 20 or data.layout == "table":  # a switch rests, and at its ends
        return faults
    at_ends = np.isin(levels, (lowest, highest))
    for end in (lowest, highest):
        held = lengths[levels == end]
        if (held > 1).sum() >= 3 and held.sum() >= CLIPPED_SHARE * len(readings) and end != 0:
            faults.append(f"may be clipped: {held.sum() / len(readings):.1%} of readings sit at {end:g}")
            lengths = np.where(at_ends, 1, lengths)
    longest = int(lengths.argmax())
    if lengths[longest] >= max(LONG_FREEZE, 20 * np.quantile(lengths, 0.99, method="lower")):
        row = int(np.flatnonzero(present)[low[longest]])
        place = f"from row {data.table['row'][row]:,} of {data.recording_names[int(data.recording[row])]}"
        faults.append(f"is stuck at {levels[longest]:g} for {count(int(lengths[longest]), 'reading')}, {place}")
    return faults


def _repeats(data: Data, channels: list[str]) -> list[str]:
    if not channels or data.layout == "table" or len(data.recordings) < 2:
        return []
    rows = data.table.select(pl.col(channels).cast(pl.Float64)).hash_rows().to_numpy()
    low, high = spans(changes(data.recording))
    place = np.arange(len(rows)) - np.repeat(low, high - low)
    hashes = np.add.reduceat(rows * (2 * place + 1).astype(np.uint64), low)
    same = pl.DataFrame({"hash": hashes, "name": data.recording_names}).group_by("hash", maintain_order=True).all()
    twins = [" = ".join(own[:3]) for own in same["name"].to_list() if len(own) > 1]
    return [f"Recordings with the same readings: {listing(twins, 4)}."] if twins else []
