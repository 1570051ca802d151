"""The median time of `model.run` and `model.predict` on one window."""

import json
import sys
import timeit

import numpy as np

import sensilla

model = sensilla.load(sys.argv[1])
window = np.random.default_rng(0).normal(size=(1, len(model.channels), model.report["window"]))
calls = {"run": lambda: model.run(window), "predict": lambda: model.predict(window)}
print(json.dumps({name: np.median(timeit.repeat(call, number=1, repeat=2000)) for name, call in calls.items()}))
