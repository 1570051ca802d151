import numpy as np
import polars as pl
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

import sensilla
from sensilla import SensillaError
from sensilla.tasks import metrics
from sensilla.tasks.anomaly import latched


def running(rows, seed=0, size=1.0):
    rng = np.random.default_rng(seed)
    load = np.convolve(rng.normal(size=rows + 9), np.ones(10), "valid") / 3
    values = {"speed": 1000 + 20 * load, "flow": size * (30 + load + rng.normal(0, 0.1, rows))}
    return pl.DataFrame({"time": np.arange(rows) / 2} | values | {"shake": rng.normal(size=rows), "valve": 1.0})


def changed(frame, channel, change, rows=(500, 700)):
    inside = pl.int_range(pl.len()).is_between(*rows, closed="left")
    return frame.with_columns(pl.when(inside).then(change).otherwise(channel).alias(channel))


@pytest.fixture(scope="module")
def detector():
    return sensilla.fit(running(20_000), task="anomaly", window=32)


@pytest.mark.parametrize(
    ("channel", "change"),
    [
        ("shake", pl.col("shake") + 2),
        ("shake", pl.col("shake") * 3),
        ("shake", pl.lit(0.0)),
        ("speed", pl.col("speed") + 400),
        ("valve", pl.lit(0.0)),
    ],
    ids=["offset", "noise", "frozen", "far out", "constant in training"],
)
def test_a_fault_raises_the_alarm_and_its_channel_is_blamed(detector, channel, change):
    answers = detector.predict(changed(running(1000, 1), channel, change))
    assert answers.height == 1000 and answers["alarm"][540:700].mean() > 0.95 and answers["alarm"][:500].mean() < 0.06
    assert answers["channel"][540:700].mode().to_list() == [channel]


def test_channels_that_stop_agreeing_are_noticed(detector):
    answers = detector.predict(changed(running(1000, 1), "flow", pl.col("flow").shift(100)))
    assert answers["alarm"][520:700].mean() > 0.95


@pytest.mark.parametrize("rate", [2, 5, 0.8])
def test_later_samples_change_no_earlier_score(detector, rate):
    frame = running(1000, 1).with_columns(time=np.arange(1000) / rate)
    one, other = (
        detector.predict(own).filter(pl.col("end") < 600 / rate)
        for own in (frame, changed(frame, "flow", 99.0, (600, 1000)))
    )
    assert one.height > 200 and one.equals(other)


def test_the_false_alarm_rate_is_the_one_asked_for(detector):
    fresh = running(40_000, 1)
    assert 0.004 < detector.predict(fresh)["alarm"].mean() < 0.02
    hourly = sensilla.fit(running(40_000), task="anomaly", window=32, false_alarms="4/hour")
    assert 2 < hourly.predict(fresh, events=True).height / (20_000 / 3600) < 8


def test_a_fault_in_the_training_data_is_not_learned_as_normal():
    model = sensilla.fit(changed(running(6000), "shake", pl.col("shake") + 8, (2000, 2300)), task="anomaly", window=32)
    assert any("stands far out" in note for note in model.report["notes"])
    assert model.predict(changed(running(1000, 1), "shake", pl.col("shake") + 3))["alarm"][540:700].mean() > 0.95


def test_each_machine_has_its_own_normal_and_a_stopped_one_is_quiet():
    def pump(name, size, seed):
        return changed(running(3000, seed, size), "speed", 0.0, (1000, 1200)).with_columns(pump=pl.lit(name))

    model = sensilla.fit(
        pl.concat([pump("a", 1, 0), pump("b", 2, 1)]).sort("time"),
        task="anomaly",
        per="pump",
        active="speed > 0",
        window=32,
    )
    answers = model.predict(pump("b", 2, 2))
    assert answers["alarm"].mean() < 0.05 and answers["status"][1000:1200].unique().to_list() == ["idle"]
    assert not answers["alarm"][1000:1230].any() and answers["score"].null_count() == 200
    assert model.predict(running(300, 2, 2), machine="a")["alarm"][50:].all()
    for frame, message in [
        (running(300), "--machine with one of: a, b"),
        (pump("c", 1, 0), "no normal for the pump c"),
    ]:
        with pytest.raises(SensillaError, match=message):
            model.predict(frame)


def test_an_episode_is_one_event(detector, run):
    detector.save("m.sensilla")
    changed(running(1000, 1), "shake", pl.col("shake") + 9).write_csv("a.csv")
    event = max(run("predict", "m.sensilla", "a.csv", "--events", "--json").json, key=lambda own: own["score"])
    assert event["start"] == 250 and 100 <= event["duration"] < 120 and event["channel"] == "shake"


def test_an_alarm_holds_between_the_thresholds():
    levels, opens = np.array([1, 2, 1, 1, 0, 1, 2, 1]), np.arange(8) == 7
    assert latched(levels, opens).tolist() == [0, 1, 1, 1, 0, 0, 1, 0] and latched(levels, opens, was_on=True)[0]


def test_random_alarms_get_no_credit_for_a_long_fault():
    faults, scores = (np.arange(2000) >= 1000) & (np.arange(2000) < 1500), np.random.default_rng(0).random(2000)
    assert metrics.alarm_scores(faults, scores > 0.99)["f1"] < 0.05
    assert metrics.event_scores(faults, np.ones(2000, bool), np.arange(2000) == 0, np.arange(2000))["event_f1"] == 0.4


@given(st.integers(0, 999))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    faults = rng.permutation(60) < 15
    scores = (rng.normal(size=60) + faults).round(1)
    assert metrics.average_precision(faults, scores) == pytest.approx(
        sklearn.metrics.average_precision_score(faults, scores)
    )
    assert metrics.alarm_scores(faults, scores > 1)["f1"] == pytest.approx(sklearn.metrics.f1_score(faults, scores > 1))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (40, {}, "history is too short"),
        (1000, {"target": "flow"}, "target says which rows are faults"),
        (1000, {"false_alarms": "often"}, "must be a share"),
        (1000, {"train": "row < 500", "refit": True}, "would learn the faults"),
        (1000, {"target": "valve", "positive": 7}, "--positive: no class named '7'"),
        (1000, {"horizon": 3}, "--horizon is for --task forecast"),
    ],
)
def test_mistakes(rows, options, message):
    with pytest.raises(SensillaError, match=message):
        sensilla.fit(running(rows), task="anomaly", **options)
