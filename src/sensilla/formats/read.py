"""Reading whatever the user names: files, frames or arrays."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import columns, dates, store
from sensilla.data.assemble import assemble, tidy
from sensilla.data.recordings import PART, Data, Reading, Sheet
from sensilla.errors import SensillaError, located
from sensilla.formats import databases, sources
from sensilla.formats.arrays import from_arrays
from sensilla.formats.files import read_file, reading_as
from sensilla.formats.layouts import arranged
from sensilla.formats.text import read_text
from sensilla.machine import cores
from sensilla.options import ReadOptions, joined

BATCH_BYTES = 2**26


def read(source: Any, options: ReadOptions, remembered: Reading | None = None) -> Data:
    """Reads `source` with the user's options, on top of those that a model remembers."""
    if isinstance(source, Data):
        return _again(source, options, remembered)
    reading = (remembered or Reading()).overridden(options)
    items = list(source) if isinstance(source, list | tuple) else [source]
    notes: list[str] = []
    if all(isinstance(item, str) and databases.URL.match(item) for item in items) and items:
        ready = [_tidied(_from_database(url, reading), reading) for url in items]
    elif all(isinstance(item, str | os.PathLike) for item in items):
        found = sources.find([os.fspath(item) for item in items], reading.pattern, skip=reading.labels)
        ready = _from_files(found, reading)
        reading, notes = reading.model_copy(update={"pattern": found.pattern or reading.pattern}), found.notes
    else:
        titles = [f"data {number + 1}" for number in range(len(items))] if len(items) > 1 else ["data"]
        ready = [
            _tidied(replace(from_memory(item, reading), file=title), reading)
            for item, title in zip(items, titles, strict=True)
        ]
    first, widths = ready[0], {sheet.stored_columns for sheet in ready}
    if first.layout != "cases" and reading.layout != "transposed" and len(widths) == 1 and not first.has_header:
        # Remembered, so that a file with a column less is noticed.
        reading = reading.model_copy(update={"columns": joined(columns.numbered(first.stored_columns))})
    data = assemble(ready, reading, labels_table(reading.labels, reading) if reading.labels else None)
    return replace(data, notes=notes + data.notes, source=(source, options))


def _tidied(sheet: Sheet, reading: Reading) -> Sheet:
    sheet.stored_columns = sheet.table.width
    with located(sheet.file):
        tidy(sheet := arranged(sheet, reading), reading)
    return sheet


def _again(data: Data, options: ReadOptions, remembered: Reading | None) -> Data:
    """What was read already, read once more only if these options would parse it otherwise."""
    typed = options.reading_keywords()
    wanted = (remembered.reading_keywords() if remembered else {}) | typed
    changed = {name for name, value in wanted.items() if value != getattr(data.reading, name)}
    group = columns.match(options.group or "", data.table.columns)
    regroups = group and not data.reading.series and len(data.table[group].rle()) > len(data.recordings)
    if regroups or changed - {"target", "group", "ignore"}:
        return read(data.source[0], data.source[1].model_copy(update=typed), remembered)
    if remembered and not (options.target or data.reading.target):
        typed |= {"target": remembered.target, "inherited": data.reading.inherited | {"target"}}
    return replace(data, reading=data.reading.model_copy(update=typed))


def _from_files(found: sources.Found, reading: Reading) -> list[Sheet]:
    def sheets_in(path: str) -> list[Sheet]:
        own = read_file(Path(path), reading, shown=path)
        for sheet in own:
            sheet.file, sheet.fields = f"{path}/{sheet.member}" if sheet.member else path, dict(found.files[path])
        return [_tidied(sheet, reading) for sheet in own]

    raw, shelf, paths = [], store.Shelf(), list(found.files)
    with ThreadPoolExecutor(cores()) as pool:
        for batch in _batches(paths):
            # A lone file is read on this thread, where Ctrl-C can stop it.
            for sheet in itertools.chain(*(pool.map if len(batch) > 1 else map)(sheets_in, batch)):
                shelf.add(sheet.table)
                raw.append(replace(sheet, table=pl.DataFrame()))
    for sheet, table in zip(raw, shelf.tables, strict=True):
        sheet.table = table
    if len({sheet.file for sheet in raw}) < len(raw):
        parts: Counter[str] = Counter()
        for sheet in raw:
            parts[sheet.file] += 1
            sheet.fields[PART] = parts[sheet.file]
    return raw


