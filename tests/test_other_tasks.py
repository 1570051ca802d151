"""Filling gaps, denoising, embeddings, and the further kinds of classes."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from makers import activities, recording

import sensilla
from sensilla import SensillaError
from sensilla.data import store
from sensilla.demo import plant
from sensilla.objectives.steps import interpolated
from sensilla.tasks import metrics


def twins(rows, seed):
    rng = np.random.default_rng(seed)
    a = np.convolve(rng.normal(size=rows + 3), np.ones(4), "valid")
    return pl.DataFrame({"time": np.arange(rows) / 4, "a": 1e3 + a, "b": rng.normal(-a, 0.05)})


def test_gaps_are_filled_and_flagged_and_readings_stay_as_they_are():
    model, whole = sensilla.fit(twins(3000, 0), gap=6, epochs=8), twins(301, 1)
    holes = np.isin(np.arange(301), [0, 1, *range(100, 110), 300])
    filled = model.predict(whole.with_columns(whole["a"].set(pl.Series(holes), None))[np.r_[:200, 205:301]])
    is_absent = (np.arange(301) >= 200) & (np.arange(301) < 205)
    assert filled["time"].to_list() == pytest.approx(whole["time"].to_list())
    assert filled["a_filled"].to_list() == list(holes | is_absent) and filled["b_filled"].to_list() == list(is_absent)
    assert filled["a"].filter(~filled["a_filled"]).equals(whole["a"].filter(~filled["a_filled"]))
    assert (filled["a"] - whole["a"])[100:110].abs().mean() < 0.5 and not filled["a"].is_nan().any()
    with pytest.raises(SensillaError, match="needs all data at 4 Hz"):
        model.predict(whole.with_columns(pl.col("time") * 2))


@given(st.lists(st.none() | st.floats(-9, 9, width=32), min_size=2, max_size=20).filter(lambda own: set(own) - {None}))
def test_the_line_across_a_gap_is_numpys(values):
    values = np.array(values, np.float32)
    known = np.flatnonzero(~np.isnan(values))
    line = interpolated(torch.from_numpy(values).view(1, 1, -1))[0]
    np.testing.assert_allclose(line[0, 0], np.interp(np.arange(len(values)), known, values[known]), atol=1e-5)


def test_noise_goes_and_a_spike_and_a_clean_channel_stay():
    rng, clean = np.random.default_rng(0), np.sin(np.arange(3000) / 4)
    frame = pl.DataFrame({"noisy": clean + rng.normal(0, 0.3, 3000), "clean": np.cos(np.arange(3000) / 7)})
    model = sensilla.fit(frame, task="denoise", network="linear")
    assert model.outputs["noise"] == pytest.approx([0.3, 0], abs=0.03)
    answers = model.predict(frame.with_columns(frame["noisy"].clone().scatter(2900, 9.0)))
    assert (answers["noisy"] - clean)[:2800].std() < 0.12 and answers["noisy"][2900] > 8.5
    assert (answers["clean"] - frame["clean"]).abs().max() < 0.01


def test_embeddings_are_tested_on_new_identities():
    frame = activities(range(1, 9)).with_columns(pl.col("x", "y") * 1.5 ** pl.col("subject"))
    model = sensilla.fit(frame, task="embed", target="subject", network="spectral", window=64)
    split = model.report["split"]
    assert (
        len(split["test"]) >= 2
        and len(split["valid"]) >= 2
        and not set(split["test"]) & {*split["train"], *split["valid"]}
    )
    vectors = model.predict(recording("walk")).select(pl.col(r"^e\d+$")).to_numpy()
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    with pytest.raises(SensillaError, match="needs 6 or more"):
        sensilla.fit(frame, task="embed", target="activity")


def test_embeddings_without_identities_group_like_signals():
    model = sensilla.fit(activities(rows=1500).drop("activity"), task="embed", network="cnn", window=64)
    walk, again, run = (
        model.predict(recording(name, seed=seed)).select(pl.col(r"^e\d+$")).to_numpy()
        for seed, name in enumerate(["walk", "walk", "run"])
    )
    assert (walk @ again.T).mean() > (walk @ run.T).mean() + 0.2


def test_the_equal_error_rate_of_two_normal_curves():
    rng = np.random.default_rng(0)
    assert metrics.equal_error(rng.normal(2, 1, 20_000), rng.normal(0, 1, 20_000)) == pytest.approx(
        (0.159, 1), abs=0.02
    )


def test_instants_are_classified_where_they_are_marked():
    press = plant.press(np.random.default_rng(0))
    model = sensilla.fit(
        press, channels="force", target="part", positive="scrap", false_alarms="5%", network="spectral"
    )
    fresh = plant.press(np.random.default_rng(1))
    marked = fresh.with_row_index(offset=1).drop_nulls("part")
    answers = model.predict(fresh.select("force", trigger=pl.col("part").is_not_null()), at="trigger")
    assert (
        answers["start"].to_list() == marked["index"].to_list()
        and (answers["prediction"] == marked["part"]).mean() > 0.95
    )
    assert answers["alarm"].filter(marked["part"] == "good").mean() < 0.12
    with pytest.raises(SensillaError, match="--at"):
        model.predict(fresh.select("force"))


def test_segments_begin_and_end_at_the_right_sample():
    model = sensilla.fit(
        plant.press(np.random.default_rng(0)), channels="force", target="phase", task="segment", window=64, epochs=2
    )
    fresh = plant.press(np.random.default_rng(1))[:1000]
    events, truth = model.predict(fresh.select("force"), events=True), fresh["phase"].rle().struct.unnest()
    true = set(zip(truth["value"], truth["len"].cum_sum(), strict=True))
    assert len(true & set(events.select("prediction", "end").rows())) > 0.7 * max(len(true), events.height)


def test_events_are_the_same_in_chunks_and_end_at_a_gap(model, monkeypatch):
    frame = pl.concat([recording("walk", 640), recording("run", 640)]).with_columns(
        time=np.arange(1280) / 100 + 60 * (np.arange(1280) >= 320)
    )
    events = model.predict(frame, events=True)
    assert (
        events["prediction"].gather([0, 1, -1]).to_list() == ["walk", "walk", "run"] and events["duration"][0] == 3.19
    )
    monkeypatch.setattr(store, "BLOCK_VALUES", 12)
    assert model.predict(frame, events=True).equals(events)


def test_labels_listed_in_one_column():
    kinds = {"walk": "Slow + loud", "idle": "none", "run": "loud"}
    frame = activities().with_columns(pl.col("activity").replace(kinds))
    model = sensilla.fit(frame, task="multilabel", target="activity", network="spectral", window=64)
    answers = [model.predict(recording(name))["prediction"][0].to_list() for name in kinds]
    assert answers == [["loud", "slow"], [], ["loud"]]
