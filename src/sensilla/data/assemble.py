"""From sheets to `Data`: recordings, their timing, labels, new columns and `--where`."""

from dataclasses import replace
from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import clock, columns, labels, long, sql
from sensilla.data import sheets as combine
from sensilla.data.recordings import (
    CASE,
    PART,
    SECONDS,
    SHEET,
    Data,
    Gap,
    Ints,
    Mask,
    Reading,
    Recording,
    Sheet,
    changes,
    spans,
)
from sensilla.data.timing import measure
from sensilla.errors import SensillaError, count, listing, located
from sensilla.options import joined, names

RATE_TOLERANCE = 0.02
SHORTEST_SERIES = 8  # a column that changes more often than this does not name recordings


def assemble(sheets: list[Sheet], reading: Reading, label_table: pl.DataFrame | None = None) -> Data:
    for sheet in sheets:
        with located(sheet.file):
            combine.apply_missing(sheet, reading)
            if sheet.layout in ("series", "long"):
                clock.attach(sheet, reading)
                if long.widen(sheet, reading):
                    combine.apply_names(sheet, reading)
            if not sheet.table.height:
                raise SensillaError("it has no rows of data.")
    sheets = combine.merge_sensors(sheets)
    data = _recordings(sheets, combine.name_wildcards(sheets, reading))
    if label_table is not None:
        with located(str(reading.labels)):
            data = _labelled(data, label_table)
    for text in reading.define:
        data = _defined(data, text)
    if reading.where:
        kept = sql.condition(data.table, reading.where, "--where")
        if not kept.any():
            raise SensillaError(f"--where {reading.where!r} matches no row.")
        data = keep_rows(data, kept)
    return data


def keep_rows(data: Data, kept: Mask) -> Data:
    """The data without the other rows. A stretch ends wherever rows were removed."""
    starts = (data.stretch_starts | changes(kept))[kept]
    recording = data.recording[kept]
    first = changes(recording)
    recordings = [data.recordings[index] for index in recording[first]]
    table, lost = data.table.filter(kept), None if data.lost is None else data.lost[kept] * ~starts
    return replace(
        data, table=table, recording=first.cumsum() - 1, stretch_starts=starts, recordings=recordings, lost=lost
    )


def _recordings(sheets: list[Sheet], reading: Reading) -> Data:
    layouts = {sheet.layout or "series": sheet.file for sheet in sheets}
    if len(layouts) > 1:
        found = listing(f"{file} holds {layout}" for layout, file in layouts.items())
        raise SensillaError(f"the files differ in layout: {found}. Give --layout.")
    (layout,) = layouts
    table, absent = combine.stack(sheets)
    time, fields = sheets[0].time, list(sheets[0].fields)
    notes = _sheet_notes(sheets)
    for old, new in combine.renamings(reading).items() if reading.given("rename") else []:
        if not any(name == new or name.endswith(f"_{new}") for name in [*table.columns, *absent]):
            columns.find(old, table.columns, "--rename")
    for item in reading.missing if reading.given("missing") else []:
        if (name := item.rpartition("=")[0]) and not any(c.endswith(f"_{name}") for c in table.columns):
            columns.find(name, table.columns, "--missing")
    series = _series_columns(table, reading, fields, notes) if CASE not in table.columns else []
    table, recording, starts = _by_recording(table, [SHEET, *series, *([CASE] if CASE in table.columns else [])])
    if time:
        table, starts, recordings, lost = _by_time(table, recording, notes)
    else:
        recordings, lost = [Recording(None)] * (int(recording[-1]) + 1), None
    low, high = spans(changes(recording))
    row = table[CASE] if CASE in table.columns else np.arange(table.height) - np.repeat(low, high - low) + 1
    owners = [sheets[index] for index in table[SHEET].gather(low)]
    table = table.with_columns(row=pl.Series(row, dtype=pl.Int64)).drop(SECONDS, CASE, SHEET, strict=False)
    recordings = [
        replace(own, rate=sheet.rate or own.rate, stored_rows=sheet.stored_rows)
        for own, sheet in zip(recordings, owners, strict=True)
    ]
    recordings, rate = _with_rates(recordings, table[low], reading, notes)
    roles = dict.fromkeys(sheets[0].constants, "a constant of the file") | dict.fromkeys(fields, "a pattern field")
    roles |= dict.fromkeys([*series, *{PART} & {*fields}], "series") | {
        "file": "the file name",
        "row": "the row number",
    }
    roles |= {time: "time"} if time else {}
    roles |= {rate: "the rate"} if rate in table.columns else {}
    units = {name: unit for sheet in reversed(sheets) for name, unit in sheet.units.items()}
    found_out = {"series": joined(series) or reading.series, "rate": rate, "layout": reading.layout or layout}
    reading = reading.model_copy(update=found_out)
    return Data(
        table,
        recording,
        starts,
        recordings,
        layout,
        time,
        fields + series,
        roles,
        absent,
        units,
        reading,
        notes,
        lost=lost,
    )


def _sheet_notes(sheets: list[Sheet]) -> list[str]:
    files: dict[str, list[str]] = {}
    for sheet in sheets:
        for note in sheet.notes:
            files.setdefault(note, []).append(PurePath(sheet.file).name)
    return [note if len(where) == len(sheets) else f"{listing(where, 2)}: {note}" for note, where in files.items()]


