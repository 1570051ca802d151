"""`evaluate --stress`, and training against it."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import STORED, activities, quick_fit, wave

import sensilla
from sensilla import SensillaError
from sensilla.data.faults import FAULTS, Sensors

SENSORS = Sensors(np.array([1, 2, 3, 0], "f"), ((0, 1, 2),))


def curves(report):
    return {
        own["fault"]: dict(zip(own["severities"], own["scores"], strict=True)) for own in report["stress"]["curves"]
    }


def twins(seed, weak=1.0):
    """Either channel tells the class: x by a faint, clean tone, and y by a loud, noisy one."""
    rng = np.random.default_rng(seed)
    return pl.concat(
        pl.DataFrame(
            {"x": weak * wave(hertz, 400, rng), "y": wave(hertz, 400, rng) + rng.normal(0, 0.5, 400)}
        ).with_columns(kind=hertz, subject=subject, recording=100 * subject + hertz)
        for subject in range(6 * seed, 6 * seed + 6)
        for hertz in (5, 12, 30)
    )


@given(st.sampled_from(list(FAULTS)), st.integers(0, 2**16), st.integers(2, 40))
def test_a_fault_changes_only_readings_and_nothing_at_no_severity(name, seed, length):
    rng, fault = np.random.default_rng(seed), FAULTS[name]
    signal = rng.normal(size=(64, 5, length)).astype("f")
    assert np.allclose(fault.applied(signal, 0, SENSORS, rng), signal, atol=1e-5)
    signal[0, 0, 0] = np.nan
    spoilt = fault.applied(signal, fault.severities[-1], SENSORS, rng)
    assert np.array_equal(np.isnan(spoilt), np.isnan(signal)) and np.array_equal(spoilt[:, 3:], signal[:, 3:])
    assert spoilt.dtype == signal.dtype and not np.allclose(spoilt[1:], signal[1:])


def test_faults_have_the_severity_that_they_state():
    rng = np.random.default_rng(0)
    signal = np.tile(np.sin(2 * np.pi * np.arange(400) / 10, dtype="f") + 2, (50, 4, 1))

    def spoilt(name, severity):
        return FAULTS[name].applied(signal, severity, SENSORS, rng)

    assert np.allclose((spoilt("noise", 0.5) - signal).std(axis=(0, 2)), [0.5, 1, 1.5, 0], atol=0.03)
    assert ((spoilt("dead", 2) == 0).all(axis=2).sum(axis=1) == 2).all()
    assert np.mean(np.diff(FAULTS["lost"].applied(signal.cumsum(2), 25, SENSORS, rng)[:, 0]) == 0) == pytest.approx(
        0.25, abs=0.02
    )
    assert set(np.abs(np.fft.rfft(spoilt("clock", 10)[:, 0] - 2)).argmax(axis=1)) == {36, 44}
    turned, length = spoilt("turned", 45)[:, :3], np.linalg.norm(signal[:, :3], axis=1)
    cosines = (turned * signal[:, :3]).sum(axis=1) / length**2
    assert np.allclose(np.linalg.norm(turned, axis=1), length, atol=1e-4) and 0.707 <= cosines.min() < 0.75


def test_the_curves_find_the_channel_that_a_model_leans_on(run, open_page):
    rng = np.random.default_rng(0)
    data = activities().with_columns(y=rng.normal(size=10800))
    data.write_csv("data.csv")
    quick_fit(data, target="activity", window=32, channels="x,y").save("model.sensilla")
    report = run("evaluate", "model.sensilla", "data.csv", "--stress", "--json", "-o", "page.html").json
    found = curves(report)
    assert report["stress"]["dead"]["x"] < 0.5 and report["stress"]["dead"]["y"] > 0.9 and "turned" not in found
    assert found["noise"][0] == report["test"]["accuracy"]
    assert found["pgd"][0.1] <= found["search"][0.1] <= found["search"][0]
    assert "Stress: pgd" in open_page("page.html").inner_text("#figures")


def test_training_with_faults_halves_the_loss_from_a_dead_channel():
    plain, sturdy = (
        curves(quick_fit(twins(0), target="kind", window=32, strategy=own).evaluate(twins(1), stress=True))["dead"]
        for own in (None, "faults")
    )
    assert sturdy[0] > plain[0] - 0.02 and sturdy[0] - sturdy[1] < (plain[0] - plain[1]) / 2


def test_adversarial_training_leaves_a_faint_cue_for_a_loud_one():
    def data(seed):  # a level that differs by subject makes the tone a small part of its channel's deviation
        table, rng = twins(seed, weak=0.3), np.random.default_rng(seed)
        return table.with_columns(pl.col("x") + pl.col("subject") % 2 * 4, pl.col("y") + rng.normal(0, 0.7, len(table)))

    options = {"target": "kind", "window": 32, "network": "cnn:width=8", "epochs": 40, "valid": "subject = 0"}
    plain, sturdy = (
        curves(sensilla.fit(data(0), strategy=own, **options).evaluate(data(1), stress=True))["pgd"]
        for own in (None, "adversarial")
    )
    assert sturdy[0.1] > plain[0.1] + 0.05 and sturdy[0] > plain[0] - 0.05, (plain, sturdy)


def test_a_quantity_gets_curves_and_other_tasks_a_refusal():
    flow = np.convolve(np.random.default_rng(0).normal(size=819), np.hanning(20), "valid")
    data = pl.DataFrame({"flow": flow, "purity": 2 * flow})
    found = curves(sensilla.fit(data, target="purity", window=4, network="linear").evaluate(data, stress=True))
    assert found["offset"][1] == pytest.approx(2 * flow[-160:].std(), rel=0.15) and "dead" not in found
    assert found["pgd"][0.1] == pytest.approx(found["search"][0.1], rel=0.05) and found["pgd"][0.1] > 0.1
    with pytest.raises(SensillaError, match="--stress is for models"):
        sensilla.load(STORED / "forecast.sensilla").evaluate(STORED.with_name("input.csv"), stress=True)
