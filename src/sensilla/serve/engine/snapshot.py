"""The engine as stored data: a checkpoint of the whole fleet, and a journal entry for each step since."""

import io
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic_core import to_json

from sensilla.errors import SensillaError
from sensilla.options import StreamOptions
from sensilla.serve.engine.clocks import COUNTED
from sensilla.serve.engine.fleet import Device, Fleet, Limits, Tick
from sensilla.serve.engine.history import PLACE
from sensilla.serve.engine.lane import Lane
from sensilla.serve.engine.shadow import Comparison
from sensilla.serve.inbox import Message


def entry(messages: list[Message], tick: Tick | None) -> bytes:
    """A line of JSON, and then the payloads."""
    heads = [
        (
            own.device,
            len(own.payload),
            own.format,
            own.channel,
            own.receipt,
            own.is_redelivered,
            own.arrived,
            own.problem,
        )
        for own in messages
    ]
    return b"".join([to_json([tick, heads]), b"\n", *(own.payload for own in messages)])


def from_entry(content: bytes) -> tuple[list[Message], Tick | None]:
    tick, heads = json.loads((stream := io.BytesIO(content)).readline())
    messages = [
        Message(device, stream.read(size), format, channel, receipt, is_redelivered, None, arrived, None, problem)
        for device, size, format, channel, receipt, is_redelivered, arrived, problem in heads
    ]
    return messages, tick and Tick(*tick)


def checkpoint(fleet: Fleet) -> bytes:
    """A line of JSON, and then each device's last rows as little-endian doubles."""
    lanes, tails = [], []
    for lane in fleet.lanes:
        saved = {name: lane.saved(own) for name, own in lane.tracks.items()}
        tracks = {name: about | {"shape": rows.shape} for name, (about, rows) in saved.items()}
        lanes.append(
            {
                "model": lane.name,
                "title": lane.title,
                "options": lane.options.model_dump(exclude_defaults=True),
                "tracks": tracks,
            }
        )
        tails += [rows.astype("<f8").tobytes() for _, rows in saved.values()]
    devices = [
        {name: getattr(own, name) for name in own.__slots__} | {"recent": list(own.recent)}
        for own in fleet.devices.values()
    ]
    about: dict[str, Any] = {
        "limits": fleet.limits,
        "lanes": lanes,
        "devices": devices,
        "receipts": list(fleet.receipts),
    }
    about |= {"comparison": asdict(fleet.comparison)}
    return b"".join([json.dumps(about).encode(), b"\n", *tails])


def from_checkpoint(content: bytes, model: Callable[[str], bytes]) -> Fleet:
    about = json.loads((stream := io.BytesIO(content)).readline())
    lanes: list[Lane] = []
    for own in about["lanes"]:
        lanes.append(lane := Lane(model(own["model"]), own["title"], StreamOptions.of(own["options"]), bool(lanes)))
        for name, track in own["tracks"].items():
            lane.restore(
                name, track, np.frombuffer(stream.read(8 * int(np.prod(track["shape"]))), "<f8").reshape(track["shape"])
            )
    fleet = Fleet(lanes[0], Limits(*about["limits"]))
    fleet.shadow, fleet.comparison = next(iter(lanes[1:]), None), Comparison(**about["comparison"])
    fleet.devices = {own["name"]: Device(**own | {"recent": dict.fromkeys(own["recent"])}) for own in about["devices"]}
    fleet.receipts = dict.fromkeys(about["receipts"])
    return fleet


def hand_over(old: Lane, new: Lane) -> None:
    """The new lane goes on with each device where the old one is, if the old one has all its channels."""
    had: list[Any] = list(zip(old.spec.channels, old.spec.units, strict=True))
    wanted = list(zip(new.spec.channels, new.spec.units, strict=True))
    if not set(wanted) <= set(had):
        return
    for name, track in old.tracks.items():
        if track.kind == COUNTED and old.options.rate != new.options.rate:
            continue
        about, rows = old.saved(track)[0], old.history.last(track.slot)
        try:
            new.restore(name, about, rows[:, [*map(had.index, wanted), *range(PLACE, 0)]])
        except SensillaError:  # such as a machine that the new model lacks: its next message will say so
            new.forget(name)
    new.changed.update(new.tracks)
