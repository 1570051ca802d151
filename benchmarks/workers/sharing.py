"""Shared work beside the window graph, on one core. Arguments: `predict` or `streams`, a model, a CSV file."""

import json
import os
import sys
import time

import numpy as np
import polars as pl

import sensilla

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
kind, model, data = sys.argv[1], sensilla.load(sys.argv[2]), pl.read_csv(sys.argv[3])
values = data.select(model.channels).to_numpy(order="c").astype(np.float32)
window, graph, STREAMS, HOP = model.predictor.spec.window, model.predictor.graph, 64, 8


def microseconds(work, windows):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) / windows * 1e6


def through_the_graph(size):
    """Cutting the windows, and nothing else, is the caller's work."""
    windows = np.lib.stride_tricks.sliding_window_view(values, window, axis=0)[: 64 * 64 * HOP : HOP]
    return microseconds(lambda: [graph({"signal": own}) for own in np.split(windows, 64 * 64 // size)], 64 * 64)


result = {"singly": through_the_graph(1), "batched": min(through_the_graph(size) for size in (4, 16, 64))}
if kind == "predict":
    frame, hop = data.select(model.channels), window // 16
    result["frame"] = microseconds(lambda: model.predict(frame, hop=hop), (len(values) - window) // hop + 1)
else:
    live = values[: len(values) // STREAMS * STREAMS].reshape(STREAMS, -1, values.shape[1])
    pushes = [live[:, low : low + HOP].copy() for low in range(0, live.shape[1] - HOP, HOP)]
    stream = model.stream(hop=HOP)
    stream.run(live[:, :window])
    for name, push in [("arrays", stream.run), ("frame", stream.push)]:
        result[name] = microseconds(lambda push=push: [push(own) for own in pushes], STREAMS * len(pushes))
print(json.dumps(result))
