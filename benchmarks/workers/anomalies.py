"""Sensilla on SKAB and NAB: a model for each run, from its first rows."""

import json
import sys
from pathlib import Path

import numpy as np

import sensilla

seed, counts, areas = int(sys.argv[1]), np.zeros((2, 2)), []
for path in sorted(Path("skab").glob("*/[0-9]*.csv")):
    model = sensilla.fit(path, task="anomaly", target="anomaly", ignore="changepoint", test="row > 400", seed=seed)
    counts += model.report["details"]["counts"]
for path in sorted(Path("nab").glob("real*/*.csv")):
    learned = min(750, int(0.15 * sensilla.read(path).table.height))
    options = {"labels": "nab/labels/combined_windows.json", "test": f"row > {learned}", "seed": seed}
    areas.append(sensilla.fit(path, task="anomaly", **options).report["test"]["auc_pr"])
(quiet, false), (missed, caught) = counts
figures = {"f1": 2 * caught / (2 * caught + false + missed), "false_alarm_rate": false / (false + quiet)}
print(json.dumps(figures | {"auc_pr": np.mean(areas)}))
