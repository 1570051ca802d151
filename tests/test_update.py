"""`update` and `model.learn`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from makers import STORED, activities, quick_fit, recording, wave

import sensilla
from sensilla import SensillaError
from sensilla.training.memory import MOST_CLUSTERS, Memory
from sensilla.training.sketch import solved

SWAPPED = pl.col("activity").replace({"walk": "run", "run": "walk"})


def tone(hertz, name, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({"x": wave(hertz, rows, rng), "y": wave(hertz, rows, rng), "z": rng.normal(1000, 1, rows)})
    return frame.with_columns(activity=pl.lit(name))


def accuracy(model, data):
    answers = [
        (model.predict(own.select("x", "y", "z"))["prediction"] == name).mean()
        for (name,), own in data.group_by("activity")
    ]
    return np.mean(answers)


@pytest.fixture(scope="module")
def light():
    return quick_fit(activities(), target="activity", group="subject", rate=100, window=64, hop=32)


def test_a_handful_of_examples_adds_a_class_and_the_old_file_stays(run, folder):
    tone(30, "shake", 192).write_csv("few.csv")
    before = (path := folder / "model.sensilla").read_bytes()
    report = run("update", path, "few.csv", "-o", "new.sensilla", "--json").json
    new = sensilla.load("new.sensilla")
    assert report["update"]["new_classes"] == ["shake"] and new.outputs["classes"] == ["idle", "run", "walk", "shake"]
    assert accuracy(new, tone(30, "shake", seed=1)) > 0.9 and accuracy(new, activities([9], seed=2)) > 0.97
    assert "original model" in run("update", path, "few.csv", "-o", path).err and path.read_bytes() == before
    assert new.evaluate("few.csv")["test"]["n"] == 0


def test_learning_in_turn_keeps_what_was_learned_before(light):
    model = sensilla.Model(light.predictor, light.report)
    for number, hertz in enumerate([20, 30, 40]):
        assert model.learn(tone(hertz, f"tone {hertz}", seed=number)) is model
    tones = pl.concat(tone(hertz, f"tone {hertz}", seed=9) for hertz in [20, 30, 40])
    assert accuracy(model, tones) > 0.95 and accuracy(model, activities([9], seed=2)) > 0.97
    assert len(light.outputs["classes"]) == 3


def test_scores_come_before_learning(light):
    """Labels that cannot be learned must score as chance, although the last model has fitted them."""
    rng = np.random.default_rng(0)
    walks = [
        pl.DataFrame(rng.normal(size=(64, 3)).cumsum(axis=0) + np.array([0, 0, 1000]), list("xyz")) for _ in range(150)
    ]
    data = pl.concat(
        own.with_columns(recording=n, activity=pl.lit(["walk", "run"][rng.integers(2)])) for n, own in enumerate(walks)
    )
    model = light.update(data, max_drop="100%", max_forgetting="100%")
    assert model.report["test"]["n"] == 120 and model.report["test"]["accuracy"] < 0.65
    assert model.evaluate(data)["seen"]["accuracy"] > 0.75


def test_a_model_that_is_worse_is_refused_and_nothing_is_written(run, light):
    light.save("old.sensilla")
    activities([9], seed=3).with_columns(SWAPPED).write_csv("wrong.csv")
    activities([10], seed=4).write_csv("test.csv")
    activities().write_csv("old.csv")
    for words, where in [
        ([], "contradicts"),
        (["--test-data", "test.csv"], "on held-out data is worse"),
        (["--old", "old.csv"], "on old data is worse"),
    ]:
        result = run("update", "old.sensilla", "wrong.csv", "-o", "new.sensilla", *words)
        assert result.status == 2 and where in result.err and not list(Path().glob("new*"))


@pytest.mark.parametrize("way", [{"evict": "error"}, {"evict": "density"}, {"fade": "2s"}])
def test_old_answers_give_way_after_a_drift_when_that_is_asked_for(light, way):
    model = light.update(activities([9], 1200, seed=3).with_columns(SWAPPED), **way)
    first, *_, last = model.report["update"]["steps"]
    assert first["drift"] and not last["drift"] and last["before"] < 0.5 < 0.95 < last["after"]
    assert accuracy(model, activities([10], seed=4).with_columns(SWAPPED)) > 0.97
    assert not any(own["drift"] for own in light.update(activities([9], seed=3), **way).report["update"]["steps"])


def test_being_told_that_it_is_wrong_is_enough(light):
    data = pl.concat([tone(22, "x", 1200), recording("walk", seed=7).with_columns(activity=pl.lit("walk"))]).drop(
        "activity"
    )
    data.write_csv("day.csv")
    answers = light.predict("day.csv").drop("candidates")
    (wrong,) = answers.filter(pl.col("end") <= 1200)["prediction"].mode()
    said = answers.with_columns(
        right=pl.when(pl.col("start") > 1200).then(pl.lit("yes")).when(prediction=wrong).then(pl.lit("No"))
    )
    model = light.update("day.csv", labels=said, feedback="right")
    assert (model.predict(tone(22, "x", seed=1))["prediction"] != wrong).mean() > 0.9
    assert accuracy(model, activities([9], seed=2)) > 0.97 and model.report["test"]["n"] == 0


def test_with_no_labels_clusters_mend_stray_errors(light, open_page):
    def noisy(seed):
        rng, data = np.random.default_rng(seed), activities([9], 4000, seed)
        return data.with_columns(pl.col(name) + pl.Series(rng.normal(0, 0.6, len(data))) for name in "xy")

    model = light.update(noisy(1).drop("activity"))
    assert accuracy(light, noisy(2)) < accuracy(model, noisy(2)) and model.report["update"]["strategy"] == "clusters"
    assert any("unknown whether this helped" in note for note in model.report["notes"])
    assert model.evaluate(noisy(1))["test"]["n"] == 0 < model.update(noisy(1)).report["test"]["n"]
    model.report.save("page.html")
    assert "walk" in open_page("page.html").inner_text("#clusters")


def test_a_quantity_follows_a_new_machine():
    def machine(offset, seed):
        flow = np.convolve(np.random.default_rng(seed).normal(size=1219), np.hanning(20), "valid")
        return pl.DataFrame({"flow": flow + offset, "purity": 2 * flow})

    old = sensilla.fit(machine(0, 0), target="purity", window=8, network="linear")
    check = old.update(machine(20, 1), test_data=machine(20, 2), fade="200").report["update"]["checks"]["held-out data"]
    assert check["measure"] == "rmse" and check["after"] < check["before"] / 10
    with pytest.raises(SensillaError, match="contradicts"):
        old.update(machine(0, 3).with_columns(pl.col("purity") + 20))
    with pytest.raises(SensillaError, match="has no column purity, but has Purety"):
        old.update(machine(0, 3).rename({"purity": "Purety"}))


def test_corrections_are_read_from_the_store_of_a_running_service(run, light):
    import httpx

    light.save("old.sensilla")
    with sensilla.load("old.sensilla").serve(port=0) as service, httpx.Client(base_url=service.url) as client:
        assert "has 0 corrections" in run("update", "old.sensilla", "--store", "old.db", "-o", "new.sensilla").err
        decisions = client.post("/streams/pump", json=tone(30, "shake", 256).drop("activity").to_dicts()).json()
        for own in [own for own in decisions if own["status"] == "ok"]:
            client.post("/corrections", json={"decision": own["id"], "label": "shake"}).raise_for_status()
        report = run("update", "old.sensilla", "--store", "old.db", "-o", "new.sensilla", "--json").json
    # The second correction overlaps the first, so nothing was left to learn before it.
    assert report["examples"] == 7 and report["test"]["n"] == 5
    assert accuracy(sensilla.load("new.sensilla"), tone(30, "shake", seed=1)) > 0.9
    assert "does not exist" in run("update", "old.sensilla", "--store", "none.db", "-o", "x.sensilla").err
    assert not list(Path().glob("none*"))


def test_a_stored_memory_still_serves():
    new = sensilla.load(STORED.with_name("to-update") / "format-2.sensilla").update(tone(30, "shake"))
    assert accuracy(new, tone(30, "shake", seed=1)) > 0.9 and accuracy(new, activities([9], seed=2)) > 0.97


def test_a_model_from_before_memories_learns_with_its_old_data():
    model = sensilla.load(STORED.with_suffix(".sensilla"))
    with pytest.raises(SensillaError, match="needs their data as --old"):
        model.update(tone(30, "shake"))
    new = model.update(tone(30, "shake"), old=activities(seed=5))
    assert (
        accuracy(new, pl.concat([tone(30, "shake", seed=1), activities([9], seed=2).select("x", "y", "z", "activity")]))
        > 0.95
    )
    with pytest.raises(SensillaError, match="fit --from"):
        sensilla.load(STORED / "forecast.sensilla").update(tone(30, "shake"))


@given(st.integers(0, 2**16), st.integers(1, 40), st.integers(1, 5))
def test_a_memory_keeps_the_mean_and_spread_and_no_lone_example(seed, count, rounds):
    rng = np.random.default_rng(seed)
    rows = torch.from_numpy(rng.normal(size=(rounds, 40 * count, 6)).astype("f")) * torch.arange(1, 7)
    memory = Memory.empty(rows[0])
    for own in rows:
        memory = memory.absorbing(own, (own[:, 0] > 0).long(), len(own), rng)
    assert len(memory.counts) <= MOST_CLUSTERS and memory.counts.min() >= 3
    shares = memory.counts / memory.counts.sum()
    spread = shares @ memory.centres.square() + memory.axes.square().sum(dim=0) + memory.rest.square()
    assert torch.allclose(spread, rows.flatten(end_dim=1).square().mean(dim=0), rtol=0.4)


@given(st.integers(0, 2**16), st.integers(1, 12), st.integers(1, 12))
def test_ridge_regression_is_the_same_through_either_set_of_equations(seed, count, width):
    rows, wanted = torch.from_numpy(np.random.default_rng(seed).normal(size=(count, width + 2)).astype("f")).split(
        [width, 2], 1
    )
    expected = torch.linalg.solve(rows.T @ rows / count + 0.1 * torch.eye(width), rows.T @ wanted / count)
    assert torch.allclose(solved(rows, wanted, torch.full((count,), 1 / count), 0.1), expected, atol=1e-3)
