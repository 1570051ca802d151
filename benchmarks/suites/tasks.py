"""Maintenance and monitoring: each task's default on public data, beside a baseline or a peer."""

import sys
from collections.abc import Iterator
from statistics import mean
from typing import Any

from benchmarks.commands import FIT
from benchmarks.harness import SENSILLA, WORKERS, Bench, Table


def run(bench: Bench) -> Iterator[Table]:
    model, seeds = bench.scratch / "task.sensilla", range(bench.seeds)

    def fit(name: str, seed: int, *more: str) -> dict[str, Any]:
        return bench.time(SENSILLA, "fit", *FIT[name], *more, "--seed", seed, "--json", "-o", model).result

    def lives(seed: int) -> dict[str, Any]:
        fit("cmapss_fd001", seed)
        test = ["cmapss_fd001/test_FD001.txt.gz", "--remaining", "cmapss_fd001/RUL_FD001.txt"]
        return bench.time(SENSILLA, "evaluate", model, *test, "--json").result

    def row(name: str, measure: str, reports: list[dict[str, Any]], key: str) -> list[str]:
        baseline = reports[0]["baseline"]
        beside = f"{baseline[key]:.3f}, {baseline['name']}" if key in baseline else ""
        return [f"`{name}`", measure, _spread([own["test"][key] for own in reports]), beside]

    rul, forecasts = [lives(seed) for seed in seeds], [fit("etth1", seed) for seed in seeds]
    detector = ["--task", "anomaly", "--train", "not attack", "--false-alarms", "5%"]
    rows = [
        row("cmapss_fd001", "RMSE at the last cycle", rul, "rmse_last"),
        row("cmapss_fd001", "Coverage of 90% intervals", rul, "coverage"),
        row("etth1", "Forecast MSE", forecasts, "mse"),
        row("etth1", "Coverage of 90% intervals", forecasts, "coverage"),
        row("etth1", "MSE in 24-step gaps", [fit("etth1 gaps", seed) for seed in seeds], "mse"),
        row("nsl_kdd", "Accuracy of `classify`", [fit("nsl_kdd", seed) for seed in seeds], "accuracy"),
        row("nsl_kdd", "Accuracy of `anomaly` at 5%", [fit("nsl_kdd", seed, *detector) for seed in seeds], "accuracy"),
    ]
    beats = [fit("mitbih", seed)["details"]["classes"][1]["f1"] for seed in seeds]
    peer = bench.time(bench.peers, "-Wignore", WORKERS / "aeon_peer.py", "mitbih", "MiniRocket", 0).result
    rows.append(["`mitbih`", "F1 of ventricular beats", _spread(beats), f"{peer['f1']:.3f}, MiniRocket"])
    found = [bench.time(sys.executable, WORKERS / "anomalies.py", seed).result for seed in seeds]
    detectors = bench.time(bench.peers, "-Wignore", WORKERS / "pyod_peer.py", 0).result
    best = max(detectors, key=detectors.get)
    rows += [
        ["`skab`", "Pooled F1", _spread([own["f1"] for own in found]), ""],
        ["`skab`", "False-alarm rate", _spread([own["false_alarm_rate"] for own in found]), ""],
        [
            "`nab`",
            "Area under precision-recall",
            _spread([own["auc_pr"] for own in found]),
            f"{detectors[best]:.3f}, PyOD's {best}",
        ],
    ]
    yield Table("tasks", ["Data", "Measure", "Sensilla", "Beside"], rows)


def _spread(values: list[float]) -> str:
    return f"{mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
