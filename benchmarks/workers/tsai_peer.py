"""Windows a second in training tsai's networks with its own learner. Runs in tsai's environment."""

import json
import sys
import time

import numpy as np
from tsai.data.core import TSClassification, get_ts_dls
from tsai.learner import ts_learner

STEPS, BATCH = 40, 64


def main(windows: str, architecture: str, settings: str) -> None:
    """The steady rate, after a first epoch, with no augmentation and no validation to pay for."""
    arrays = np.load(windows)
    index = np.resize(np.arange(len(arrays["y"])), STEPS * BATCH)
    loaders = get_ts_dls(arrays["X"][index], arrays["y"][index], tfms=[None, TSClassification()], bs=BATCH)
    learner = ts_learner(loaders, architecture, arch_config=json.loads(settings))
    with learner.no_bar(), learner.no_logging():
        learner.fit_one_cycle(1)
        start = time.perf_counter()
        learner.fit_one_cycle(1)
    weights = sum(own.numel() for own in learner.model.parameters())
    print(json.dumps({"rate": STEPS * BATCH / (time.perf_counter() - start), "weights": weights}))


main(*sys.argv[1:])
