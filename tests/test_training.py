import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from makers import activities, probabilities, quick_fit, recording, wave
from torch import nn

import sensilla
from sensilla import SensillaError
from sensilla.data.faults import find_triads
from sensilla.data.windows import Windows
from sensilla.networks import Shape
from sensilla.networks.blocks import MaxOfThree
from sensilla.networks.blueprints import blueprints
from sensilla.objectives.model import Member
from sensilla.training import gradient, hardware
from sensilla.training.augment import Augmentation


def test_a_stuck_or_flat_channel_is_named_and_harmless():
    data = activities().with_columns(dead=0.0, flat=5 + pl.col("y") * 1e-5)
    model = sensilla.fit(data, target="activity", window=64, epochs=10)
    notes = " ".join(model.report["notes"])
    assert "dead never changes" in notes and "flat is nearly flat" in notes
    new = recording("run").with_columns(dead=1e6, flat=5.0)
    assert set(model.predict(new)["prediction"]) == {"run"}
    assert np.isfinite(probabilities(model.predict(new.with_columns(flat=3e38, x=-1e20)))).all()


def test_cases_of_unequal_length_follow_one_saved_rule():
    rng = np.random.default_rng(0)
    cases = [
        pl.DataFrame({"v": wave(hertz, rows, rng), "hertz": hertz}) for hertz in (5, 10) for rows in (50, 80, 120) * 5
    ]
    sensilla.fit(cases, target="hertz").save("m.sensilla")
    model = sensilla.load("m.sensilla")
    assert (model.report["window"], model.report["hop"], model.report["test"]["accuracy"]) == (120, None, 1)
    for rows in (60, 500):
        answers = model.predict([pl.DataFrame({"v": wave(hertz, rows, rng)}) for hertz in (5, 10)])
        assert answers.select("start", "end", "prediction").rows() == [(1, rows, 5), (1, rows, 10)]


def test_missing_readings_are_held_and_long_silences_give_no_window(caplog):
    holes = np.random.default_rng(0).random(10800) < 0.1
    data = activities().with_columns(x=pl.when(~holes).then("x"), y=pl.when(pl.col("subject") != 2).then("y"))
    model = sensilla.fit(data, target="activity", window=64, hop=64, epochs=20)
    assert model.report["test"]["accuracy"] > 0.95
    new = recording("run", 640).select(pl.when(~pl.int_range(640).is_between(128, 319)).then(pl.all()).name.keep())
    assert model.predict(new)["start"].to_list() == [1, 65, 321, 385, 449, 513, 577]
    assert "Left out 3 windows with no readings" in caplog.text


def test_a_rare_class_is_learned():
    rng = np.random.default_rng(0)

    def cases(labels):
        return np.array([[wave(hertz, 64, rng) + rng.normal(0, 0.5, 64)] for hertz in labels])

    labels = np.array([5] * 400 + [10] * 400 + [20] * 6)
    model = sensilla.fit({"x": cases(labels), "label": labels})
    assert (model.predict(cases([20] * 50))["prediction"] == 20).mean() > 0.9
    assert any(note.startswith("Few training examples of 20") for note in model.report["notes"])


def test_rows_of_a_table_are_examples():
    values = np.random.default_rng(0).normal(size=(1500, 3))
    frame = pl.DataFrame(values, ["a", "b", "c"]).with_columns(inside=pl.col("a") ** 2 + pl.col("b") ** 2 < 1.4)
    with pytest.raises(SensillaError, match="--layout table"):
        sensilla.fit(frame, target="inside", rate=10)
    model = sensilla.fit(frame, target="inside")
    assert model.report["test"]["accuracy"] > 0.93
    assert model.predict(pl.DataFrame({"a": [0.0, 2.0], "b": 0.0, "c": 0.0}))["prediction"].to_list() == [True, False]


def test_validation_drops_an_augmentation_that_hides_the_class():
    rng = np.random.default_rng(0)
    tilt = np.repeat([0, 0.1], 150)
    gravity = np.stack([np.sin(tilt), 0 * tilt, np.cos(tilt)], axis=1)[:, :, None]
    data = {"x": gravity + rng.normal(0, 0.05, (300, 3, 32)), "label": tilt > 0}
    report = quick_fit(data, columns="ax,ay,az").report
    assert report["augmentations"].get("rotation", 0) < 0.1 and report["augmentations"]["speed"] == 0.1


def test_a_seed_gives_one_model_on_any_number_of_cores(monkeypatch):
    def fitted(seed):
        sensilla.fit(activities(), target="activity", window=64, epochs=3, seed=seed).save("m.sensilla")
        return Path("m.sensilla").read_bytes()

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first = fitted(1)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    monkeypatch.setattr(hardware, "cores", lambda: 1)
    assert fitted(1) == first != fitted(2)


