"""Bytes and columns that grow in temporary files, and are then mapped into memory."""

import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.errors import SensillaError

STEP = 2**18


class Column:
    """A column that grows in memory up to `room` rows, and then on disk. Its booleans stay, at a bit for each row."""

    def __init__(self, room: int, kind: pl.DataType | None = None) -> None:
        self.room, self.kind, self.size = room, kind or pl.Null(), 0
        self.values, self.texts = Spool(room * (16 if kind == pl.String else 8)), Spool(room * 8)
        self.text_sizes: list[int] = []
        self.kept: list[pl.Series] = []  # which rows have a value, or all of a type that has no plain buffer
        self.plain = np.dtype(np.int32)

    @property
    def is_plain(self) -> bool:
        return self.kind == pl.String or self.kind.is_temporal() or self.kind.is_integer() or self.kind.is_float()

    def pad(self, height: int) -> "Column":
        while self.size < height:
            self.add(pl.Series().clear(min(STEP, height - self.size)))
        return self

    def add(self, part: pl.Series) -> slice:
        """Returns where the part lies."""
        if part.dtype != self.kind:
            empty = [pl.DataFrame(schema={"both": kind}) for kind in (self.kind, part.dtype)]
            self._widen(pl.concat(empty, how="vertical_relaxed").dtypes[0])
        part = part if part.dtype == self.kind else part.cast(self.kind)
        self.kept.append(part.is_not_null() if self.is_plain else part)
        if self.kind == pl.String:
            self._add_text(part.rechunk())
        elif self.is_plain:
            for chunk in (part.to_physical().fill_null(0) if part.has_nulls() else part.to_physical()).get_chunks():
                self.values.write(values := chunk.to_numpy())
                self.plain = values.dtype
        self.size += len(part)
        return slice(self.size - len(part), self.size)

    def _widen(self, kind: pl.DataType) -> None:
        if kind != self.kind:
            wider, narrow = Column(self.room, kind), self.finish()
            for low in range(0, self.size, STEP):
                wider.add(narrow[low : low + STEP].cast(kind))
            self.__dict__ = wider.__dict__

    def _add_text(self, part: pl.Series) -> None:
        """In Arrow's layout: 16 bytes hold a text of up to 12, or else its length, opening, buffer and offset."""
        import nanoarrow

        def buffers(text: pl.Series) -> list[NDArray[np.uint8]]:
            exported = nanoarrow.c_array_stream(text).get_next()
            _, views, *texts, _ = (np.frombuffer(own, np.uint8) for own in exported.view().buffers)
            return [views[16 * exported.offset :][: 16 * len(text)].copy(), *texts]

        if not len(part):
            return
        views, *texts = buffers(part.fill_null(""))
        if sum(map(len, texts)) > part.str.len_bytes().cast(pl.Int64).sum():  # a slice keeps all its parent's text
            views, *texts = buffers(part.fill_null("") + "")
        records = views.view(np.int32).reshape(-1, 4)
        records[:, 2] += len(self.text_sizes) * (records[:, 0] > 12)
        self.values.write(records)
        for text in texts:
            self.texts.write(text)
            self.text_sizes.append(len(text))

    def finish(self) -> pl.Series:
        if not self.size:
            return pl.Series(dtype=self.kind)
        kept = pl.concat(self.kept).rechunk()
        if not self.is_plain:
            return kept
        values = np.frombuffer(self.values.mapped(), self.plain)
        if self.kind == pl.String:
            import nanoarrow

            sizes = np.array(self.text_sizes, np.int64)
            texts = np.split(np.frombuffer(self.texts.mapped(), np.uint8), sizes.cumsum())[:-1]
            layout = [None, values, *texts, sizes]
            whole = pl.Series(
                nanoarrow.c_array_from_buffers(nanoarrow.string_view(), self.size, layout, validation_level="none")
            )
        else:
            whole = pl.Series(values).cast(self.kind)
        return whole if kept.all() else pl.select(pl.when(kept).then(whole)).to_series()


class Spool:
    """Bytes in memory up to `room`, then in a file with no name, which goes with its map however the process ends."""

    def __init__(self, room: int = 0) -> None:
        self.room, self.size = room, 0
        self.memory = np.empty(0, np.uint8)
        self.file: IO[bytes] | None = None

    def write(self, content: Any) -> None:
        content = np.frombuffer(content, np.uint8)
        if self.size + len(content) <= self.room:
            self.memory = self.memory if self.size else np.empty(self.room, np.uint8)  # untouched pages cost nothing
            self.memory[self.size : self.size + len(content)] = content
        else:
            with _in_cache() as folder:
                if self.file is None:
                    self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                    self.file.write(self.memory[: self.size].data)
                    self.memory = np.empty(0, np.uint8)
                self.file.write(content.data)
        self.size += len(content)

    def mapped(self) -> Any:
        if self.file is None:
            self.memory.resize(self.size, refcheck=False)
            return self.memory
        with _in_cache(), self.file as file:
            file.flush()
            return mmap.mmap(file.fileno(), 0)


def spooled(pieces: Iterable[bytes]) -> Any:
    spool = Spool()
    for piece in pieces:
        spool.write(piece)
    return spool.mapped()


def cache_folder() -> str:
    """/tmp is itself memory on many systems."""
    return os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())


@contextmanager
def _in_cache() -> Iterator[str]:
    folder = cache_folder()
    try:
        yield folder
    except OSError as error:
        raise SensillaError(
            f"data this large needs a cache in {folder}: {error.strerror}. Set TMPDIR to a folder with more room."
        ) from error
