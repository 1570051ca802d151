"""Shared work and live streams give the answers of whole windows."""

import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from makers import (
    STORED,
    activities,
    assert_streams_as_it_predicts,
    mixed,
    pieces,
    probabilities,
    quick_fit,
    stored,
    troubled,
)
from polars.testing import assert_frame_equal

import sensilla
from sensilla import SensillaError
from sensilla.data.windows import Windows
from sensilla.demo import plant


@settings(max_examples=16)
@given(hop=st.integers(1, 16), seed=st.integers(0, 99))
def test_shared_work_agrees_with_whole_windows_at_any_hop(model, hop, seed):
    rng, predictor = np.random.default_rng(seed), model.predictor
    values = mixed(seed=seed).to_numpy().astype(np.float32)
    values[:20, 0] = np.nan
    start = np.arange(0, len(values) - 64, hop)
    start = np.delete(start, rng.integers(len(start), size=3))
    windows = Windows(values, 64, start, 0 * start, 0 * start + len(values))
    shared, whole = predictor.shared(hop).run(windows, predictor.graph), predictor.graph.run({"signal": windows})
    np.testing.assert_allclose(shared["probabilities"], whole["probabilities"], atol=1e-4)


def test_predict_shares_work_on_a_long_recording(model, monkeypatch):
    data, sizes = mixed(3000), []
    monkeypatch.setattr(model.predictor.graph, "run", lambda inputs: sizes.append(inputs))
    answers = model.predict(data, hop=4)
    assert not sizes
    monkeypatch.undo()
    np.testing.assert_allclose(probabilities(answers)[::8], probabilities(model.predict(data)), atol=1e-4)


def test_a_soft_sensor_shares_its_convolutions_though_it_pads():
    data = activities().with_columns(level=pl.col("x").abs().rolling_mean(20, min_samples=1)).drop("activity")
    model = sensilla.fit(data, target="level", window=32, rate=100, epochs=1, network="cnn")
    assert model.predictor.shared(1)
    assert_streams_as_it_predicts(model, troubled(rng := np.random.default_rng(0)), rng)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.sensilla")), ids=lambda path: path.stem)
@pytest.mark.parametrize(("longest", "rate"), [(4, 100), (90, None), (2000, 100)])
def test_every_task_streams_across_gaps_and_missing_readings(path, longest, rate):
    model, rng = stored(path.stem, rate), np.random.default_rng(longest)
    data = troubled(rng)
    if path.stem != "forecast":
        assert_streams_as_it_predicts(model, data, rng, longest)
        return
    stream = model.stream()
    live = pl.concat(filter(len, (stream.push(data[part]) for part in pieces(len(data), rng, longest))))
    rolled = model.predict(data, hop=1).drop("file")
    assert rolled.height > 0.8 * live.height
    assert_frame_equal(live.join(rolled.select("end").unique(), "end", "semi"), rolled, abs_tol=1e-4)


@pytest.mark.parametrize("options", [{}, {"hop": 8}, {"hop": 5}, {"hop": 100}])
def test_a_classifier_streams_at_any_hop(model, options):
    rng = np.random.default_rng(1)
    assert_streams_as_it_predicts(model, troubled(rng), rng, **options)
    assert_streams_as_it_predicts(model, mixed().to_numpy(), rng, 700, **options)


@pytest.mark.parametrize("task", ["classify", "anomaly", "regress"])
@pytest.mark.parametrize("factor", [0.5, 2.5])
def test_another_rate_is_refused_until_it_is_given(model, task, factor):
    model, rng = model if task == "classify" else stored(task), np.random.default_rng(2)
    rate = factor * model.predictor.spec.rate
    data = mixed().with_columns(time=np.arange(1200) / rate + (np.arange(1200) > 700) * 600)
    with pytest.raises(SensillaError, match=rf"stream\(rate={rate:g}\)"):
        model.stream().push(data)
    assert_streams_as_it_predicts(model, data, rng, rate=rate)


