"""What a graph takes to keep and to run."""

import re
import time
from dataclasses import dataclass

import numpy as np

from sensilla.data.examples import SIGNAL
from sensilla.errors import SensillaError
from sensilla.options import Limits, seconds
from sensilla.runtime.graph import Graph

BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
TIMING_SECONDS = 0.15


@dataclass(frozen=True)
class Cost:
    size: float  # of the graph, in bytes
    latency: float  # of one window on one core, in seconds

    @classmethod
    def of(cls, graph: Graph) -> "Cost":
        window = {SIGNAL: np.zeros((1, *graph.shapes[SIGNAL]), np.float32)}
        times: list[float] = []
        while sum(times) < TIMING_SECONDS or len(times) < 5:
            start = time.perf_counter()
            graph(window)
            times.append(time.perf_counter() - start)
        return cls(len(graph.content), float(np.median(times)))

    @classmethod
    def allowed(cls, options: Limits) -> "Cost":
        size = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmg]i?|)b?\s*", (options.max_size or "").lower())
        if options.max_size and not size:
            raise SensillaError(f"--max-size {options.max_size!r} is not a size. Write it like 64kB or 1.5MB.")
        latency = seconds(options.max_latency, "--max-latency") if options.max_latency else np.inf
        return cls(float(size[1]) * BYTES[size[2]] if size else np.inf, latency)

    def within(self, limit: "Cost") -> bool:
        return self.size <= limit.size and self.latency <= limit.latency

    def __str__(self) -> str:
        return f"{self.size / 1e3:,.1f} kB and {self.latency * 1e6:,.0f} µs"


UNLIMITED = Cost(np.inf, np.inf)
