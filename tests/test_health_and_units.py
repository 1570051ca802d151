import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import activities, probabilities, quick_fit, recording, write

import sensilla
from sensilla import SensillaError
from sensilla.data import signals, tracks, units
from sensilla.data.recordings import SECONDS
from sensilla.data.spec import WindowSpec


def test_inspect_finds_faulty_channels_and_copies(run):
    noise = np.random.default_rng(0).normal(size=(6, 1000)).round(3)
    noise[1, 300:700] = 0.123
    noise[2, ::2] = np.nan
    channels = {"fine": noise[0], "frozen": noise[1], "patchy": noise[2], "dead": 7.0}
    frame = pl.DataFrame(
        channels | {"clipped": np.sin(np.arange(1000) / 7).clip(-2, 0.9), "switch": np.arange(1000) // 300 % 2}
    )
    frame.write_csv("a.csv"), frame.write_csv("copy.csv")
    summary = run("inspect", "*.csv", "--json").json
    faults = {channel["name"]: " ".join(channel["faults"]) for channel in summary["channels"]}
    assert faults["fine"] == faults["switch"] == ""
    assert faults["frozen"] == "is stuck at 0.123 for 400 readings, from row 301 of a.csv"
    assert "50%" in faults["patchy"] and faults["dead"] == "is stuck at 7" and "sit at 0.9" in faults["clipped"]
    assert "Recordings with the same readings: a.csv = copy.csv." in summary["notes"]


@pytest.mark.parametrize(
    ("unit", "wanted", "value"),
    [("g", "m/s^2", 9.80665), ("mg", "g", 0.001), ("kg", "g", 1000), ("°C", "K", 274.15), ("C", "F", 33.8),
     ("deg/s", "rad/s", np.pi / 180), ("Volts", "mV", 1000), ("m/(s^2)", "m/s²", 1), ("bar", "kPa", 100)],
)  # fmt: skip
def test_units_are_converted(unit, wanted, value):
    assert units.converted(pl.Series("v", [1]), unit, wanted)[0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("unit", "wanted"), [("V", "A"), ("%", "deg"), ("rpm", "Hz"), ("counts", "g"), ("9**9**9", "g")]
)
def test_units_that_do_not_convert_are_refused(unit, wanted):
    with pytest.raises(SensillaError, match="cannot be converted"):
        units.converted(pl.Series("v", [1]), unit, wanted)


def test_a_model_gets_its_own_units():
    model = quick_fit(activities().rename({"x": "x (g)"}), target="activity", window=64)
    new = recording("walk", seed=3)
    expected = probabilities(model.predict(new.rename({"x": "x (g)"})))
    other = new.select((pl.col("x") * 9.80665).alias("x [m/s^2]"), "y", "z")
    np.testing.assert_allclose(probabilities(model.predict(other)), expected, atol=1e-5)
    with pytest.raises(SensillaError, match="in V, which cannot be converted to g"):
        model.predict(new.rename({"x": "x (V)"}))


def test_files_are_brought_to_the_first_ones_units():
    data = sensilla.read([write("a.csv", "v (V),w\n1.5,1\n"), write("b.csv", "v (mV),w\n2500,1\n")])
    assert data.table["v (V)"].to_list() == [1.5, 2.5]


@pytest.mark.parametrize(
    "cells",
    ["-1002.5;3.25", "\u22121002.5;3.25", "(1,002.5);3.25", "1002.5-;3.25", "-1.002,5;3,25", "-1\xa0002,5;3,25"],
)
def test_numbers_as_spreadsheets_show_them(cells):
    assert sensilla.read(write("a.csv", "a;b\n" + f"{cells}\n" * 5)).table.row(0)[:2] == (-1002.5, 3.25)


def test_lost_samples_keep_their_place_in_time():
    kept = np.setdiff1d(np.arange(1000), [100, 101, 500, 700])
    data = sensilla.read(pl.DataFrame({"time": kept / 50, "v": kept + 0.5}))
    values = signals.from_data(data, WindowSpec(channels=["v"], units=[], rate=50)).values[:, 0]
    assert data.recordings[0].rate == pytest.approx(50) and len(values) == 1000
    assert values[kept].tolist() == (kept + 0.5).tolist()


def test_a_tone_too_high_for_the_model_is_filtered_out_not_folded_down():
    seconds = np.arange(4000) / 1000
    data = sensilla.read(pl.DataFrame({"time": seconds, "v": np.sin(2 * np.pi * 95 * seconds)}))
    assert signals.from_data(data, WindowSpec(channels=["v"], units=[], rate=100)).values[20:-20].std() < 0.01


@given(seed=st.integers(0, 999), rates=st.lists(st.sampled_from([1, 7, 25, 50]), min_size=1, max_size=4))
def test_merging_keeps_every_reading_in_order_and_near_its_time(seed, rates):
    rng = np.random.default_rng(seed)
    clocks = [
        rng.uniform(0, 1) + (np.arange(5 * rate) + rng.uniform(-0.02, 0.02, 5 * rate)) / rate for rate in [100, *rates]
    ]
    merged = tracks.merge([tracks.Track(own, pl.DataFrame({str(place): own})) for place, own in enumerate(clocks)])
    assert merged[SECONDS].is_sorted()
    for place, own in enumerate(clocks):
        rows = merged.drop_nulls(str(place))
        assert rows[str(place)].to_list() == own.tolist()
        assert (rows[SECONDS] - own).abs().max() <= 0.0053