def test_bursts_disorder_and_restarts_follow_the_rules_of_files(model):
    rng, rows = np.random.default_rng(3), np.arange(1200)
    assert_streams_as_it_predicts(model, mixed().with_columns(time=rows // 10 / 10), rng)
    assert_streams_as_it_predicts(model, mixed().with_columns(time=rows % 500 / 100), rng)
    swapped = mixed().with_columns(time=rows / 100)[np.argsort(rows + 5 * (rng.random(1200) < 0.03), kind="stable")]
    assert_streams_as_it_predicts(model, swapped, rng, patience=8)


def test_many_streams_of_unlike_pace_keep_apart(model):
    rng, stream = np.random.default_rng(4), model.stream(hop=8)
    data = {f"pump {number}": mixed(100 + 20 * number, number).to_numpy() for number in range(7)}
    waiting, live = {name: pieces(len(own), rng, 30) for name, own in data.items()}, []
    while any(waiting.values()):
        chosen = [name for name in rng.permutation(list(data)) if waiting[name] and rng.random() < 0.8]
        live.append(stream.push({str(name): data[name][waiting[name].pop(0)] for name in chosen}))
    live = pl.concat(filter(len, live))
    for name, own in data.items():
        expected = model.predict(own, hop=8).drop("file")
        assert_frame_equal(live.filter(stream=name).drop("stream"), expected, abs_tol=1e-4)

    stream.close("pump 2")
    assert_frame_equal(stream.push({"new": own}).drop("stream"), expected, abs_tol=1e-4)
    assert len(stream.names) == 7


def test_streams_in_step_and_a_gap_in_one(model):
    stream, data = model.stream(hop=8), np.stack([mixed(80, seed).to_numpy() for seed in range(5)])
    live = [stream.push(data[:, low : low + 8]) for low in range(0, 120, 8)] + [stream.gap(3)]
    live = pl.concat(filter(len, live + [stream.push(data[:, low : low + 8]) for low in range(120, 240, 8)]))
    for number, own in enumerate(data):
        expected = model.predict(own, hop=8).filter((number != 3) | (pl.col("end") <= 120) | (pl.col("start") > 120))
        assert_frame_equal(live.filter(stream=number).drop("stream"), expected.drop("file"), abs_tol=1e-4)


def test_after_ten_million_samples_nothing_has_drifted_or_grown():
    model = quick_fit(activities(), target="activity", window=256, hop=64, network="cnn:width=4", epochs=2)
    stream, data = model.stream(), np.resize(mixed(3333).to_numpy(), (100_000, 3))
    stream.run(data)
    assert stream.cutter.memory
    for _ in range(98):
        stream.run(data)
    tracemalloc.start()
    last = stream.push(data).tail(50)
    assert tracemalloc.get_traced_memory()[0] < 1e6
    tracemalloc.stop()
    assert last["end"][-1] == 10**7
    np.testing.assert_allclose(probabilities(last), probabilities(model.predict(data[-49 * 64 - 256 :])), atol=1e-5)


def test_each_machine_has_its_normal_and_a_stopped_one_is_idle():
    data = plant.pumps(rng := np.random.default_rng(5))
    model = sensilla.fit(data, task="anomaly", per="pump", active="speed > 100", target="fault", window=32)
    live = assert_streams_as_it_predicts(model, data.filter(pump="south").drop("pump"), rng, 900, machine="south")
    assert live["alarm"].any() and set(live["status"]) == {"ok", "idle"}
    assert model.stream().push({"south": data.filter(pump="south")})["score"].equals(live["score"])
    with pytest.raises(SensillaError, match="from: north, south"):
        model.stream().push({"east": data.head(5)})


def test_a_forecast_takes_its_calendar_and_what_is_known_ahead():
    data = plant.power(np.random.default_rng(6))
    model = sensilla.fit(data, target="load", known="temperature", horizon=24, network="arx")
    stream, past = model.stream(), data.head(1500).fill_null(strategy="forward")
    whole = pl.concat([past, data[1500:1524].with_columns(load=None)])
    with pytest.raises(SensillaError, match="needs temperature for the 24 steps ahead"):
        stream.push(past)
    live = pl.concat(stream.push(past[low : low + 750], ahead=whole[low + 750 :]) for low in (0, 750))
    assert_frame_equal(live, model.predict(whole, hop=1).drop("file"), abs_tol=1e-3)


def test_instants_are_answered_once_their_window_is_whole():
    rng, beats = np.random.default_rng(7), np.arange(3000) % 50 == 25
    data = pl.DataFrame({"x": rng.normal(size=3000), "beat": beats}).with_columns(
        kind=pl.when("beat").then(pl.col("x") > 0)
    )
    model = quick_fit(data, target="kind", at="beat", channels="x", network="linear")
    assert assert_streams_as_it_predicts(model, data, rng).height == 60


def test_a_buffer_may_be_filled_again_and_a_refused_push_leaves_no_trace(model):
    data, times, buffer = mixed().to_numpy(), np.arange(1200) / 100, np.zeros((10, 3))
    stream, live = model.stream(patience=4), []
    for low in range(0, 1200, 10):
        buffer[:] = data[low : low + 10]
        live.append(stream.push({"a": buffer}, {"a": times[low : low + 10]}))
    np.testing.assert_allclose(probabilities(pl.concat(live)), probabilities(model.predict(data)), atol=1e-4)
    stream = model.stream()
    for bad, message in [
        ((data, 1000 * times), "rate="),
        (({"a": data}, times), "by stream"),
        ((dict.fromkeys("xyz", data[0]),), "not channels"),
    ]:
        with pytest.raises(SensillaError, match=message):
            stream.push(*bad)
    assert_frame_equal(stream.push(data), model.predict(data).drop("file"), abs_tol=1e-4)


def test_bad_samples_are_refused_and_leave_the_stream_as_it_was(model):
    stream, data = model.stream(), mixed()
    stamps = [datetime(2025, 1, 1) + timedelta(milliseconds=10 * row) for row in range(1200)]
    first = stream.push(data[:100].to_numpy(), stamps[:100])
    for bad, message in [
        ((np.zeros((5, 2)), stamps[:5]), "3 channels: x, y, z"),
        (([["a", "b", "c"]], stamps[:1]), "must be numbers"),
        ((data[:5].drop("z"), stamps[:5]), "needs the channel z"),
        ((data[:5], stamps[:4]), "4 times for 5 samples"),
        ((data[:5],), "earlier ones had"),
        ((data[:2], [1.0, 2.0]), "all stamps or all numbers"),
        ((data[:2], [stamps[100], None]), "every sample needs a time"),
    ]:
        with pytest.raises(SensillaError, match=message):
            stream.push(*bad)
    live = pl.concat([first, stream.push(data[100:].select("z", "x", "y", time=pl.Series(stamps[100:])))])
    assert_frame_equal(live, model.predict(data.with_columns(time=pl.Series(stamps))).drop("file"), abs_tol=1e-4)
