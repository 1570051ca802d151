"""A stream's answers as JSON messages."""

from typing import NamedTuple

import polars as pl

from sensilla.data import columns
from sensilla.runtime.live.stream import Stream
from sensilla.tasks import Outputs

OK, IDLE, WARMING_UP, NO_DATA = "ok", "idle", "warming_up", "no_data"


class Decision(NamedTuple):
    device: str
    body: str  # a JSON object, still without its id
    status: str = OK
    place: float | None = None  # of its last sample: seconds, or the row's number
    is_alarm: bool = False
    is_shadow: bool = False


def of(stream: Stream, answers: Outputs, model: str, is_shadow: bool) -> list[Decision]:
    """A forecast is one message, whose columns are lists."""
    if not (count := len(answers["stream"])):
        return []
    found, spec = stream.frame(answers).get_columns(), stream.spec
    found = [_as_text(own) if own.dtype.is_temporal() else own for own in found]
    if spec.horizon:
        each = len(found[0]) // count
        found = [own.gather_every(each) for own in found[:3]] + [own.reshape((count, each)) for own in found[3:]]
    elif spec.unheld == "all":
        found[1] = found[1].alias("row" if stream.intake.axis is None else "time")
    states = [IDLE if own else OK for own in answers["idle"].tolist()] if "idle" in answers else [OK] * count
    found = [own for own in found if own.name != "status" or "idle" not in answers]
    devices = found[0].to_list()
    found = [found[0], pl.Series(states), pl.Series([model] * count), *found[1:]]
    titles = columns.distinct(["id", "device", "status", "model", *(own.name for own in found[3:])])[1:]
    table = pl.DataFrame([own.alias(title) for own, title in zip(found, titles, strict=True)])
    # write_ndjson takes a millisecond to start. No text can hold this break, as its quotes would be escaped.
    lines = table.write_json()[1:-1].replace('},{"device":', '}\n{"device":').split("\n")
    alarms = answers["alarm"] & ~answers["idle"] if "idle" in answers else answers.get("alarm")
    alarming = [False] * count if alarms is None else alarms.tolist()
    return list(map(Decision, devices, lines, states, answers["end"].tolist(), alarming, [is_shadow] * count))


def _as_text(stamps: pl.Series) -> pl.Series:
    return stamps.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("Z" if stamps.dtype.time_zone else ""))  # type: ignore[attr-defined]