def test_a_users_module_is_trained_as_a_copy():
    module = nn.Sequential(nn.Conv1d(3, 16, 9), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    before = module[0].weight.clone()
    assert sensilla.fit(activities(), target="activity", window=64, network=module).report["test"]["accuracy"] > 0.9
    assert torch.equal(before, module[0].weight)
    with pytest.raises(SensillaError, match=r"must take a tensor \[batch, 3, 64\]"):
        sensilla.fit(activities(), target="activity", window=64, network=nn.Linear(5, 5))


def test_a_budget_ends_an_epoch_that_would_take_minutes(run):
    activities(rows=12_000).write_parquet("long.parquet")
    start = time.monotonic()
    options = ["--network", "inception", "--window", 256, "--hop", 1, "--budget", "10s", "--json"]
    report = run("fit", "long.parquet", "--target", "activity", *options, "-o", "m.sensilla").json
    assert time.monotonic() - start < 20  # the stated margin, with room for a slow machine
    assert report["examples"] > 100_000 and report["test"]["n"] >= 32
    assert any("budget cut training short" in note for note in report["notes"])
    assert sensilla.load("m.sensilla").predict(recording("run")).height == 345


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_follows_the_data_not_the_windows():
    values = np.random.default_rng(0).normal(size=(1_000_000, 14)).astype(np.float32)
    pl.DataFrame(values).with_columns(label=np.arange(1_000_000) // 25_000 % 2).write_parquet("big.parquet")
    script = """
import re, sensilla
report = sensilla.fit("big.parquet", window=512, hop=1, budget="20s").report
print(report["examples"], re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    examples, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert examples > 700_000 and kilobytes < 1_400_000  # the windows would take 20 GB, and torch alone 0.5


def test_threads_are_given_up_while_they_wait_and_taken_again(monkeypatch):
    now = {"clock": 0.0, "waited": 0.0}
    monkeypatch.setattr(hardware, "time", SimpleNamespace(monotonic=lambda: now["clock"]))
    monkeypatch.setattr(hardware, "seconds_waited", lambda: now["waited"])
    torch.set_num_threads(4)
    courtesy, counts = hardware.Courtesy(), []
    for now["clock"], now["waited"] in [(1, 0.9), (2, 0.9), (3, 2), (4, 3), (5, 4), (6, 5), (7, 6), (8, 6), (30, 6)]:
        courtesy.look()
        counts.append(torch.get_num_threads())
    assert counts == [4, 4, 4, 4, 4, 2, 1, 1, 4]


def test_early_stopping_goes_back_to_the_last_good_weights():
    layer, stopping, stops = nn.Linear(1, 1), gradient.Progress(), []
    for step, loss in enumerate([1.0, 0.5, 0.52, 0.9, 1.0, float("nan"), 1.2]):
        nn.init.constant_(layer.bias, step)
        stops.append(stopping.should_stop(layer, loss, 1.2, 0.02))
    assert stops == [False] * 6 + [True] and stopping.kept["bias"].item() == 2


@given(channels=st.integers(1, 9), window=st.integers(1, 40) | st.integers(41, 3000))
def test_default_networks_take_any_shape(channels, window):
    for network in blueprints("auto"):
        member = Member(network.build(Shape(channels, window)), 3).eval()
        assert member(torch.randn(2, channels, window)).isfinite().all()


def test_the_quick_max_pool_is_torchs():
    image = torch.randn(3, 5, 1, 17).contiguous(memory_format=torch.channels_last).requires_grad_()
    weights = torch.randn_like(image)
    quick, plain = MaxOfThree().train()(image), MaxOfThree().eval()(image)
    assert torch.equal(quick, plain)
    torch.testing.assert_close(*(torch.autograd.grad(pooled, image, weights)[0] for pooled in (quick, plain)))


@pytest.mark.parametrize(
    ("names", "triads"),
    [
        ("ax ay az wx wy wz", ((0, 1, 2), (3, 4, 5))),
        ("acc_z temp acc_x acc_y", ((2, 3, 0),)),
        ("GyroX GyroY GyroZ", ((0, 1, 2),)),
        ("x_axis y_axis z_axis", ((0, 1, 2),)),
        ("flux humidity hz", ()),
    ],
)
def test_triads_are_found_by_name(names, triads):
    assert find_triads(names.split(), np.ones(len(names.split()))) == triads


def test_augmentations_keep_what_they_should():
    rng, cpu = np.random.default_rng(0), torch.device("cpu")
    angle = np.arange(4000) * 2.0  # near the highest frequency, where interpolation would lose the most
    values = np.stack([np.sin(angle), np.cos(angle), np.ones(4000)], axis=1).astype(np.float32)
    windows = Windows(values, 256, np.arange(50) * 64, np.full(50, 0), np.full(50, 4000))
    index = np.arange(5, 50)
    turned = Augmentation(rotation=0.3, triads=((0, 1, 2),)).draw(windows, index, rng, cpu)
    assert turned[:, 2].std() > 0.1 and torch.allclose(turned.norm(dim=1), torch.tensor(2**0.5), atol=1e-4)
    sped = Augmentation(speed=0.1).draw(windows, index, rng, cpu)[:, 0]
    assert len(torch.fft.rfft(sped).abs().argmax(dim=1).unique()) > 5
    assert torch.allclose(sped.std(dim=1), torch.tensor(0.5**0.5), atol=0.03)
