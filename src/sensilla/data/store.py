"""Tables and arrays of any size. Large ones live in memory-mapped temporary files, and are worked on in blocks.

Every column is one contiguous buffer, since polars copies a whole table to line up columns that are not.
"""

import itertools
import math
import mmap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from sensilla.data.spool import Column, spooled

MEMORY_BYTES, MEMORY_ROWS = 320 * 2**20, 2**22  # a larger table goes to disk
BLOCK_VALUES = 2**18

Rows = TypeVar("Rows", pl.DataFrame, pl.Series)


def ranges(size: int, width: int = 1) -> Iterator[slice]:
    """Blocks of rows that fit the processor's cache. There is always one, if only an empty one."""
    step = max(1, BLOCK_VALUES // width)
    return (slice(low, min(low + step, size)) for low in range(0, max(size, 1), step))


def blocks(rows: Rows) -> Iterator[Rows]:
    """A table that fits in memory is one block."""
    if not is_large(rows):
        return iter([rows])
    return (rows[part] for part in ranges(len(rows), 1 + rows.width // 8 if isinstance(rows, pl.DataFrame) else 1))


def is_large(rows: pl.DataFrame | pl.Series) -> bool:
    return _too_much(len(rows), 8 * math.prod(rows.shape))


def table(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The parts one below the other. A column takes a type that suits all, and is empty where a part lacks it."""
    parts, held, size = iter(parts), [], 0
    for part in parts:
        held.append(part)
        if (size := size + 8 * math.prod(part.shape)) > MEMORY_BYTES // 16 and len(held) > 1:
            room = min(MEMORY_ROWS, MEMORY_BYTES // (8 * part.width))
            return _grown(itertools.chain((held.pop(0) for _ in range(len(held))), parts), room)
    return pl.concat(held, how="diagonal_relaxed").rechunk() if len(held) > 1 else held[0]


def column(function: Callable[[Rows], pl.Series], rows: Rows) -> pl.Series:
    """A new column, made block by block."""
    return table(function(block).to_frame() for block in blocks(rows)).to_series()


def with_constants(source: pl.DataFrame, values: dict[str, Any]) -> pl.DataFrame:
    if not is_large(source):
        return source.with_columns(pl.lit(value).alias(name) for name, value in values.items())
    # Polars would spell a constant out in memory as soon as it was used.
    repeated = (
        pl.select(pl.repeat(v, len(block)).alias(name) for name, v in values.items()) for block in blocks(source)
    )
    return source.with_columns(table(repeated))


def filtered(source: pl.DataFrame, kept: pl.Series) -> pl.DataFrame:
    if not is_large(source):
        return source.filter(kept)
    return table(source[part].filter(kept[part]) for part in ranges(source.height))


def distinct(rows: pl.Series, most: float = math.inf) -> pl.Series:
    """The different values, in no order. The search ends once there are more than `most`."""
    found = rows.clear()
    for part in ranges(len(rows)):
        if len(found := found.append(rows[part].rle().struct.field("value")).unique()) > most:
            break
    return found


def take(source: pl.DataFrame, order: NDArray[Any]) -> pl.DataFrame:
    return table(source[order[part]] for part in ranges(len(order))) if is_large(source) else source[order]


def array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array to be filled."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _too_much(shape[0], size):
        return np.empty(shape, dtype)
    # Written out, since a full disk would otherwise kill the process as it filled the map.
    zeros = (bytes(part.stop - part.start) for part in ranges(size))
    return np.frombuffer(spooled(zeros), dtype).reshape(shape)


def counted(size: int) -> NDArray[np.int64]:
    """0, 1, 2, ..."""
    numbers = array((size,), np.int64)
    for part in ranges(size):
        numbers[part] = np.arange(part.start, part.stop)
    return numbers


def joined(pieces: Iterable[bytes]) -> bytes | mmap.mmap:
    pieces, held, size = iter(pieces), [], 0
    for piece in pieces:
        held.append(piece)
        if _too_much(0, size := size + len(piece)):
            return spooled(itertools.chain(held, pieces))
    return b"".join(held)


class Shelf:
    """Keeps many tables from filling memory together."""

    def __init__(self) -> None:
        self.tables: list[pl.DataFrame] = []
        self._loose: list[int] = []
        self._size = 0

    def add(self, new: pl.DataFrame) -> None:
        self.tables.append(new)
        if not is_large(new):
            self._loose.append(len(self.tables) - 1)
            self._size += 8 * math.prod(new.shape)
        if _too_much(0, self._size):
            self._spill()

    def _spill(self) -> None:
        """A file for each type, not for each column, as a process may hold only so many open."""
        kinds: dict[pl.DataType, Column] = defaultdict(lambda: Column(0))
        places = [[kinds[own.dtype].add(own) for own in self.tables[place]] for place in self._loose]
        whole = {kind: own.finish() for kind, own in kinds.items()}
        for place, parts in zip(self._loose, places, strict=True):
            pairs = zip(self.tables[place].schema.items(), parts, strict=True)
            self.tables[place] = pl.DataFrame([whole[kind][part].alias(name) for (name, kind), part in pairs])
        self._loose, self._size = [], 0


def _too_much(rows: int, size: int) -> bool:
    return rows > MEMORY_ROWS or size > MEMORY_BYTES


def _grown(parts: Iterable[pl.DataFrame], room: int) -> pl.DataFrame:
    growing: dict[str, Column] = defaultdict(lambda: Column(room))
    height = 0
    for part in parts:
        for own in part:
            growing[own.name].pad(height).add(own)
        height += part.height
    return pl.DataFrame([own.pad(height).finish().alias(name) for name, own in growing.items()])
