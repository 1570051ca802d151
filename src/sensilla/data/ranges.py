"""The levels and swings that a model's channels had in training, by which drift is told."""

import warnings

import numpy as np

from sensilla.data.runs import Floats
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows

Bounds = list[list[list[float]]]
BLOCK, FEWEST_BLOCKS, MOST_VALUES, RARE = 64, 4, 2**20, 0.005


def of(windows: Windows, spec: WindowSpec) -> Bounds | None:
    """[machine, bound, channel]: the low level, the low swing, the high level and the high swing of a block."""
    found = []
    for machine in range(max(1, len(spec.machines))):
        own = windows if windows.constants is None or not spec.per else windows[windows.constants[:, -1] == machine]
        covered = own.covered()
        low, lengths = covered.low[covered.values], covered.lengths[covered.values]
        if (blocks := int(lengths.sum()) // BLOCK) < FEWEST_BLOCKS:
            return None
        most = max(64, MOST_VALUES // BLOCK // own.values.shape[1])
        places = np.arange(0, blocks, 1 + blocks // most)[:, None] * BLOCK + np.arange(BLOCK)  # among covered samples
        index = places + (low - lengths.cumsum() + lengths)[np.searchsorted(lengths.cumsum(), places, "right")]
        seen = measured(own.values[index])
        with warnings.catch_warnings(action="ignore"):  # a channel may have no readings
            bounds = np.nanquantile(seen, [RARE, 1 - RARE], axis=0)
        found.append(np.nan_to_num(bounds).reshape(4, -1).tolist())
    return found


def joined(ours: Bounds | None, theirs: Bounds | None) -> Bounds | None:
    """Wide enough for both."""
    if ours is None or theirs is None:
        return ours
    return np.hstack([np.minimum(ours, theirs)[:, :2], np.maximum(ours, theirs)[:, 2:]]).tolist()


def measured(blocks: Floats) -> Floats:
    """[block, time, channel] to [block, 2, channel]: the mean and the standard deviation of the readings."""
    is_read = np.isfinite(blocks)
    with np.errstate(invalid="ignore", over="ignore"):
        counts, readings = is_read.sum(axis=1), np.where(is_read, blocks, 0).astype(np.float64)
        level = readings.sum(axis=1) / counts
        return np.stack([level, np.sqrt(np.square(readings - level[:, None]).sum(axis=1, where=is_read) / counts)], 1)
