"""What training against faults and perturbations saves under `evaluate --stress`, on `watch_exercises`."""

from collections.abc import Iterator
from pathlib import Path

import sensilla
from benchmarks.harness import Bench, Table
from benchmarks.studies import WATCH, Rows, tables, watch


def robust(data: Path, seed: int) -> Rows:
    table = watch(data).drop("side")
    for network, strategy in [("auto", None), ("auto", "faults"), ("cnn", None), ("cnn", "adversarial")]:
        model = sensilla.fit(table, test="subject >= 8", network=network, strategy=strategy, seed=seed, **WATCH)
        curves = {own["fault"]: own for own in model.evaluate(table, stress=True)["stress"]["curves"]}
        losses = [
            curves[fault]["scores"][0] - curves[fault]["scores"][curves[fault]["severities"].index(severity)]
            for fault, severity in [("dead", 1), ("pgd", 0.05), ("pgd", 0.1)]
        ]
        yield f"`{network}`" + f", `{strategy}`" * bool(strategy), [model.report["test"]["accuracy"], *losses]


def run(bench: Bench) -> Iterator[Table]:
    header = ["Way", "Accuracy", "Lost to a dead channel", "To PGD of 0.05 deviations", "Of 0.1"]
    return tables(bench, {"stress": (robust, header)})
