"""The UCR and UEA problems, beside published accuracies on the same splits."""

import csv
from collections.abc import Iterator
from statistics import mean

from benchmarks.harness import SENSILLA, WORKERS, Bench, Table

PUBLISHED = ("HC2", "InceptionTime")


def run(bench: Bench) -> Iterator[Table]:
    folder = bench.data / "ucr_uea"
    with (folder / "published_accuracy.csv").open() as lines:
        published = {
            (row["dataset"], row["classifier"]): float(row["accuracy_official_split"]) for row in csv.DictReader(lines)
        }
    figures: dict[str, list[float]] = {}
    for name in sorted({name for name, _ in published}):
        (train,), (test,) = (folder.glob(f"{name}/*_{side}.*") for side in ("TRAIN", "TEST"))
        command = [SENSILLA, "fit", train, "--test-data", test, "--json", "-o", bench.scratch / "archive.sensilla"]
        runs = [bench.time(*command, "--seed", seed) for seed in range(bench.seeds)]
        accuracy = mean(run.result["test"]["accuracy"] for run in runs)
        script = [bench.peers, WORKERS / "aeon_archive.py", train, test]
        if not figures:
            bench.time(*script)  # fills its compiler's cache
        peer = bench.time(*script)
        scores = [accuracy, peer.result["accuracy"], *(published[name, own] for own in PUBLISHED)]
        figures[name] = [*scores, mean(run.seconds for run in runs), peer.seconds]
    figures["Mean"] = [mean(column) for column in zip(*figures.values(), strict=True)]
    rows = [
        [name, *(f"{value:.3f}" for value in row[:-2]), *(f"{value:.1f} s" for value in row[-2:])]
        for name, row in figures.items()
    ]
    header = ["Problem", "Sensilla", "MultiRocket-Hydra", "HIVE-COTE 2", "InceptionTime", "Time", "MultiRocket-Hydra's"]
    yield Table("archive", header, rows)
