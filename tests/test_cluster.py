"""Several processes on this machine, and a Ray cluster of two nodes in a network of its own."""

import sys
from pathlib import Path

import numpy as np
import pytest
from makers import activities
from servers import free_port, isolated

import sensilla
from sensilla import SensillaError
from sensilla.data.windows import Windows

PLAIN = {"target": "activity", "group": "subject", "rate": 100, "window": 32, "hop": 16}


def test_two_devices_share_the_batches_of_one_network():
    model = sensilla.fit(activities(), network="conv_autoencoder:width=8", device="cpu,cpu", logs="logs", **PLAIN)
    assert model.report["test"]["accuracy"] > 0.95 and len(list(Path("logs").glob("*/events*"))) == 1


def test_a_cluster_that_is_not_there_is_refused_quickly():
    with pytest.raises(SensillaError, match="does not answer"):
        sensilla.fit(activities(), cluster=f"127.0.0.1:{free_port()}", **PLAIN)


@pytest.mark.parametrize("pads", [False, True])
def test_detached_windows_gather_the_same(pads):
    rng = np.random.default_rng(0)
    values, edges = rng.normal(size=(400, 2)).astype("f"), np.array([0, 5, 150, 163, 400])
    for _ in range(200):
        stretch = np.sort(rng.integers(4, size=rng.integers(1, 4)))
        low, high = edges[stretch], edges[stretch + 1]
        cut = Windows(values, 16, rng.integers(low - 15, high), low, high, pads, values > 1, 8)
        for whole in (False, True):
            assert np.array_equal(cut.detached(whole).gather(slice(None)), cut.gather(slice(None)), equal_nan=True)


def test_a_ray_cluster_trains_searches_and_predicts_and_survives_a_lost_node():
    isolated(sys.executable, Path(__file__).with_name("two_nodes.py"), timeout=400)
