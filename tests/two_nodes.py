"""Run by `test_cluster.py`, where only loopback exists."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from makers import activities
from polars.testing import assert_frame_equal
from servers import ray_node, until

import sensilla

ADDRESS, PLAIN = "127.0.0.1:6379", {"target": "activity", "group": "subject", "rate": 100, "window": 32, "hop": 16}
data = activities().with_columns(pl.col("x", "y") + pl.Series(np.random.default_rng(0).normal(0, 0.8, 10800)))
start = time.time()


def dealt_members_and_predictions_are_those_of_one_machine():
    here, there = (sensilla.fit(data, network="cnn:width=4", epochs=5, cluster=own, **PLAIN) for own in (None, ADDRESS))
    assert here.predictor.graph.content == there.predictor.graph.content
    assert_frame_equal(here.predict(data, hop=3), there.predict(data, hop=3, cluster=ADDRESS))


def a_search_runs_its_trials_there():
    model = sensilla.fit(data, network="linear,spectral,gru", search=True, trials=3, epochs=3, cluster=ADDRESS, **PLAIN)
    rows = model.report["leaderboard"]["rows"]
    assert [row["status"] for row in rows[:2]] == ["done"] * 2 and len(rows) == 3, rows
    assert model.report["test"]["accuracy"] > 0.6


def training_survives_the_loss_of(node):
    options = PLAIN | {"network": "mobilenet:width=8", "epochs": 60, "checkpoints": "kept", "checkpoint_every": "50ms"}
    alone = sensilla.fit(data, **options).report["test"]["accuracy"]

    def kill():
        until(lambda: list(Path().glob("kept/*.checkpoint")), 120)
        node.kill()
        return len(list(Path().glob("logs/*/events*")))

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        shared = sensilla.fit(data, cluster=ADDRESS, logs="logs", **options).report["test"]["accuracy"]
    assert killing.result() == 1 and alone > 0.8 and abs(shared - alone) < 0.06, (alone, shared)


with tempfile.TemporaryDirectory() as folder, ray_node(folder, is_head=True), ray_node(folder) as second:
    os.environ["RAY_TMPDIR"] = folder
    print("up", time.time() - start, flush=True)
    dealt_members_and_predictions_are_those_of_one_machine()
    print("dealt", time.time() - start, flush=True)
    a_search_runs_its_trials_there()
    print("search", time.time() - start, flush=True)
    training_survives_the_loss_of(second)
    print("loss", time.time() - start, flush=True)
