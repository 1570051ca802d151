"""`fit` with unlabelled data, old data and a model to start from, and `suggest`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from makers import activities, quick_fit, recording, wave

import sensilla
from sensilla import SensillaError
from sensilla.options import FitOptions
from sensilla.workflow.extras import Sources
from sensilla.workflow.question import ask
from sensilla.workflow.restore import restore

PLAIN = {"target": "activity", "group": "subject", "rate": 100, "window": 32, "hop": 16}
BRIEF = {"network": "cnn:width=8", "epochs": 12, "valid": "subject = 1"}


def prepared(data, unlabelled=None, old=None, **options):
    sources = Sources(unlabelled=unlabelled, old=old)
    return ask(data, FitOptions.of(PLAIN | options), None, sources, True).prepared()


def samples(examples):
    """Every value of x that training could read, augmentation included."""
    low, high = examples.facts["run_low"], examples.facts["run_high"]
    return {float(own) for a, b in set(zip(low, high, strict=True)) for own in examples.windows.values[a:b, 0]}


@pytest.fixture(scope="module")
def source():
    return sensilla.fit(activities(), test="subject = 6", **PLAIN, **BRIEF)


def test_unlabelled_data_makes_up_for_few_noisy_labels():
    def noisy(subjects, rows):
        data, rng = activities(subjects, rows), np.random.default_rng(rows)
        return data.with_columns(pl.col(name) + pl.Series(rng.normal(0, 1.5, len(data))) for name in "xy")

    data, pool = pl.concat([noisy([1, 2], 96), noisy([3], 2000)]), noisy([4, 5], 3000).drop("activity")
    strategy = quick_fit(data, test="subject = 3", unlabelled=pool, **PLAIN).report["strategy"]
    assert strategy["name"] == "pseudo_labels" and strategy["helped"]
    assert 1 - strategy["score"] < 0.75 * (1 - strategy["rivals"]["plain training"])


@pytest.mark.parametrize("test", ["subject >= 5", "row > 450"])
@pytest.mark.parametrize("option", ["unlabelled", "old"])
def test_no_further_data_holds_a_sample_of_the_test_side(test, option):
    data, is_grouped = activities(), "subject" in test
    group = {"group": "subject" if is_grouped else None}
    extra = pl.concat([data, activities(range(5, 9), seed=1).with_columns(pl.col("recording") + 100)])
    found = prepared(data, test=test, train="subject <= 2 and row < 300", **{option: extra}, **group)
    tested = data.with_columns(row=pl.int_range(1, pl.len() + 1).over("recording")).filter(
        pl.sql_expr(test), pl.col("row") < 590
    )
    further = getattr(found, option)
    assert len(further) > 200 and not samples(further) & set(tested["x"].cast(pl.Float32)) - samples(
        found.training
    ) - _chance(extra)
    assert ({5, 6} & set(further.facts["group"]) == set()) if is_grouped else "group" not in further.facts.columns
    assert {"7", "8"} <= set(found.trained_on.groups) or not is_grouped


def _chance(data):
    """Values that occur more than once."""
    return set(data.filter(pl.col("x").cast(pl.Float32).is_duplicated())["x"].cast(pl.Float32))


def test_unlabelled_data_of_a_tested_group_alone_is_refused_with_the_way_out():
    with pytest.raises(SensillaError, match=r"tested subject \(6\) must be new: to adapt to it"):
        prepared(activities(), activities([6], seed=1), test="subject = 6")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "mmd"}, "mmd needs --unlabelled DATA"),
        ({"strategy": "freeze"}, "freeze needs --from MODEL"),
        ({"strategy": "joint"}, "needs --old DATA or --also"),
        ({"strategy": "ewc"}, "is for update, not fit"),
        ({"strategy": "supervised", "unlabelled": "x.csv"}, "makes no use of --unlabelled"),
        ({"strategy": "mmd:wieght=2"}, "Did you mean 'weight'"),
        ({"strategy": "mmd:weight=-1"}, "greater than or equal to 0"),
        ({"strategy": "contrastive", "network": "kernels"}, "cannot train kernels"),
        ({"strategy": "mil"}, "say which of idle, run, walk means that nothing happened"),
        ({"task": "anomaly", "unlabelled": "x.csv"}, "For anomaly, give all the data as DATA"),
    ],
)
def test_a_strategy_that_could_not_work_is_refused(options, message):
    with pytest.raises(SensillaError, match=message):
        sensilla.fit(activities(), **PLAIN | options)


def test_the_report_says_when_a_strategy_did_not_help(run, open_page):
    activities().write_csv("new.csv")
    swapped = pl.col("activity").replace({"walk": "run", "run": "walk"})
    activities(range(11, 15), seed=1).with_columns(swapped).write_csv("old.csv")
    words = ["fit", "new.csv", "--target", "activity", "--window", 32, "--network", "spectral", "--old", "old.csv"]
    harmed = run(*words, "--strategy", "replay:share=0.9", "-o", "a.sensilla")
    assert "replay did not help" in harmed.err + harmed.out
    assert "did not help" in open_page("a.report.html").inner_text("#strategy")
    assert run(*words, "--strategy", "tradaboost", "-o", "b.sensilla", "--json").json["test"]["accuracy"] > 0.95


def test_a_frozen_model_moves_to_other_classes_channels_and_rate(source):
    """Twice the rate, a channel less, one more, another order, and one class renamed."""
    frames = [
        recording(activity, 1200, (9, subject, number), rate=200).with_columns(
            recording=subject * 10 + number, subject=subject, kind=pl.lit(activity.replace("run", "sprint"))
        )
        for subject in range(11, 15)
        for number, activity in enumerate(["run", "walk", "idle"])
    ]
    data = pl.concat(frames).select(
        "y", "x", "recording", "subject", "kind", hum=pl.col("z").shift(5, fill_value=1000.0), w="z"
    )
    model = sensilla.fit(
        data, from_=source, strategy="freeze", target="kind", rate=200, valid="subject = 11", epochs=12
    )
    assert model.report["test"]["accuracy"] > 0.9 and model.outputs["classes"] == ["idle", "sprint", "walk"]
    assert (model.channels, model.predictor.spec.rate) == (["y", "x", "hum", "w"], 100)
    model.save("moved.sensilla")
    before, after = restore(source.predictor).members[0], restore(sensilla.load("moved.sensilla").predictor).members[0]
    assert all(map(torch.equal, before.encoder.state_dict().values(), after.encoder.inner.state_dict().values()))


def test_the_test_side_of_a_fine_tuned_model_is_new_to_its_source_too(source):
    with pytest.raises(SensillaError, match="trained on all of the test side"):
        sensilla.fit(activities(), from_=source, test="subject = 2")
    with pytest.raises(SensillaError, match="keeps the model's window of 32"):
        sensilla.fit(activities(), from_=source, window=64)
    model = sensilla.fit(activities(range(5, 9)), from_=source, test="subject <= 6", valid="subject = 7", epochs=3)
    assert [row["group"] for row in model.report["groups"]] == [6]
    assert set(model.report["strategy"]["rivals"]) == {"plain training", "the old model"}
    assert model.evaluate(activities())["split"]["test"] == [6]


@pytest.mark.parametrize("pool", ["max", "attention"])
def test_a_label_for_a_whole_recording_finds_the_moment(pool):
    rng, frames = np.random.default_rng(0), []
    for number in range(60):
        signal, start = wave(5, 640, rng), int(rng.integers(40, 540))
        signal[start : start + 48] += wave(30, 48, rng) * (number % 2)
        frames.append(
            pl.DataFrame({"x": signal}).with_columns(
                recording=number, at=start, state=pl.lit(["ok", "knock"][number % 2])
            )
        )
    data = pl.concat(frames)
    options = {"target": "state", "channels": "x", "window": 32, "hop": 16, "network": "cnn:width=8", "epochs": 6}
    model = sensilla.fit(data, strategy=f"mil:pool={pool}", test="recording >= 44", valid="recording < 12", **options)
    assert (model.report["test"]["n"], model.report["test"]["accuracy"]) == (16, 1.0)
    answers = model.predict(data.filter(pl.col("recording") >= 44)).join(
        data.select("recording", "at").unique(), on="recording"
    )
    knocks = answers.filter(prediction="knock")
    assert knocks.select(((pl.col("end") > pl.col("at")) & (pl.col("start") <= pl.col("at") + 48)).mean()).item() > 0.95
    assert model.evaluate(data)["test"]["n"] == 16


def test_one_brief_interval_of_each_class_is_all_learned_from():
    data = activities([1]).with_columns(row=pl.int_range(pl.len()).over("recording"))
    rows = {"walk": 420, "idle": 200, "run": 100}
    data = data.with_columns(pl.when(pl.col("row") < pl.col("activity").replace_strict(rows)).then("activity")).drop(
        "row"
    )
    found = ask(
        data, FitOptions.of(PLAIN | {"group": None, "window": 64, "hop": 32}), None, Sources(), False
    ).prepared()
    assert dict(zip(found.task.classes, found.task.counts, strict=True)) == {"idle": 6, "run": 3, "walk": 9}


def test_suggestions_go_to_the_unknown_and_straight_back_into_labels(run, folder):
    rng = np.random.default_rng(0)
    strange = pl.DataFrame({"x": wave(8, 600, rng), "y": wave(8, 600, rng), "z": rng.normal(1000, 1, 600)})
    pl.concat([recording("walk", 3000, 5), strange, recording("idle", 3000, 6)]).write_csv("day.csv")
    model = folder / "model.sensilla"
    assert run("suggest", model, "day.csv", "--count", 3, "-o", "ask.csv").status == 0
    asked = pl.read_csv("ask.csv").sort("start")
    assert asked["activity"].is_null().all() and (asked["end"] - asked["start"] == 127).all()
    assert asked["start"].is_between(2900, 3600).all() and (asked["start"].diff().drop_nulls() >= 128).all()
    assert "may hold labels" in run("suggest", model, "day.csv", "-o", "ask.csv").err

    asked.with_columns(activity=pl.Series(["jog", None, "jog"])).write_csv("ask.csv")
    again = sensilla.load(model).suggest("day.csv", labels="ask.csv", count=30)
    kept, new = again.filter(activity="jog"), again.filter(pl.col("activity").is_null())
    assert kept["start"].to_list() == asked["start"][::2].to_list()
    assert new.join_where(
        kept, pl.col("start") <= pl.col("end_right"), pl.col("end") >= pl.col("start_right")
    ).is_empty()
    elsewhere = sensilla.load(model).suggest(
        "day.csv", labels=asked.with_columns(by=pl.lit("night shift")), where=f"row < {asked['end'][0]}"
    )
    assert elsewhere["by"].count() == 3
    assert run("update", model, "day.csv", "--labels", "ask.csv", "-o", "new.sensilla").status == 0
    assert (sensilla.load("new.sensilla").predict(strange)["prediction"] == "jog").mean() > 0.8


def test_intervals_fill_in_and_correct_the_labels_that_the_data_has():
    pl.DataFrame({"x": np.arange(6.0), "state": ["a", "a", None, None, "a", None]}).write_csv("data.csv")
    Path("more.csv").write_text("file,start,end,state\ndata.csv,2,3,b\ndata.csv,5,6,\n")
    found = sensilla.read("data.csv", labels="more.csv", target="state").table["state"]
    assert found.to_list() == ["a", "b", "b", None, "a", None]
