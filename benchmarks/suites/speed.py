"""Speed under load, in the training loop, and from a cold start."""

import gzip
import subprocess
import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, WORKERS, Bench, Table


def run(bench: Bench) -> Iterator[Table]:
    model, small = bench.scratch / "speed.sensilla", bench.scratch / "small.csv"
    fit = [SENSILLA, "fit", *FIT["watch_exercises"], "--json", "-o", model]
    quiet = median(bench.time(*fit).seconds for _ in range(bench.seeds))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            busy = median(bench.time(*fit).seconds for _ in range(bench.seeds))
        finally:
            rival.kill()

    ours, plain = (
        median(
            bench.time(sys.executable, WORKERS / "training.py", loop, "inception").result["rate"]
            for _ in range(bench.seeds)
        )
        for loop in ("sensilla", "plain")
    )

    with gzip.open(bench.data / FIT["watch_exercises"][0], "rt") as lines:
        small.write_text("".join(next(lines) for _ in range(1001)))
    commands = [SENSILLA, "predict", model, small], [sys.executable, "-c", "import polars, onnxruntime"]
    pairs = [[bench.time(*command).seconds for command in commands] for _ in range(15)]
    cold, imports = map(median, zip(*pairs, strict=True))

    rows = [
        ("`fit` with one core kept busy, seconds", busy, quiet, "on a quiet machine"),
        ("Training InceptionTime, windows a second", ours, plain, "in a plain float32 `Conv1d` loop"),
        ("Cold `predict` on 1,000 rows, seconds", cold, imports, "to import polars and ONNX Runtime"),
    ]
    cells = [[what, _short(own), f"{_short(other)} {how}", f"{own / other:.2f}"] for what, own, other, how in rows]
    yield Table("speed", ["What", "Sensilla", "Beside", "Ratio"], cells)


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
