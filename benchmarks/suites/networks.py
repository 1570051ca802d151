"""Every network for windows on `watch_exercises`: score, time, size and latency."""

from collections.abc import Iterator
from statistics import mean, median

import sensilla
from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, Bench, Table
from sensilla.catalogue import entries
from sensilla.runtime.cost import Cost

VARIANTS = ["lstm:depth=2,bidirectional=true,attention=true", "cnn:front=spectrogram"]


def run(bench: Bench) -> Iterator[Table]:
    model, found = bench.scratch / "network.sensilla", []
    for network in [own["name"] for own in entries("networks") if "classify" in own["tasks"]] + VARIANTS:
        command = [SENSILLA, "fit", *FIT["watch_exercises"], "--network", network, "--json", "-o", model]
        runs = [bench.time(*command, "--seed", seed) for seed in range(bench.seeds)]
        scores, cost = [own.result["test"]["accuracy"] for own in runs], Cost.of(sensilla.load(model).predictor.graph)
        spread = f" ({min(scores):.3f} to {max(scores):.3f})" * (bench.seeds > 1)
        seconds = median(own.seconds for own in runs)
        figures = [
            f"{mean(scores):.3f}{spread}",
            f"{seconds:.0f}",
            f"{cost.size / 1e3:,.0f}",
            f"{cost.latency * 1e6:,.0f}",
        ]
        found.append([f"`{network}`", *figures])
    found.sort(key=lambda row: row[1], reverse=True)
    yield Table("networks", ["Network", "Accuracy", "Seconds to fit", "kB", "µs a window"], found)
