"""A quarter of an hour of 1,000 live devices."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks import fleet
from benchmarks.harness import Bench, Table
from benchmarks.suites import serve

DEVICES, MINUTES, STAGES = 1000, 15, 5


def run(bench: Bench) -> Iterator[Table]:
    (model, readings), rows, seconds = serve.fitted(bench), [], 60 * MINUTES // STAGES
    with fleet.broker(bench.scratch) as port, fleet.running(*serve.command(model, port)) as process:
        time.sleep(4)
        watches = fleet.Watches(port, DEVICES, readings)
        for stage in range(1, STAGES + 1):
            before, spent = len(watches.latencies), fleet.cpu_seconds(process)
            watches.play(seconds * fleet.RATE // fleet.BATCH, is_live=True)
            watches.wait_for(serve.WINDOW, 64)
            latencies, load = watches.latencies[before:], (fleet.cpu_seconds(process) - spent) / seconds
            figures = [f"{fleet.megabytes(process):.0f}", f"{load:.0%}", f"{np.quantile(latencies, 0.99) * 1e3:.0f}"]
            rows.append([str(stage * seconds // 60), f"{len(watches.latencies):,}", *figures])
    yield Table("soak", ["Minutes", "Decisions", "Resident MB", "Of one core", "p99 latency, ms"], rows)
