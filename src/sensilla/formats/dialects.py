"""Delimited text with a specification of its own. Each reader takes the text, and the general table reader."""

import csv
import re
from collections.abc import Callable, Collection
from datetime import datetime, timedelta

import polars as pl

from sensilla.data import columns
from sensilla.data.recordings import Sheet
from sensilla.errors import SensillaError
from sensilla.formats.text import Content, decoded, line_end

Parse = Callable[[Content, Collection[int]], Sheet]
END_OF_HEADER = "***End_of_Header***"


def toa5(content: Content, parse: Parse) -> list[Sheet]:
    """Campbell Scientific's: a line on the logger, then names, units and processing."""
    text = decoded(content[: line_end(content, 2**20)])
    sheet, units = parse(content, (0, 2, 3)), text.split("\n", 3)[2]
    cells = next(csv.reader([units], delimiter=text.removeprefix('"').removeprefix("TOA5").removeprefix('"')[0]), [])
    sheet.units = {name: unit for name, unit in zip(sheet.table.columns, cells, strict=False) if unit}
    return [sheet]


def lvm(content: Content, parse: Parse) -> list[Sheet]:
    """LabVIEW's measurement files. Each segment with a header of its own is a recording."""
    text = decoded(content[:])
    separator = "," if re.search(r"^Separator.Comma", text, re.MULTILINE) else "\t"
    text = re.sub(
        r"(?s)\*\*\*Start_Special\*\*\*.*?\*\*\*End_Special\*\*\*[^\n]*", "", text.partition(END_OF_HEADER)[2]
    )
    segments = re.split(rf"\n(?=Channels{separator}\d)", text)[1:]
    if not segments:
        raise SensillaError("it has no segment header, which an LVM file needs.")
    sheets: list[Sheet] = []
    for segment in segments:
        header, _, body = segment.partition(END_OF_HEADER)
        about = {cells[0]: cells[1:] for cells in (line.split(separator) for line in header.split("\n")) if cells[1:]}
        sheet = parse(body.partition("\n")[2].encode(), ())
        axes = [name for name in sheet.table.columns if name.startswith("X_Value")]
        measured = [name for name in sheet.table.columns if name not in axes]
        sheet.units = dict(zip(measured, filter(None, about.get("Y_Unit_Label", [])), strict=False))
        timed = [name for name in axes[:1] if sheet.table[name].null_count() < sheet.table.height]
        sheet.table, sheet.time = sheet.table.select(*timed, *measured), next(iter(timed), None)
        try:
            step, offset = (float(about.get(key, ["0"])[0].replace(",", ".") or 0) for key in ("Delta_X", "X0"))
            if "Date" in about and "Time" in about:
                stamp = datetime.fromisoformat(f"{about['Date'][0].replace('/', '-')} {about['Time'][0]}")
                sheet.start = stamp + timedelta(seconds=0 if timed else offset)
        except (ValueError, OverflowError) as error:
            raise SensillaError(
                f"segment {len(sheets) + 1} has a damaged Date, Time, X0 or Delta_X: {error}"
            ) from error
        sheet.rate = 1 / step if step > 0 and not timed else None
        sheets.append(sheet)
    return sheets


def influx(content: Content, parse: Parse) -> list[Sheet]:
    """InfluxDB's annotated CSV: tables, each with a header, of one reading a row."""
    blocks = [
        block for block in re.split(r"(?:^(?:#.*)?\n)+", decoded(content[:]), flags=re.MULTILINE) if block.strip()
    ]
    try:
        tables = [pl.read_csv(block.encode(), infer_schema=False) for block in blocks]
    except pl.exceptions.PolarsError as error:
        raise SensillaError("one of its tables has a row that does not fit its header.") from error
    table = pl.concat(tables, how="diagonal").drop("", "result", "table", "_start", "_stop", strict=False)
    if "_time" not in table.columns:
        raise SensillaError("it has no _time column.")
    if not {"_field", "_value"} <= set(table.columns):
        return [Sheet(table, time="_time")]
    tags = [name for name in table.columns if name not in ("_time", "_value", "_field")]
    kept = [name for name in tags if columns.GROUP.fullmatch(name) or columns.LABEL.fullmatch(name)]
    # A field that several hosts report is several channels.
    telling = [
        name for name in tags if name not in kept and table.n_unique(["_field", name]) > table["_field"].n_unique()
    ]
    field = pl.concat_str("_field", *telling, separator=" ", ignore_nulls=True)
    return [Sheet(table.select("_time", "_value", *kept, _field=field), layout="long", time="_time")]


DIALECTS: dict[re.Pattern[str], Callable[[Content, Parse], list[Sheet]]] = {
    re.compile(r'"?TOA5"?[,;\t]'): toa5,
    re.compile(r"LabVIEW Measurement"): lvm,
    re.compile(r"#(group|datatype|default),|,result,table,"): influx,
}
