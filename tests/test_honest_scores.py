import numpy as np
import polars as pl
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from makers import activities, probabilities, quick_fit, recording

import sensilla
from sensilla.runtime import graph
from sensilla.tasks import metrics


@pytest.mark.parametrize("marked", [True, False], ids=["recordings", "one unmarked file"])
def test_random_walks_with_random_labels_score_near_chance(marked):
    rng = np.random.default_rng(0)
    walks = [
        pl.DataFrame(rng.normal(size=(600, 3)).cumsum(axis=0)).with_columns(label=int(label))
        for label in rng.permutation(np.arange(40) % 4)
    ]
    report = sensilla.fit(walks if marked else pl.concat(walks), target="label", window=100, hop=10).report
    assert report["test"]["accuracy"] < 0.55
    assert report["test"]["accuracy_interval"][0] < 0.25
    assert "not clearly better" in repr(report)


def test_a_row_counter_is_not_an_input():
    rng = np.random.default_rng(0)
    recordings = [
        pl.DataFrame(rng.normal(size=(900, 2))).with_columns(n=np.arange(900), label=np.repeat([0, 1, 2], 300))
        for _ in range(15)
    ]
    report = sensilla.fit(recordings, target="label", window=32).report
    assert report["channels"] == ["column_0", "column_1"]
    assert report["test"]["accuracy"] == pytest.approx(1 / 3, abs=0.13)


def test_every_window_counts_once_whatever_the_batch_size(model, monkeypatch):
    data = pl.concat([recording("walk", 64 * 32, seed=5), recording("run", 64)]).with_columns(activity=pl.lit("walk"))
    scores = []
    for batch in (1, 32):
        monkeypatch.setattr(graph, "BATCH_VALUES", batch * 3 * 64)
        scores.append(model.evaluate(data, hop=64)["test"])
    assert [(score["n"], score["accuracy"]) for score in scores] == [(33, 32 / 33)] * 2
    assert scores[0]["log_loss"] == pytest.approx(scores[1]["log_loss"], rel=1e-4)


def test_a_class_that_only_the_test_side_has_counts_as_errors_and_is_named():
    data = activities().with_columns(activity=pl.when(recording=60).then(pl.lit("skip")).otherwise("activity"))
    report = quick_fit(data, target="activity", test="subject = 6", window=64).report
    assert report["test"]["accuracy"] == report["test"]["coverage"] == pytest.approx(2 / 3)
    assert any("Never trained on the class skip: 17 examples" in note for note in report["notes"])


def test_evaluate_scores_seen_and_unseen_groups_apart(model, folder):
    report = model.evaluate(folder / "train.csv", where="row <= 560")
    assert (report["split"]["train"], report["split"]["test"]) == ([1, 2, 3, 4], [5, 6])
    assert report["seen"]["n"] == 2 * report["test"]["n"]
    assert report["test"] == model.report["test"]


def test_training_data_is_recognised_without_its_names(model):
    cropped = activities([1, 6]).drop("subject").filter(pl.int_range(pl.len()).over("recording") >= 7)
    report = model.evaluate(cropped)
    assert report["split"]["train"] == ["recording=10", "recording=11", "recording=12"]
    assert report["seen"]["n"] == report["test"]["n"] == 51
    assert model.evaluate(activities([1]))["test"] == {"n": 0}


def test_new_recordings_of_known_groups_are_scored_with_a_note(model):
    report = model.evaluate(activities([1, 2], seed=1), by="activity")
    assert report["test"]["n"] == 102 and "known subject" in report["notes"][-1]
    assert [row["group"] for row in report["groups"]] == ["idle", "run", "walk"]


def test_a_copied_recording_is_not_scored():
    originals = activities(range(1, 4)).drop("subject", "recording").iter_slices(600)
    copies = [frame for frame in originals for _ in range(2)] + list(
        activities(range(4, 9)).drop("subject", "recording").iter_slices(600)
    )
    report = quick_fit(copies, target="activity", window=64, seed=1).report
    assert report["test"]["n"] < 17 * len(report["split"]["test"])
    assert any("repeat training data exactly, and are left out" in note for note in report["notes"])


def test_the_test_side_has_no_influence_on_the_model():
    data, new = activities(), recording("walk", seed=7)
    spoilt = data.with_columns(x=pl.when(subject=6).then(pl.col("y") * 50 + 9).otherwise("x"))
    one, other = (sensilla.fit(own, target="activity", test="subject = 6", epochs=3) for own in (data, spoilt))
    np.testing.assert_array_equal(probabilities(one.predict(new)), probabilities(other.predict(new)))


def test_probabilities_and_sets_are_calibrated_on_a_hard_problem():
    rng = np.random.default_rng(0)
    label = rng.choice(3, 6000, p=[0.6, 0.3, 0.1])
    cases = rng.normal(size=(6000, 1, 16)) + 0.3 * label[:, None, None]
    model = quick_fit({"x": cases, "label": label, "subject": np.arange(6000) % 20})
    test, answers = model.report["test"], model.predict(cases)
    assert 0.62 < test["accuracy"] < 0.8 and test["calibration_error"] < 0.05
    assert 0.87 < test["coverage"] < 0.93 and test["set_size"] > 1.2
    assert answers.select(pl.col("candidates").list.contains(pl.col("prediction")).all()).item()
    np.testing.assert_allclose(probabilities(answers).mean(axis=0), [0.6, 0.3, 0.1], atol=0.03)


def test_calibration_on_shared_recordings_is_declared():
    report = quick_fit(activities([1], rows=3000), target="activity", window=64).report
    assert any("share recordings with training" in note for note in report["notes"])


def test_refit_keeps_the_score_and_learns_from_everything():
    options = {"target": "activity", "window": 64, "test_data": activities([7])}
    plain, refitted = quick_fit(activities(), **options), quick_fit(activities(), refit=True, **options)
    assert refitted.report["test"] == plain.report["test"] and "learned from everything" in refitted.report["notes"][-1]
    assert (plain.evaluate(activities([7]))["test"]["n"], refitted.evaluate(activities([7]))["test"]["n"]) == (51, 0)


@given(seed=st.integers(0, 999), classes=st.integers(2, 6))
def test_metrics_agree_with_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    actual, scores = rng.permutation(np.arange(60) % classes), rng.integers(1, 5, (60, classes)).astype(float)
    predicted, scores = scores.argmax(axis=1), scores / scores.sum(axis=1, keepdims=True)
    f1 = sklearn.metrics.f1_score(actual, predicted, average="macro")
    assert metrics.macro_f1(metrics.confusion(actual, predicted, classes)) == pytest.approx(f1)
    assert metrics.macro_auc(actual, scores) == pytest.approx(
        sklearn.metrics.roc_auc_score(np.eye(classes)[actual], scores)
    )


@pytest.mark.parametrize("groups", [3, 12])
def test_the_interval_covers_the_true_accuracy_when_groups_differ(groups):
    rng = np.random.default_rng(0)
    clusters, covered = np.repeat(np.arange(groups), 200), 0
    for _ in range(400):
        hits = rng.random(len(clusters)) < rng.beta(8, 2, groups)[clusters]
        low, high = metrics.proportion_interval(hits, [clusters], len(hits))
        covered += low <= 0.8 <= high
    assert 0.92 <= covered / 400 <= 0.995
