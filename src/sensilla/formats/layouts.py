"""What a row is: a moment, an example, a whole case or a channel. Every sheet leaves here a row per sample."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import clock, columns, tracks, units
from sensilla.data.recordings import CASE, SECONDS, Reading, Sheet
from sensilla.data.runs import Floats, Ints
from sensilla.data.tracks import Track
from sensilla.errors import SensillaError
from sensilla.options import names

SHORTEST_GUESSED_CASE = 16
ARCHIVE_NAME = re.compile(r"_(TRAIN|TEST)\.(tsv|txt)")


def cases_sheet(values: Floats, lengths: Ints, about: pl.DataFrame, channels: list[str]) -> Sheet:
    """Cases laid end to end in `values` [sample, channel], with a row of `about` for each."""
    width = values.shape[1]
    table = pl.from_numpy(values, schema=channels if len(channels) == width else columns.numbered(width), orient="row")
    case = np.repeat(np.arange(len(lengths)), lengths)
    table = table.with_columns(*(about[case] if about.width else []), pl.Series(CASE, case + 1))
    if values.dtype.kind == "f" and (blank := np.isnan(values).all(axis=1)).any():
        # Archives pad short cases with NaN.
        last = lengths.cumsum() - lengths  # a case with no reading at all still keeps its place
        np.maximum.at(last, case[~blank], np.flatnonzero(~blank))
        table = table.filter(np.arange(len(case)) <= last[case])
    return Sheet(table, layout="cases")


def dimensions(width: int, reading: Reading) -> list[str]:
    """The channels of an archive's cases, named as the archives name them. A lone one is `c1`, as in a wide table."""
    given = names(reading.columns)
    return given if len(given) == width or width == 1 else [f"dimension {number + 1}" for number in range(width)]


def arranged(sheet: Sheet, reading: Reading) -> Sheet:
    if sheet.layout:
        return sheet
    layout = reading.layout
    if layout == "transposed":
        return replace(sheet, table=_transposed(sheet.table), layout="series")
    if layout == "table":
        return replace(sheet, table=sheet.table.with_row_index(CASE, 1), layout="table")
    if layout not in ("series", "long") and not sheet.time:
        samples, about = _wide_parts(sheet, reading)
        if (len(samples) >= 4 if layout else _looks_like_cases(sheet, samples, about, reading)) and not reading.series:
            values = sheet.table.select(samples).cast(pl.Float64).to_numpy()
            cases = cases_sheet(values.reshape(-1, 1), np.full(len(values), len(samples)), about, [])
            note = [] if layout else [f"Each row is taken as one case of {len(samples)} samples. See --layout."]
            return replace(sheet, table=cases.table, layout="cases", notes=sheet.notes + note)
    return replace(_on_one_clock(sheet), layout="series")


def _on_one_clock(sheet: Sheet) -> Sheet:
    """Merges a table of the form time, a, time, b, in which each channel has a time column before it."""
    titles = sheet.table.columns
    clocks = [place for place, name in enumerate(titles) if re.match(r"time(?![a-z])", name, re.IGNORECASE)]
    blocks = [titles[low:high] for low, high in itertools.pairwise([*clocks, len(titles)])]
    if len(clocks) < 2 or clocks[0] or min(map(len, blocks)) < 2:
        return sheet
    tables = [
        sheet.table.select(block).with_columns(columns.typed(sheet.table[block[0]])).drop_nulls(block[0])
        for block in blocks
    ]
    if not all(own[:, 0].dtype.is_numeric() and own[:, 0].is_sorted() for own in tables):
        return sheet
    known = {name: unit for name in titles if (unit := units.in_name(name))} | sheet.units
    seconds = [own[:, 0].to_numpy() * float(clock.unit_in_seconds(own.columns[0], known)) for own in tables]
    merged = tracks.merge([Track(times, own[:, 1:]) for times, own in zip(seconds, tables, strict=True)])
    return replace(sheet, table=merged.rename({SECONDS: "time"}), time="time", units=sheet.units | {"time": "s"})


def _wide_parts(sheet: Sheet, reading: Reading) -> tuple[list[str], pl.DataFrame]:
    """If rows were cases: the columns that would hold samples, and those that would describe the case."""
    if sheet.table.width < 4 or (sheet.table.width < SHORTEST_GUESSED_CASE and not reading.layout):
        return [], pl.DataFrame()
    table = sheet.table = pl.DataFrame([columns.typed(column) for column in sheet.table])
    roles = {columns.match(name or "", table.columns) for name in (reading.target, reading.group)}
    numeric = [c.name for c in table if c.name not in roles and (c.dtype.is_numeric() or c.null_count() == len(c))]
    if sheet.has_header:
        by_stem = defaultdict(list)
        for name in numeric:
            by_stem[re.sub(r"[\d.]+]?$", "#", name)].append(name)
        samples = max(by_stem.values(), key=len, default=[])
        return samples, table.drop(samples)
    label = next(iter(roles - {None}), None)
    if label is None and table.width != reading.case_length:
        ends = table.columns[0], table.columns[-1]
        label = next((name for name in ends if name not in numeric or _holds_classes(table[name])), None)
    samples = [name for name in numeric if name != label]
    about = table.drop(samples)
    return samples, about.rename({label: "label"}) if label and label not in roles else about


def _holds_classes(column: pl.Series) -> bool:
    return (
        columns.is_whole(column) and column.null_count() < len(column) and column.n_unique() <= max(8, len(column) / 2)
    )


def _looks_like_cases(sheet: Sheet, samples: list[str], about: pl.DataFrame, reading: Reading) -> bool:
    """Along a case, neighbouring columns are alike. In a series of many channels, neighbouring rows are."""
    if len(samples) < SHORTEST_GUESSED_CASE or not 0 < about.width <= 3 or reading.time or reading.channels:
        return False
    if any(re.search("time|date", name, re.IGNORECASE) for name in about.columns):
        return False
    if ARCHIVE_NAME.search(PurePath(sheet.file).name):
        return True
    head = sheet.table.head(500)
    values = np.nan_to_num(head.select(samples).cast(pl.Float64).to_numpy())
    across, down = (np.abs(np.diff(values, axis=axis)).sum() / values.size for axis in (1, 0))
    in_long_runs = all(len(column.rle()) * 20 < len(column) for column in about.head(500))
    return bool(across < (0.8 if in_long_runs else 3) * down)


def _transposed(table: pl.DataFrame) -> pl.DataFrame:
    first = columns.typed(table.to_series(0))
    titles = first.to_list() if first.dtype == pl.String else None
    if titles and (None in titles or len(set(titles)) < len(titles)):
        raise SensillaError("with --layout transposed, the first column must give each channel its own name.")
    body = table[:, 1:] if titles else table
    return body.transpose(column_names=titles or columns.numbered(table.height))
