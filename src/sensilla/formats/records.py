"""Records in JSON: JSON Lines, a list of objects, and SenML (RFC 8428)."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError
from sensilla.formats import FORMATS
from sensilla.formats.text import read_text

MAX_DEPTH = 16
SENML_FIELDS = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}


@FORMATS.register("json", supports=(".jsonl", ".ndjson", ".json", ".senml"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """JSON Lines, a list of records or an object of columns, and SenML. Nested fields are joined by `_`."""
    text = read_text(path)
    try:
        records = _records(text, by_line=path.suffix.lower() != ".json" and not text.lstrip().startswith("["))
    except RecursionError:
        raise SensillaError(f"it nests more than the limit of {MAX_DEPTH} deep.") from None
    if isinstance(records, dict):  # columns, or a wrapper around the records
        lists = {key: value for key, value in records.items() if isinstance(value, list) and value}
        longest = max(lists.values(), key=len, default=[])
        columns = {key: value for key, value in lists.items() if len(value) == len(longest)}
        records = (
            longest
            if longest and isinstance(longest[0], dict)
            else [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        )
    if not (isinstance(records, list) and records and all(isinstance(record, dict) for record in records)):
        raise SensillaError("it must hold a list of objects, an object of lists, or an object on each line.")
    if is_senml(records):
        return [_senml(records)]
    flat = [flattened(record) for record in records]
    titles = dict.fromkeys(title for record in flat for title in record)
    return [
        Sheet(
            pl.DataFrame([pl.Series(title, [record.get(title) for record in flat], strict=False) for title in titles])
        )
    ]


def _records(text: str, by_line: bool) -> Any:
    pieces = (
        [(number, line) for number, line in enumerate(text.split("\n")) if line.strip()] if by_line else [(0, text)]
    )
    parsed = []
    for number, piece in pieces:
        try:
            parsed.append(json.loads(piece))
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and not by_line:
                return _records(text, by_line=True)
            raise SensillaError(f"line {number + error.lineno} is not valid JSON: {error.msg}.") from error
    return parsed if by_line else parsed[0]


def flattened(value: Any, title: str = "", depth: int = MAX_DEPTH) -> dict[str, Any]:
    if not isinstance(value, dict | list):
        return {title: value}
    if not depth:
        raise SensillaError(f"it nests more than the limit of {MAX_DEPTH} deep.")
    flat: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
        flat |= flattened(item, f"{title}_{key}" if title else str(key), depth - 1)
    return flat


def is_senml(records: list[dict[str, Any]]) -> bool:
    fields = {field for record in records for field in record}
    return fields <= SENML_FIELDS and bool(fields & {"bn", "n", "bt", "u", "bu"} and fields & {"v", "vs", "vb", "s"})


def senml_readings(records: list[dict[str, Any]]) -> Iterator[tuple[float, str, str, str | None, Any]]:
    """The time, base name, name, unit and value of each. A base field holds until another record gives it anew."""
    base: dict[str, Any] = {"bn": "", "bt": 0, "bu": None, "bv": 0, "bs": 0}
    for record in records:
        base |= {field: record[field] for field in base if field in record}
        value = base["bv"] + record["v"] if "v" in record else record.get("vb", record.get("vs"))
        value = base["bs"] + record["s"] if value is None and "s" in record else value
        if value is not None:
            time, unit = float(base["bt"] + record.get("t", 0)), record.get("u", base["bu"])
            yield time, base["bn"], record.get("n", ""), unit, int(value) if isinstance(value, bool) else value


def _senml(records: list[dict[str, Any]]) -> Sheet:
    rows = [(*about, str(value)) for *about, value in senml_readings(records)]
    schema = {"time": pl.Float64, "base": pl.String, "n": pl.String, "unit": pl.String, "value": pl.String}
    table = pl.DataFrame(rows, schema, orient="row")
    name = pl.concat_str("base", "n") if table["base"].n_unique() > 1 else pl.col("n")
    by_unit = (name == "") | (pl.col("unit").n_unique().over(name) > 1)
    tag = (
        pl.when(by_unit)
        .then(pl.concat_str(name, "unit", separator=" ", ignore_nulls=True).str.strip_chars())
        .otherwise(name)
    )
    return Sheet(table.select("time", "unit", "value", tag=tag.replace("", "reading")), layout="long", time="time")
