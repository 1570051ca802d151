"""Every strategy beside plain training. Nothing here is timed, so studies run side by side on a core each."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import mean

from benchmarks.harness import Bench, Table
from benchmarks.studies import STUDIES, carried_out


def run(bench: Bench) -> Iterator[Table]:
    os.environ["SENSILLA_CORES"] = "1"
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as pool:
        work = {
            name: [pool.submit(carried_out, name, bench.data, bench.scratch, seed) for seed in range(bench.seeds)]
            for name in STUDIES
        }
        del os.environ["SENSILLA_CORES"]
        for name, futures in work.items():
            runs = [own.result() for own in futures]
            rows = [[row, *map(_cell, zip(*(own[row] for own in runs), strict=True))] for row in runs[0]]
            yield Table(name, STUDIES[name][1], rows)


def _cell(figures: tuple[float | None, ...]) -> str:
    known = [own for own in figures if own is not None]
    return f"{mean(known):.3f}" + f" ({min(known):.2f} to {max(known):.2f})" * (len(known) > 1) if known else ""
