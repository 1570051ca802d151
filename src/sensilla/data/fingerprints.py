"""Recognising training data in any file, whatever its name and whichever rows are kept.

A fingerprint is a 64-bit sum over a block of samples. It holds no reading.
"""

import base64

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data.recordings import Floats, Ints, Mask, changes, spans
from sensilla.data.windows import Windows, count_between, covered

Hashes = NDArray[np.uint64]
SHORTEST_BLOCK = 16


def take(windows: Windows, whole: bool) -> str:
    """Fingerprints of the samples that these windows cover."""
    if whole:
        return _encoded(_block_sums(_running_sums(windows.values), windows.low, windows.high))
    block = _block_length(windows)
    used = windows.covered()
    pieces = changes(used)
    pieces[windows.low] = True
    low, high = (bound[used[pieces]] for bound in spans(pieces))
    starts = [
        np.append(np.arange(a, b - block, block), b - block) for a, b in zip(low, high, strict=True) if b - a >= block
    ]
    start = np.concatenate(starts) if starts else np.zeros(0, np.int64)
    # A flat block is the same in every idle machine.
    moves = np.append((windows.values[1:] != windows.values[:-1]).any(axis=1), False)
    start = start[count_between(moves, start, start + block - 1) >= block // 4]
    return _encoded(_block_sums(_running_sums(windows.values), start, start + block))


def seen(fingerprints: str, windows: Windows, whole: bool) -> Mask:
    """Which windows hold a sample that was trained on."""
    known = np.frombuffer(base64.b64decode(fingerprints), "<u8")
    sums = _running_sums(windows.values)
    if whole:
        return np.isin(_block_sums(sums, windows.low, windows.high), known)
    block = _block_length(windows)
    start = np.arange(max(0, len(windows.values) - block + 1))
    start = start[np.isin(_block_sums(sums, start, start + block), known)]
    return count_between(covered(len(windows.values), start, start + block), windows.start, windows.end) > 0


def overlaps(values: Floats, case_starts: Mask) -> Ints:
    """[2, pair]: cases that were cut with overlap from one recording, so that one opens inside the other."""
    low, high = spans(case_starts)
    block = SHORTEST_BLOCK
    if (high - low).min() <= block:
        return np.zeros((2, 0), int)
    case = case_starts.cumsum() - 1
    start = np.flatnonzero(case[block - 1 :] == case[: 1 - block])
    sums = _running_sums(values)
    hashes = _block_sums(sums, start, start + block)
    # Coarse signals repeat short patterns by chance, so only a lively opening counts.
    opening = np.sort(sums[0][low[:, None] + np.arange(block)])
    lively = np.flatnonzero((opening[:, 1:] != opening[:, :-1]).sum(axis=1) >= block // 2)
    openings = pl.DataFrame({"hash": hashes[np.searchsorted(start, low[lively])], "case": lively}).unique("hash")
    links = pl.DataFrame({"hash": hashes, "other": case[start]}).join(openings, on="hash")
    return links.filter(pl.col("case") != pl.col("other")).select("case", "other").to_numpy().T


def _block_length(windows: Windows) -> int:
    return max(SHORTEST_BLOCK, windows.length)


def _running_sums(values: Floats) -> tuple[Hashes, Hashes]:
    """Each sample's hash, and the running sum of the hashes of neighbouring pairs."""
    hashes = np.zeros(len(values), np.uint64)
    for channel in values.T:
        hashes = _mixed(hashes + channel.view(np.uint32))
    pairs = _mixed(hashes[1:] + _mixed(hashes[:-1]))
    return hashes, np.concatenate([np.zeros(1, np.uint64), pairs.cumsum(dtype=np.uint64)])


def _block_sums(sums: tuple[Hashes, Hashes], start: Ints, end: Ints) -> Hashes:
    hashes, running = sums
    return hashes[start] + running[end - 1] - running[start]


def _mixed(hashes: Hashes) -> Hashes:
    hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return hashes ^ (hashes >> np.uint64(29))


def _encoded(hashes: Hashes) -> str:
    return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()
