"""`inspect`, `fit` and `predict` on a CSV of 5 GB, and on a tenth of it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import SENSILLA, Bench, Table

EPISODE = 100_000


def run(bench: Bench) -> Iterator[Table]:
    data, model = bench.scratch / "log.csv", bench.scratch / "log.sensilla"
    commands = {
        "inspect": [data],
        "fit": [data, "--target", "state", "-o", model],
        "predict": [model, data, "-o", bench.scratch / "answers.csv"],
    }
    runs = []
    for size in (5e8, 5e9):
        write_log(data, size)
        runs.append([bench.time(SENSILLA, name, *words) for name, words in commands.items()])
    rows = [
        [
            f"`{name}`",
            *(f"{own.seconds:.1f} s, {own.heap_gb:.2f} GB" for own in both),
            f"{both[1].seconds / both[0].seconds:.1f}",
        ]
        for name, *both in zip(commands, *runs, strict=True)
    ]
    yield Table("size", ["Command", "0.5 GB: time, heap", "5 GB: time, heap", "Time ratio"], rows)


def write_log(path: Path, size: float) -> None:
    """Stamps at 100 Hz, six channels, and a state that sets their pitch."""
    rng, done = np.random.default_rng(0), 0
    with path.open("wb") as stream:
        while stream.tell() < size:
            state, rows = rng.integers(3), np.arange(done, done + EPISODE)
            values = np.sin(rows * 0.1 * (state + 1))[:, None] + rng.normal(size=(EPISODE, 6))
            pl.DataFrame(values, list("abcdef")).select(
                pl.Series("time", np.datetime64("2024-01-01", "ms") + rows * np.timedelta64(10, "ms")),
                pl.all(),
                state=pl.lit(["idle", "cutting", "drilling"][state]),
            ).write_csv(stream, include_header=not done, float_precision=4)
            done += EPISODE