def _series_columns(table: pl.DataFrame, reading: Reading, fields: list[str], notes: list[str]) -> list[str]:
    if reading.series and reading.given("series"):
        found = [columns.find(name, table.columns, "--series") for name in names(reading.series)]
        return [name for name in found if name not in (*fields, "file")]
    remembered = [name for wanted in names(reading.series) if (name := columns.match(wanted, table.columns))]
    taken = {
        *fields,
        "file",
        *(columns.match(name, table.columns) for name in [reading.target or "", *names(reading.channels)]),
    }
    group = columns.match(reading.group or "", table.columns)
    plain = [
        column.name
        for column in table
        if column.name not in taken
        and (
            column.name == group or any(columns.names_things(column, kind) for kind in (columns.SERIES, columns.GROUP))
        )
        and 1 < column.n_unique() <= table.height / SHORTEST_SERIES
    ]
    if plain and not remembered:
        notes.append(f"Recordings are told apart by {listing(plain)}. Give --series to change that.")
    return [name for name in remembered or plain if name not in fields]


def _by_recording(table: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, Ints, Mask]:
    """Brings each recording's rows together, in the order in which recordings first appear."""
    piece = np.zeros(table.height, bool)
    for key in keys:
        piece |= table[key].ne_missing(table[key].shift()).to_numpy()
    low, high = spans(piece)
    heads = table.select(keys)[low].with_row_index("__piece")
    first_piece = heads.select(pl.col("__piece").min().over(keys).rank("dense")).to_series().to_numpy()
    recording = np.repeat(first_piece.astype(np.int64) - 1, high - low)
    if first_piece.max() == len(low):
        return table, recording, piece
    order = np.argsort(recording, kind="stable")
    interleaved = len(low) * SHORTEST_SERIES > table.height
    return table[order], recording[order], changes(recording[order]) if interleaved else piece[order]


def _by_time(
    table: pl.DataFrame, recording: Ints, notes: list[str]
) -> tuple[pl.DataFrame, Mask, list[Recording], Ints | None]:
    seconds = table[SECONDS].to_numpy()
    starts, order = changes(recording), np.arange(table.height)
    recordings, restarts, repeats, lost = [], 0, 0, np.zeros(table.height, np.int8)
    for low, high in zip(*spans(starts), strict=True):
        timing = measure(seconds[low:high])
        if timing.order is not None:
            order[low:high] = low + timing.order
        starts[low:high] |= timing.gaps | timing.restarts
        lost[low:high] = timing.lost
        restarts += int(timing.restarts.sum())
        repeats += int((timing.steps[1:] == 0).sum())
        gaps = tuple(Gap(int(row) + 1, float(timing.steps[row])) for row in np.flatnonzero(timing.gaps))
        recordings.append(Recording(timing.rate, gaps))
    if moved := int((order != np.arange(table.height)).sum()):
        table = table[order]
        notes.append(f"Sorted {count(moved, 'row')} into time order.")
    if lengths := [gap.seconds for recording in recordings for gap in recording.gaps]:
        notes.append(
            f"{count(len(lengths), 'gap')} in time, the longest of {max(lengths):,.6g} s. No window spans a gap."
        )
    if restarts:
        notes.append(
            f"Time steps back in {count(restarts, 'place')}, which no window spans. See --series and --timezone."
        )
    if repeats:
        notes.append(
            f"Kept {count(repeats, 'row')} with the same stamp as the row before, in order. "
            "If several devices share the file, give --series."
        )
    if lost.any():
        notes.append(f"The stamps show {count(int(lost.sum()), 'lost sample')}. The reading before stands in for each.")
    return table, starts, recordings, lost if lost.any() else None


def _with_rates(
    recordings: list[Recording], heads: pl.DataFrame, reading: Reading, notes: list[str]
) -> tuple[list[Recording], str | None]:
    """Applies `--rate`, and returns it too if later files need it."""
    if not reading.rate:
        return recordings, None
    typed = pl.Series([reading.rate.lower().removesuffix("hz").strip()]).cast(pl.Float64, strict=False)[0]
    if typed is None and not reading.given("rate") and not columns.match(reading.rate, heads.columns):
        return recordings, reading.rate
    column = None if typed is not None else columns.find(reading.rate, heads.columns, "--rate")
    rates = heads[column].cast(pl.Float64, strict=False).to_list() if column else [typed] * len(recordings)
    if not all(rate and 0 < rate < np.inf for rate in rates):
        raise SensillaError(f"--rate {reading.rate} must give a positive number of samples per second.")
    pairs = list(zip(recordings, rates, strict=True))
    if clash := [own.rate for own, rate in pairs if own.rate and abs(own.rate / rate - 1) > RATE_TOLERANCE]:
        notes.append(f"--rate {reading.rate} overrides the {clash[0]:.6g} Hz that the file shows.")
    # Where a number only agrees with the files, or stands in for their silence, a later file's own time should count.
    return [replace(own, rate=rate) for own, rate in pairs], column or (reading.rate if clash else None)


def _labelled(data: Data, label_table: pl.DataFrame) -> Data:
    rates = {recording.rate for recording in data.recordings}
    rate = rates.pop() if len(rates) == 1 else None
    added, notes = labels.join(data.table, label_table, data.time, rate, data.reading)
    roles = data.roles | dict.fromkeys(added.columns, "a label")
    return replace(data, table=data.table.with_columns(added), roles=roles, notes=data.notes + notes)


def _defined(data: Data, text: str) -> Data:
    name, expression = sql.definition(text)
    try:
        values = sql.evaluate(data.table, expression, "--define")
    except SensillaError:
        if text in data.reading.own_definitions:
            raise
        return data  # new files need not have the target's sources; a lost input is reported later
    values = values.fill_nan(None) if values.dtype.is_float() else values
    units = {column: unit for column, unit in data.units.items() if column != name}
    return replace(data, table=data.table.with_columns(values.alias(name)), units=units)
