"""Recognising training data in any file, whatever its name and whichever rows are kept.

A fingerprint is a 64-bit sum over a block of samples. It holds no reading.
"""

import base64
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import store
from sensilla.data.runs import Floats, Ints, Mask, Runs, in_step
from sensilla.data.windows import Windows

Hashes = NDArray[np.uint64]
SHORTEST_BLOCK = 16
MOST_BLOCKS = 2**20
SIEVE = np.uint64(2**24 - 1)


def take(windows: Windows, whole: bool) -> str:
    """Fingerprints of the samples that these windows cover."""
    if whole:
        return _encoded(_block_sums(_running_sums(windows.values), windows.low, windows.high))
    stretches = Runs.numbered(np.union1d([0], windows.low), len(windows.values))
    used = in_step([windows.covered(), stretches])[0]
    low, high, found = used.low[used.values], used.high[used.values], [np.zeros(0, np.uint64)]
    for block in _block_lengths(windows):
        fits = high - low >= block
        found += _taken(windows.values, low[fits], high[fits], block)
        low, high = low[~fits], high[~fits]
    return _encoded(np.concatenate(found))


def _taken(values: Floats, low: Ints, high: Ints, block: int) -> Iterator[Hashes]:
    starts = [np.append(np.arange(a, b - block, block), b - block) for a, b in zip(low, high, strict=True)]
    start = np.concatenate(starts) if starts else np.zeros(0, np.int64)
    start = start[:: 1 + len(start) // MOST_BLOCKS]
    for part in store.ranges(len(values), 4):
        if len(own := start[np.searchsorted(start, part.start) : np.searchsorted(start, part.stop)] - part.start):
            hashes, _ = sums = _running_sums(values[part.start : part.stop + block])
            # A flat block is the same in every idle machine.
            moves = np.flatnonzero(hashes[1:] != hashes[:-1])
            own = own[np.searchsorted(moves, own + block - 1) - np.searchsorted(moves, own) >= block // 4]
            yield _block_sums(sums, own, own + block)


def seen(fingerprints: str, windows: Windows, whole: bool) -> Mask:
    """Which windows hold a sample that was trained on."""
    known = _decoded(fingerprints)
    if whole:
        return np.isin(_block_sums(_running_sums(windows.values), windows.low, windows.high), known)
    return np.any([_seen(known, windows, block) for block in _block_lengths(windows)], axis=0)


def _seen(known: Hashes, windows: Windows, block: int) -> Mask:
    covered, found = windows.covered(), [np.zeros(0, np.int64)]
    sieve = np.zeros(SIEVE + 1, bool)  # a look-up in a table is far quicker than a search
    sieve[known & SIEVE] = True
    for part in store.ranges(len(windows.values), 4):
        values = windows.values[part.start : part.stop + block - 1]
        if len(values) >= block and covered.total(part.start, part.start + len(values)):
            start = np.arange(len(values) - block + 1)
            sums = _block_sums(_running_sums(values), start, start + block)
            start = start[sieve[sums & SIEVE]]
            found.append(part.start + start[known[np.searchsorted(known[:-1], sums[start])] == sums[start]])
    start = np.concatenate(found)
    return Runs.covering(start, start + block, len(windows.values)).total(windows.first, windows.end) > 0


def joined(*fingerprints: str) -> str:
    return _encoded(np.concatenate([_decoded(own) for own in fingerprints]))


def overlaps(values: Floats, cases: Runs) -> Ints:
    """[2, pair]: cases that were cut with overlap from one recording, so that one opens inside the other."""
    low, block = cases.low, SHORTEST_BLOCK
    if cases.lengths.min() <= block:
        return np.zeros((2, 0), int)
    case = cases.spread()
    start = np.flatnonzero(case[block - 1 :] == case[: 1 - block])
    sums = _running_sums(values)
    hashes = _block_sums(sums, start, start + block)
    # Coarse signals repeat short patterns by chance, so only a lively opening counts.
    opening = np.sort(sums[0][low[:, None] + np.arange(block)])
    lively = np.flatnonzero((opening[:, 1:] != opening[:, :-1]).sum(axis=1) >= block // 2)
    openings = pl.DataFrame({"hash": hashes[np.searchsorted(start, low[lively])], "case": lively}).unique("hash")
    links = pl.DataFrame({"hash": hashes, "other": case[start]}).join(openings, on="hash")
    return links.filter(pl.col("case") != pl.col("other")).select("case", "other").to_numpy().T


def _block_lengths(windows: Windows) -> list[int]:
    """Where windows pad, a stretch may be shorter than one."""
    shorter = {SHORTEST_BLOCK, SHORTEST_BLOCK // 2} if windows.pads else set()
    return sorted({max(SHORTEST_BLOCK, windows.length), *shorter}, reverse=True)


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


def _decoded(fingerprints: str) -> Hashes:
    return np.frombuffer(base64.b64decode(fingerprints), "<u8")
