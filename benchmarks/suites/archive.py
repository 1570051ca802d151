"""The UCR and UEA problems, beside published accuracies on the same splits."""

import csv
from collections.abc import Iterator
from statistics import mean

from benchmarks.harness import SENSILLA, Bench, Table

PUBLISHED = ("HC2", "InceptionTime")


def run(bench: Bench) -> Iterator[Table]:
    folder = bench.data / "ucr_uea"
    with (folder / "published_accuracy.csv").open() as lines:
        published = {
            (row["dataset"], row["classifier"]): float(row["accuracy_official_split"]) for row in csv.DictReader(lines)
        }
    figures = {}
    for name in sorted({name for name, _ in published}):
        (train,), (test,) = (folder.glob(f"{name}/*_{side}.*") for side in ("TRAIN", "TEST"))
        command = [SENSILLA, "fit", train, "--test-data", test, "--json", "-o", bench.scratch / "archive.sensilla"]
        runs = [bench.time(*command, "--seed", seed) for seed in range(bench.seeds)]
        accuracy = mean(run.result["test"]["accuracy"] for run in runs)
        figures[name] = [accuracy, *(published[name, peer] for peer in PUBLISHED), mean(run.seconds for run in runs)]
    figures["Mean"] = [mean(column) for column in zip(*figures.values(), strict=True)]
    rows = [[name, *(f"{value:.3f}" for value in row[:-1]), f"{row[-1]:.0f} s"] for name, row in figures.items()]
    yield Table("archive", ["Problem", "Sensilla", "HIVE-COTE 2", "InceptionTime", "Sensilla's time"], rows)