def _batches(paths: list[str]) -> Iterator[list[str]]:
    """As many files at a time as may safely be in memory together."""
    batch: list[str] = []
    size = 0
    for path in paths:
        if batch and (size := size + os.path.getsize(path)) > BATCH_BYTES:
            yield batch
            batch = []
        size = size if batch else os.path.getsize(path)
        batch.append(path)
    yield batch


def _from_database(url: str, reading: Reading) -> Sheet:
    with reading_as("sql", name := databases.name_of(url)):
        return replace(databases.from_url(url, reading), file=name)


def from_memory(item: Any, reading: Reading) -> Sheet:
    if isinstance(item, pl.DataFrame | pl.LazyFrame):
        return Sheet(item.lazy().collect())
    if isinstance(item, np.ndarray):
        return from_arrays({"": item}, reading)
    if isinstance(item, dict):
        return from_arrays({str(name): np.asarray(array) for name, array in item.items()}, reading)
    if type(item).__module__.startswith("pandas") and hasattr(item, "columns"):
        has_meaning = any(item.index.names) or item.index.dtype.kind in "Mm"
        frame = item.reset_index(names=[name or "time" for name in item.index.names]) if has_meaning else item
        titles = columns.distinct(map(str, frame.columns))
        return Sheet(pl.DataFrame([_from_pandas(title, frame.iloc[:, place]) for place, title in enumerate(titles)]))
    raise SensillaError(f"cannot read a {type(item).__name__}. Give paths, a polars or pandas frame, or a NumPy array.")


def _from_pandas(name: str, column: Any) -> pl.Series:
    """Column by column, since polars' own conversion needs pyarrow for text."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy())
    if column.dtype.kind == "M":
        stamps = pl.Series(name, column.to_numpy("datetime64[us]"))
        if column.dt.tz is None:
            return stamps
        offsets = [None if stamp != stamp else stamp.utcoffset() for stamp in column.iloc[dates.probes(len(column))]]
        return dates.with_offsets(stamps.dt.replace_time_zone("UTC"), offsets)
    if column.dtype.kind == "m":
        return pl.Series(name, column.dt.total_seconds().to_numpy())
    return pl.Series(name, column.astype(object).where(column.notna(), None).tolist(), strict=False)


def labels_table(name: str, reading: Reading) -> pl.DataFrame:
    path = Path(name).expanduser()
    if not path.exists():
        raise SensillaError(f"--labels {name} does not exist.")
    own = Reading(columns=reading.label_columns)
    if sources.ending(path) == ".json":
        with located(name):
            table = _json_intervals(read_text(path))
    else:
        sheet = read_file(path, own)[0]
        if not sheet.has_header and sheet.table.width > 1:
            raise SensillaError(f"{name} has no header. Name its columns with --label-columns.")
        table = sheet.table if sheet.has_header else sheet.table.rename({"c1": "label"})
    table = pl.DataFrame([columns.typed(column) for column in table]).fill_nan(None)
    return table.filter(~pl.all_horizontal(pl.all().is_null()))


def small_table(path: Path) -> pl.DataFrame:
    return pl.DataFrame([columns.typed(column) for column in read_file(path, Reading())[0].table]).fill_nan(None)


def _json_intervals(text: str) -> pl.DataFrame:
    """`{"file": [[start, end], [start, end, label], ...]}`."""
    try:
        files = json.loads(text).items()
        rows = [[file, start, end, *(label or [1])] for file, spans in files for start, end, *label in spans]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise SensillaError(
            "it must be JSON that maps files to lists of [start, end] or [start, end, label]."
        ) from error
    names = ["file", "start", "end", "label"]
    return pl.DataFrame(
        {name: pl.Series([str(row[at]) for row in rows], dtype=pl.String) for at, name in enumerate(names)}
    )
