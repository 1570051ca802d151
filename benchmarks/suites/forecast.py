"""The time to a forecaster for ETTh1, beside NeuralForecast's PatchTST."""

from collections.abc import Iterator

from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, WORKERS, Bench, Table

WANTED_MSE, STEPS = 0.370, (250, 500, 1000, 2000)


def run(bench: Bench) -> Iterator[Table]:
    ours = bench.time(SENSILLA, "fit", *FIT["etth1"], "--json", "-o", bench.scratch / "ett.sensilla")
    rows = [["Sensilla", f"{ours.result['test']['mse']:.3f}", f"{ours.seconds:.1f} s", ""]]
    for steps in STEPS:
        peer = bench.time(bench.peers, "-Wignore", WORKERS / "patchtst_peer.py", steps)
        cells = [f"{peer.result['mse']:.3f}", f"{peer.seconds:.1f} s", f"{ours.seconds / peer.seconds:.2f}"]
        rows.append([f"PatchTST, {steps:,} steps", *cells])
        if peer.result["mse"] <= WANTED_MSE or peer.seconds > 8 * ours.seconds:
            break
    yield Table("forecast", ["Forecaster", "MSE", "Time", "Sensilla's share of that time"], rows)
