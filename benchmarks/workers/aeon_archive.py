"""MultiRocket-Hydra on one pre-cut problem: read, fit and score. Runs in the peers' environment."""

import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from aeon.classification.convolution_based import MultiRocketHydraClassifier
from aeon.datasets import load_from_ts_file, load_from_tsv_file


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.name.removesuffix(".gz"))
        plain.write_bytes(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        return (load_from_ts_file if plain.suffix == ".ts" else load_from_tsv_file)(str(plain))


(X, y), (test_X, test_y) = (read(Path(own)) for own in sys.argv[1:])
model = MultiRocketHydraClassifier(n_jobs=len(os.sched_getaffinity(0)), random_state=0).fit(X, y)
answers = np.concatenate([model.predict(batch) for batch in np.array_split(test_X, 1 + len(test_X) // 256)])
print(json.dumps({"accuracy": np.mean(answers == test_y)}))
