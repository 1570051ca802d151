"""`replay`: recordings, played as live devices."""

import heapq
import itertools
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import clock
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats
from sensilla.errors import SensillaError
from sensilla.options import ReplayOptions
from sensilla.serve import connectors
from sensilla.serve.payloads import GAP
from sensilla.serve.payloads.stamps import TIME

MESSAGE_SECONDS, LARGEST_BATCH = 0.2, 1000
PAUSE_STEPS = 5  # between recordings that get new stamps, which is a gap
LONGEST_WAIT = 5.0  # seconds that a gap may take


@dataclass(frozen=True)
class Reel:
    """One recording."""

    device: str
    table: pl.DataFrame
    seconds: Floats  # from its start
    step: float
    breaks: np.ndarray  # rows that follow a gap which the stamps cannot show


def replay(data: Data, options: ReplayOptions, stopping: threading.Event | None = None) -> dict[str, Any]:
    """Returns what `--json` prints."""
    if not options.to:
        raise SensillaError("say where to play it, such as --to mqtt://localhost/gym/{device}/imu.")
    connector, stopping = connectors.of(options.to, "to"), stopping or threading.Event()
    is_stamped = options.now or (
        connector.needs_stamps and not (data.time and data.table[data.time].dtype.is_temporal())
    )
    is_stamped |= options.loop and bool(data.time)
    reels = _reels(data, connector, needs_rate=bool(options.speed or is_stamped))
    started, counts = time.time(), {"devices": len({own.device for own in reels}), "messages": 0, "samples": 0}
    devices: dict[str, list[Reel]] = {}
    for own in reels:
        devices.setdefault(own.device, []).append(own)
    players = [_played(own, options, started if is_stamped else None, data.time) for own in devices.values()]
    try:
        with connector.sending() as send:
            batch: list[connectors.Outgoing] = []
            begun = time.monotonic()
            for due, device, size, payload in heapq.merge(*players):
                due = begun + due / options.speed if options.speed else 0
                if due > time.monotonic() or len(batch) >= connector.batch:
                    send(batch)
                    batch = []
                while due > time.monotonic() and not stopping.wait(min(due - time.monotonic(), 1)):
                    send([]) if due > time.monotonic() else None
                if stopping.is_set():
                    break
                batch.append((device, payload))
                counts["messages"], counts["samples"] = counts["messages"] + 1, counts["samples"] + size
            send(batch)
    except (SensillaError, BrokenPipeError):
        raise
    except Exception as error:  # each library has its own
        raise SensillaError(f"cannot play to {connector.address}: {connector.address.explained(error)}") from None
    return counts | {"seconds": time.time() - started}


def _reels(data: Data, connector: connectors.Connector, needs_rate: bool) -> list[Reel]:
    """Where the URL can tell devices apart, each recording is one. Otherwise they follow each other."""
    address = connector.address
    is_apart = not address.device and (address.has("device") or connector.names_devices)
    heads = data.table.select("file", *data.keys)[data.recording.low]
    stems = [PurePath(data.short_files[own]).as_posix().partition(".")[0] for own in heads["file"]]
    names = ["-".join(map(str, row[1:])) or stem for stem, row in zip(stems, heads.rows(), strict=True)]
    if len(set(names)) < len(names):
        names = [f"{stem}-{own}".removesuffix(f"-{stem}") for stem, own in zip(stems, names, strict=True)]
    if data.layout != "series":
        names = [stems[0]] * len(names)
    kept = [
        name for name in data.table.columns if name not in ("file", "row", "device", *data.keys) or name == data.time
    ]
    reels = []
    for name, own, low, high in zip(names, data.recordings, data.recording.low, data.recording.high, strict=True):
        if needs_rate and not (own.rate or data.time):
            raise SensillaError("the data has no times and no rate, so its pace is unknown. Give --rate.")
        table, step = data.table[int(low) : int(high)], 1 / (own.rate or 1)
        seconds = (
            clock.seconds(table[data.time], data.units).to_numpy() if data.time else table["row"].to_numpy() * step
        )
        breaks = data.starts[np.searchsorted(data.starts, low, "right") : np.searchsorted(data.starts, high)] - low
        table = table.select(kept)
        if data.time and table[data.time].dtype.is_numeric():
            table = table.with_columns(pl.Series(data.time, seconds))
        reels.append(Reel(name if is_apart else address.device or names[0], table, seconds - seconds[0], step, breaks))
    return reels


def _played(
    reels: list[Reel], options: ReplayOptions, origin: float | None, clock_name: str | None
) -> Iterator[tuple[float, str, int, bytes]]:
    """When each of one device's messages is due, the device, the number of samples, and the JSON."""
    start, waited = 0.0, 0.0
    opening = f'[{{"{GAP}":"replay {secrets.token_hex(4)}",'.encode()  # so that a second replay is no repeat
    for reel in itertools.cycle(reels) if options.loop else reels:
        size = options.batch or int(np.clip(round(MESSAGE_SECONDS / reel.step), 1, LARGEST_BATCH))
        size = options.batch or (size if options.speed else max(size, 100))
        steps = np.diff(reel.seconds, prepend=reel.seconds[0]).clip(0)
        dues = waited + np.minimum(steps, max(LONGEST_WAIT * options.speed, 4 * reel.step)).cumsum()
        table = reel.table
        if origin is not None:
            table = table.drop(clock_name or [], TIME, strict=False).with_columns(
                pl.Series(TIME, origin + start + reel.seconds)
            )
        elif clock_name:
            own = table[clock_name]
            own = own.dt.to_string("iso:strict") if own.dtype.is_temporal() else own
            table = table.drop(clock_name, TIME, strict=False).with_columns(own.alias(TIME))
        gaps = {0, *reel.breaks.tolist()}
        edges = np.union1d(np.arange(0, len(table), size), list(gaps)).astype(int).tolist()
        for low, high in itertools.pairwise([*edges, len(table)]):
            payload = table[low:high].write_json().encode()
            payload = opening + payload[2:] if low in gaps and GAP not in table.columns else payload
            yield float(dues[high - 1]), reel.device, high - low, payload
        start, waited = start + reel.seconds.max() + PAUSE_STEPS * reel.step, dues[-1] + reel.step
