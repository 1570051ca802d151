"""The median time of `model.predict` on one window."""

import json
import sys
import timeit

import numpy as np

import sensilla

model = sensilla.load(sys.argv[1])
window = np.random.default_rng(0).normal(size=(1, len(model.channels), model.report["window"]))
print(json.dumps({"seconds": np.median(timeit.repeat(lambda: model.predict(window), number=1, repeat=2000))}))
