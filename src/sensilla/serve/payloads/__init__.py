"""What a message holds: samples, each a dictionary of readings with perhaps a time."""

import codecs
from collections import defaultdict
from typing import Any

from pydantic_core import from_json, to_json

from sensilla.data import clock
from sensilla.errors import SensillaError
from sensilla.formats.records import SENML_FIELDS, flattened, is_senml
from sensilla.serve.payloads import influx, senml, stamps

Sample = dict[str, Any]
FORMATS = ("json", "senml", *influx.TICKS)
DEVICE, AHEAD, GAP = "device", "ahead", "gap"
UNNAMED = "default"
GATHERED = "gathered"  # JSON that a connector made of whatever its source has


def decode(payload: bytes, format: str, device: str, channel: str, now: float) -> dict[str, list[Sample]]:
    """Each device's samples. A `device` or a `channel` from the topic wins over the payload's."""
    payload = payload.removeprefix(codecs.BOM_UTF8)
    try:
        found = influx.decode(payload.decode(), format) if format in influx.TICKS else _parsed(payload, channel, now)
    except SensillaError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise SensillaError(f"the message is not valid JSON, SenML or line protocol: {error}.") from None
    if channel:
        found = [_of_channel(own, channel) for own in found]
    if device:
        return {device: found}
    devices = defaultdict(list)
    for sample in found:
        devices[str(sample.get(DEVICE, UNNAMED))].append(sample)
    return devices


def _parsed(payload: bytes, channel: str, now: float) -> list[Sample]:
    try:
        found = from_json(payload)
    except ValueError:
        if b"=" in payload and payload.lstrip()[:1] not in b'[{"':
            return influx.decode(payload.decode(), "influx")
        if not channel or payload.lstrip()[:1] in b"[{":
            raise
        found = payload.decode().strip()  # a bare word
    found = found if isinstance(found, list) else _rows(found) if isinstance(found, dict) else [found]
    if set(map(type, found)) <= {dict}:
        return senml.decode(found, now) if found and found[0].keys() <= SENML_FIELDS and is_senml(found) else found
    if not channel:
        raise SensillaError('a message must be an object of readings, such as {"x": 0.5}, or a list of them.')
    return [own if isinstance(own, dict) else {"value": own} for own in found]


def _rows(whole: Sample) -> list[Sample]:
    """One sample, or an object of columns, or a wrapper around a list of samples."""
    lists = {key: own for key, own in whole.items() if isinstance(own, list) and key != AHEAD}
    if not lists:
        return [whole]
    shared = {key: own for key, own in whole.items() if key == DEVICE}
    rows = next(iter(lists.values()))
    if len(lists) == 1 and all(isinstance(own, dict) for own in rows):
        return [shared | own for own in rows]
    singles = {key: own for key, own in whole.items() if key not in lists}
    if len(set(map(len, lists.values()))) > 1 or (
        stamps.TIME not in lists and not all(map(_is_label, singles.items()))
    ):
        return [whole]  # a vector, such as "acc": [0, 0, 1], beside single readings
    return [shared | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _is_label(item: tuple[str, Any]) -> bool:
    return item[0] == DEVICE or (isinstance(item[1], str) and not clock.TIME.fullmatch(item[0]))


def opens(sample: Sample) -> bool:
    """A number under this name is a reading, such as an air gap."""
    return sample.get(GAP) is True or isinstance(sample.get(GAP), str)


def _of_channel(sample: Sample, channel: str) -> Sample:
    """On the topic `acc`, `value` is acc and `x` is acc_x. What the model does not know is passed over later."""
    named = {channel if key in ("value", "v") else f"{channel}_{key}": own for key, own in flattened(sample).items()}
    return {key: own for key, own in sample.items() if key not in ("value", "v")} | named


def encode(payload: bytes, format: str, device: str) -> bytes:
    """A JSON object, or a list of them, in another format."""
    if format in ("", "json"):
        return payload
    return (
        to_json(senml.encode(samples_in(payload), device))
        if format == "senml"
        else influx.encode(samples_in(payload), device, format)
    )


def samples_in(payload: bytes) -> list[Sample]:
    found = from_json(payload)
    return found if isinstance(found, list) else [found]


def by_channel(samples: list[Sample]) -> dict[str, list[Sample]]:
    """The inverse of a topic for each channel. A reading that is missing is left out, if it has a time to show that."""
    channels = defaultdict(list)
    for sample in samples:
        when = {key: sample[key] for key in (stamps.TIME, GAP) if key in sample}
        for name, value in sample.items():
            if name not in when and (value is not None or stamps.TIME not in when):
                channels[name].append(when | {"value": value})
    return channels


def as_json(samples: list[Sample]) -> bytes:
    return to_json(samples, fallback=str, bytes_mode="hex")
