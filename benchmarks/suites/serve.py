"""`serve` beside a script of paho and ONNX Runtime."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import sensilla
from benchmarks import fleet
from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, WORKERS, Bench, Table

WATCH, WINDOW, DEVICES = FIT["watch_exercises"], 128, 200


def fitted(bench: Bench) -> tuple[Path, pl.DataFrame]:
    if not (model := bench.scratch / "served.sensilla").exists():
        bench.time(SENSILLA, "fit", *WATCH, "--json", "-o", model)
        bench.time(SENSILLA, "export", model, "--json", "-o", bench.scratch / "served")
    return model, pl.read_csv(bench.data / WATCH[0]).select(sensilla.load(model).channels)


def command(model: Path, port: int, *more: object) -> list[object]:
    source, target = (f"mqtt://127.0.0.1:{port}/{own}/{{device}}" for own in ("in", "out"))
    store = model.with_name(f"{time.time_ns()}.db")
    return [SENSILLA, "serve", model, "--from", source, "--to", target, "--port", 0, "--store", store, *more]


def run(bench: Bench) -> Iterator[Table]:
    (model, readings), rows = fitted(bench), []
    for hop in (64, 8):
        found = []
        for is_peer in (False, True):
            with fleet.broker(bench.scratch) as port:
                peer = [sys.executable, WORKERS / "mqtt_peer.py", port, bench.scratch / "served", hop]
                found.append(_measured(peer if is_peer else command(model, port, "--hop", hop), port, hop, readings))
        (ours, answers), (theirs, same) = found
        assert np.mean([same[key] == own for key, own in answers.items()]) > 0.999, "the peer gave other classes"
        for pace, own, other in zip(["as fast as it goes", "live"], ours, theirs, strict=True):
            latencies = [f"{side[1] * 1e3:,.0f}" if pace == "live" else "" for side in (own, other)]
            rows.append([str(hop), pace, f"{own[0]:,.0f}", f"{other[0]:,.0f}", f"{own[0] / other[0]:.2f}", *latencies])
    header = ["Hop", "Pace", "Decisions a CPU second", "The script's", "Ratio", "p99 latency, ms", "The script's"]
    yield Table("serve", header, rows)


def _measured(
    words: list[object], port: int, hop: int, readings: pl.DataFrame
) -> tuple[list[tuple[float, float]], dict]:
    with fleet.running(*words) as process:
        time.sleep(4)
        watches, found = fleet.Watches(port, DEVICES, readings), []
        # The first warms up. Rounds are short, as the script loses decisions once it is 65,535 behind.
        for rounds, turns, is_live in [(2, 32, False), (10, 32, False), (1, 96, True)]:
            before, spent = len(watches.latencies), fleet.cpu_seconds(process)
            for _ in range(rounds):
                watches.play(turns, is_live)
                watches.wait_for(WINDOW, hop)
            latencies = watches.latencies[before:]
            found.append((len(latencies) / (fleet.cpu_seconds(process) - spent), float(np.quantile(latencies, 0.99))))
    return found[1:], watches.predictions
