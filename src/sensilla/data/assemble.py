"""From sheets to `Data`: recordings, their timing, labels, new columns and `--where`."""

from dataclasses import replace
from pathlib import PurePath

import numpy as np
import polars as pl

from sensilla.data import clock, columns, labels, long, order, sql, store
from sensilla.data import sheets as combine
from sensilla.data.recordings import CASE, PART, RATE_TOLERANCE, SECONDS, Data, Reading, Recording, Sheet
from sensilla.data.runs import Runs, changes, in_step
from sensilla.errors import SensillaError, listing, located
from sensilla.options import joined, names


def tidy(sheet: Sheet, reading: Reading) -> None:
    """All that one file needs before it meets the others: names, types and time."""
    combine.apply_names(sheet, reading)
    combine.apply_missing(sheet, reading)
    if sheet.layout in ("series", "long"):
        clock.attach(sheet, reading)
        if long.widen(sheet, reading):
            combine.apply_names(sheet, reading)
    if not sheet.table.height:
        raise SensillaError("it has no rows of data.")


def assemble(sheets: list[Sheet], reading: Reading, label_table: pl.DataFrame | None = None) -> Data:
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


def keep_rows(data: Data, condition: pl.Series) -> Data:
    """The data without the other rows. A stretch ends wherever rows were removed."""
    kept, _ = in_step([Runs.where(condition), Runs.numbered(data.starts, data.table.height)])
    low = kept.low[kept.values]
    owner, starts = data.recording[low], kept.total(0, low)
    lost = data.lost[kept[data.lost] & ~np.isin(data.lost, low)]
    return replace(
        data,
        table=store.filtered(data.table, condition),
        recording=Runs.numbered(starts[changes(owner)], int(kept.total())),
        starts=starts,
        lost=kept.total(0, lost),
        recordings=[data.recordings[index] for index in owner[changes(owner)]],
        ends=data.ends.gather(owner[changes(owner)]),
    )


def _recordings(sheets: list[Sheet], reading: Reading) -> Data:
    layouts = {sheet.layout or "series": sheet.file for sheet in sheets}
    if len(layouts) > 1:
        found = listing(f"{file} holds {layout}" for layout, file in layouts.items())
        raise SensillaError(f"the files differ in layout: {found}. Give --layout.")
    (layout,) = layouts
    table, absent = combine.stack(sheets)
    _check_names([*table.columns, *absent], reading)
    time, fields, notes = sheets[0].time, list(sheets[0].fields), _sheet_notes(sheets)
    are_cases = CASE in table.columns
    series = [] if are_cases else _series_columns(table, reading, fields, notes)
    if (
        (per := columns.match(reading.per or "", table.columns))
        and not are_cases
        and per not in (*series, *fields, "file")
    ):
        series.insert(0, per)
    owner = Runs.numbered(np.cumsum([0, *(sheet.table.height for sheet in sheets[:-1])]), table.height)
    table, recording, starts = order.by_recording(table, owner, [CASE] if are_cases else series)
    recordings, lost = [Recording(None)] * len(recording.low), starts[:0]
    if time:
        table, recordings, breaks, lost = order.by_time(table, recording, notes)
        starts = np.union1d(starts, breaks)
    row = table[CASE].cast(pl.Int64) if are_cases else _row_numbers(recording)
    table = table.with_columns(row=row).drop(SECONDS, CASE, strict=False)
    if any(sheet.rate or sheet.stored_rows for sheet in sheets):
        recordings = [
            replace(own, rate=sheets[index].rate or own.rate, stored_rows=sheets[index].stored_rows)
            for own, index in zip(recordings, owner[recording.low], strict=True)
        ]
    recordings, rate = _with_rates(recordings, table[recording.low], reading, notes)
    roles = dict.fromkeys(sheets[0].constants, "a constant of the file") | dict.fromkeys(fields, "a pattern field")
    roles |= dict.fromkeys([*series, *{PART} & {*fields}], "series")
    roles |= {"file": "the file name", "row": "the row number"} | ({time: "time"} if time else {})
    roles |= {rate: "the rate"} if rate in table.columns else {}
    units = {name: unit for sheet in reversed(sheets) for name, unit in sheet.units.items()}
    found_out = {"series": joined(series) or reading.series, "rate": rate, "layout": reading.layout or layout}
    reading, keys = reading.model_copy(update=found_out), fields + series
    ends = table[time or "row"].gather(recording.high - 1)
    return Data(
        table, recording, starts, lost, recordings, layout, time, keys, roles, absent, units, reading, notes, ends
    )


def _row_numbers(recording: Runs) -> pl.Series:
    rows = store.array((recording.size,), np.int64)
    for part in store.ranges(len(rows), 8):
        np.subtract(np.arange(part.start + 1, part.stop + 1), recording.holding(recording.low).spread(part), rows[part])
    return pl.Series(rows)


def _check_names(present: list[str], reading: Reading) -> None:
    """A misspelt column in `--rename` or `--missing` would otherwise do nothing. A sensor's prefix may be left off."""
    for old, new in combine.renamings(reading).items() if reading.given("rename") else []:
        if not any(name == new or name.endswith(f"_{new}") for name in present):
            columns.find(old, present, "--rename")
    for item in reading.missing if reading.given("missing") else []:
        if (name := item.rpartition("=")[0]) and not any(own.endswith(f"_{name}") for own in present):
            columns.find(name, present, "--missing")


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
        *(columns.match(name, table.columns) for name in [*reading.targets, *names(reading.channels)]),
    }
    group = columns.match(reading.group or "", table.columns)
    most = table.height / order.SHORTEST_SERIES
    plain = [
        name
        for name in table.columns
        if name not in taken
        and (name == group or any(columns.names_things(table[name], kind) for kind in (columns.SERIES, columns.GROUP)))
        and 1 < len(store.distinct(table[name], most)) <= most
    ]
    if plain and not remembered:
        notes.append(f"Recordings are told apart by {listing(plain)}. Give --series to change that.")
    return [name for name in remembered or plain if name not in fields]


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
    added, notes = labels.join(data, label_table, rate)
    for name in set(added.columns) & set(data.table.columns):
        added = added.with_columns(
            store.column(_first_known, pl.DataFrame({"new": added[name], "old": data.table[name]})).alias(name)
        )
    roles = data.roles | dict.fromkeys(added.columns, "a label")
    return replace(data, table=data.table.with_columns(added), roles=roles, notes=data.notes + notes)


def _first_known(pair: pl.DataFrame) -> pl.Series:
    return pair.select(pl.coalesce(pl.all())).to_series()


def _defined(data: Data, text: str) -> Data:
    name, expression = sql.definition(text)
    try:
        values = sql.evaluate(data.table, expression, "--define")
    except SensillaError:
        if text in data.reading.own_definitions:
            raise
        return data  # new files need not have the target's sources; a lost input is reported later
    units = {column: unit for column, unit in data.units.items() if column != name}
    return replace(data, table=data.table.with_columns(values.alias(name)), units=units)
