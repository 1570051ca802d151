"""Area under precision-recall of PyOD's detectors on NAB, each on windows of the past, at several lengths."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.hbos import HBOS
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from pyod.models.ocsvm import OCSVM
from pyod.models.pca import PCA
from sklearn.metrics import average_precision_score

areas = defaultdict(list)
for name, spans in json.loads(Path("nab/labels/combined_windows.json").read_text()).items():
    table = pd.read_csv(f"nab/{name}", parse_dates=["timestamp"])
    faults = np.any([table["timestamp"].between(start, end) for start, end in spans], axis=0)
    learned = min(750, int(0.15 * len(table)))
    values = ((table["value"] - table["value"][:learned].mean()) / table["value"][:learned].std()).to_numpy()
    for length in (1, 16, 64):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, (length - 1, 0), "edge"), length)
        for detector in (IForest(random_state=int(sys.argv[1])), KNN(), LOF(), OCSVM(), PCA(), HBOS(), ECOD(), COPOD()):
            scores = detector.fit(windows[length - 1 : learned]).decision_function(windows[learned:])
            area = average_precision_score(faults[learned:], np.nan_to_num(scores, posinf=1e30))
            areas[f"{type(detector).__name__}, {length} samples"].append(area)
print(json.dumps({name: float(np.mean(own)) for name, own in areas.items()}))
