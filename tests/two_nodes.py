"""Run by `test_cluster.py`, where only loopback exists."""

import os
import secrets
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from makers import activities, scalars
from polars.testing import assert_frame_equal
from servers import RAY_HEAD, ray_node, until

import sensilla

PLAIN = {"target": "activity", "group": "subject", "rate": 100, "window": 32, "hop": 16}
data = activities().with_columns(pl.col("x", "y") + pl.Series(np.random.default_rng(0).normal(0, 0.8, 10800)))
# Ray would take over a minute to give a node up.
os.environ |= {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20", "RAY_health_check_period_ms": "1000"}
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


def dealt_members_and_predictions_are_those_of_one_machine():
    here, there = (
        sensilla.fit(data, network="cnn:width=4", epochs=5, cluster=own, **PLAIN) for own in (None, RAY_HEAD)
    )
    assert here.predictor.graph.content == there.predictor.graph.content
    assert_frame_equal(here.predict(data, hop=3), there.predict(data, hop=3, cluster=RAY_HEAD))


def a_search_runs_its_trials_there():
    model = sensilla.fit(
        data, network="linear,spectral,gru", search=True, trials=3, epochs=3, cluster=RAY_HEAD, **PLAIN
    )
    rows = model.report["leaderboard"]["rows"]
    assert [row["status"] for row in rows[:2]] == ["done"] * 2 and len(rows) == 3, rows
    assert model.report["test"]["accuracy"] > 0.6


def training_survives_the_loss_of(node):
    options = PLAIN | {"network": "mobilenet:width=8", "epochs": 60, "checkpoints": "kept", "checkpoint_every": "50ms"}
    alone = sensilla.fit(data, **options).report["test"]["accuracy"]

    def kill():
        until(lambda: list(Path().glob("kept/*.checkpoint")), 120)
        was_working = any("RayTrainWorker" in " ".join(own.cmdline()) for own in node.processes())
        node.kill()
        return was_working

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        shared = sensilla.fit(data, cluster=RAY_HEAD, logs="logs", **options).report["test"]["accuracy"]
    assert killing.result() and alone > 0.8 and abs(shared - alone) < 0.06, (alone, shared)
    rates = scalars("logs/mobilenet-1")["learning_rate"]
    assert rates.count(rates[0]) == 1, "it started again from nothing"


with tempfile.TemporaryDirectory() as folder, ray_node(folder, is_head=True), ray_node(folder) as second:
    os.environ["RAY_TMPDIR"] = folder
    dealt_members_and_predictions_are_those_of_one_machine()
    a_search_runs_its_trials_there()
    training_survives_the_loss_of(second)
