"""Comparing, cross-validating and searching; the choices of training; logs and checkpoints."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from makers import STORED, activities, probabilities, scalars
from servers import until
from torch import nn

import sensilla
from sensilla import SensillaError
from sensilla.budget import NEVER
from sensilla.networks import Recipe
from sensilla.objectives.classify import focused
from sensilla.options import FitOptions
from sensilla.report import Report
from sensilla.search.contest import Contest, Outcome
from sensilla.search.folds import with_folds
from sensilla.search.study import Study
from sensilla.tasks import TASKS
from sensilla.training.journal import Journal
from sensilla.training.optimisers import OPTIMISERS, SCHEDULES, learning_rate, make_optimiser
from sensilla.workflow import recipes
from sensilla.workflow.extras import Sources
from sensilla.workflow.question import ask
from sensilla.workflow.score import NO_SCORE

PLAIN = {"target": "activity", "group": "subject", "rate": 100, "window": 32, "hop": 16}
WORDS = [word for key, own in PLAIN.items() for word in (f"--{key}", str(own))]


def test_a_comparison_keeps_the_best_which_is_what_fit_gives_alone(run, open_page):
    activities().write_csv("a.csv")
    result = run("fit", "a.csv", *WORDS, "--network", "linear,spectral:frame=16", "-o", "m.sensilla")
    assert "Leaderboard" in result.out
    model, alone = sensilla.load("m.sensilla"), sensilla.fit("a.csv", network="spectral:frame=16", **PLAIN)
    first, second = model.report["leaderboard"]["rows"]
    assert first["options"] == "--network spectral:frame=16" and first["score"] > second["score"]
    assert first["size"] == len(model.predictor.graph.content) and second["latency"] > 0 < second["seconds"]
    assert (
        model.predictor.graph.content == alone.predictor.graph.content and model.report["test"] == alone.report["test"]
    )
    assert "chosen" in open_page("m.report.html").inner_text("#leaderboard")


def test_cheap_and_costly_networks_share_their_validation_groups():
    question = ask(activities(), FitOptions(network="spectral,gru", **PLAIN), None, Sources(), True)
    contest = Contest.of(question)
    cheap, costly = (contest.prepared(question.changed(network=own)).split for own in ("spectral", "gru"))
    assert not contest.uses_all_folds and cheap["folds"][-1] == costly["valid"] and cheap["test"] == costly["test"]


def test_a_search_never_sees_the_test_side_and_keeps_to_its_limit():
    data = activities().with_columns(pl.col("x", "y") + pl.Series(np.random.default_rng(0).normal(0, 3, 10800)))
    tested = pl.col("subject") >= 5
    spoilt = data.with_columns(pl.when(tested).then(pl.col("x") * 0 + pl.col("z")).otherwise("x").alias("x"))
    options = PLAIN | {
        "window": None,
        "search": True,
        "trials": 2,
        "network": "kernels,spectral",
        "test": "subject >= 5",
    }
    one, other = (sensilla.fit(own, max_size="40kB", **options) for own in (data, spoilt))
    boards = [
        [(row["options"], row["score"], row["status"]) for row in own.report["leaderboard"]["rows"]]
        for own in (one, other)
    ]
    assert boards[0] == boards[1] and ("--network kernels", None, "over the limit") in boards[0]
    assert any(words.startswith("--network kernels:count=") and status == "done" for words, _, status in boards[0])
    assert one.predictor.graph.content == other.predictor.graph.content and len(one.predictor.graph.content) <= 40_000
    assert one.report["test"] != other.report["test"]


def study(folder=None, **options):
    question = ask(activities(), FitOptions(search=True, **PLAIN | options), None, Sources(), True)
    return Study(Contest.of(question), Journal(folder, every=0), NEVER)


def play(own, count):
    """Made-up scores, in which a wider GRU is better."""
    entries = []
    while len(entries) < count and (trial := own.next()):
        error = 0.5 - 0.2 * trial.entry["network"].startswith("gru") - 0.1 * ("hidden=128" in trial.entry["network"])
        own.record(Outcome({"number": trial.number, "entry": trial.entry, "status": "done", "error": error}))
        entries.append(trial.entry)
    return entries


def test_a_search_varies_what_is_free_and_goes_on_where_it_stopped():
    options = {"window": None, "trials": 30, "schedule": "step"}
    whole = play(study(**options), 99)
    assert whole[0] == {"network": "auto"} and len({str(own) for own in whole}) == 30
    assert {key for own in whole for key in own} == {"network", "window", "learning_rate", "weight_decay"}
    assert sum("gru:hidden=128" in own["network"] for own in whole) > 2
    begun = play(study(Path("kept"), **options), 4)
    resumed = play(study(Path("kept"), **options), 99)
    assert begun + resumed[:4] == whole[:8] and len({str(own) for own in begun + resumed}) == 30
    assert study(Path("kept"), budget="1h", **options).rows and not study(Path("kept"), seed=1, **options).rows
    fixed = play(study(network="lstm:hidden=8", learning_rate=0.01, trials=8), 99)
    assert all("hidden=8" in own["network"] and not {"window", "learning_rate"} & set(own) for own in fixed)


def test_a_trial_that_lags_is_pruned():
    own = study()
    for loss in (0.3, 0.4):
        trial = own.next()
        assert not any(own.should_prune(trial.number, check, loss) for check in range(1, 9))
        row = {"number": trial.number, "entry": trial.entry, "status": "done", "error": loss}
        own.record(Outcome(row, (sensilla.load(Path(__file__).parent / "models/format-2.sensilla").predictor.file, {})))
    slow, quick = own.next().number, own.next().number
    assert [own.should_prune(slow, check, 0.9) for check in (1, 2, 3)] == [False, False, True]
    assert not own.should_prune(quick, 3, 0.2)


def test_anomaly_networks_are_ranked_by_how_faults_stand_out():
    data, options = TASKS["anomaly"].value.exercise(np.random.default_rng(0))
    board = sensilla.fit(data, task="anomaly", network=["linear", "autoencoder:width=1"], epochs=1, **options).report[
        "leaderboard"
    ]
    assert board["measure"] == "AUC on made faults" and board["rows"][0]["score"] > 0.7


def test_cross_validation_tests_every_group_once(run):
    """One subject's labels are wrong, so only a fold that never learned them scores so low."""
    swapped = pl.col("activity").replace({"walk": "run", "run": "walk"})
    activities().with_columns(activity=pl.when(subject=2).then(swapped).otherwise("activity")).write_csv("a.csv")
    result = run("fit", "a.csv", *WORDS, "--network", "spectral", "--folds", 3, "-o", "m.sensilla")
    report = sensilla.load("m.sensilla").report
    folds = report["cross_validation"]["folds"]
    assert sorted(own for fold in folds for own in fold["held_out"]) == report["split"]["train"] == [1, 2, 3, 4, 5, 6]
    assert all((fold["test"]["accuracy"] < 0.7) == (2 in fold["held_out"]) for fold in folds)
    assert report["test"]["accuracy"] == pytest.approx(np.mean([fold["test"]["accuracy"] for fold in folds]))
    assert result.out.startswith("Cross-validated: ") and "Cross-validated" in Path("m.report.html").read_text()


@pytest.mark.parametrize("path", sorted(STORED.glob("*.sensilla")), ids=lambda path: path.stem)
def test_every_task_reports_its_folds(path):
    summary = sensilla.load(path).report.summary
    unscored = {key: own for key, own in summary.items() if key not in ("interval_by", "groups", "compression")}
    unscored = Report(unscored | NO_SCORE.summary)
    folds = [{"held_out": [name], "test": summary["test"], "baseline": summary["baseline"]} for name in "ab"]
    assert "No score" in repr(unscored) and "No score" in unscored.html()
    for text in (repr(report := with_folds(unscored, folds, "group")), report.html()):
        assert "Cross-validated: " in text and "standard deviation" in text


def test_folds_never_take_the_remaining_lives_of_the_test_data():
    data, options = TASKS["rul"].value.exercise(np.random.default_rng(0))
    unit = "engine"
    tested = data.with_columns(pl.selectors.float() + 0.01).group_by(unit, maintain_order=True).head(30)
    Path("left.txt").write_text("40\n" * data[unit].n_unique())
    plain, further = (
        sensilla.fit(data, network="linear", folds=2, **options, **more).report["cross_validation"]["mean"]
        for more in ({}, {"test_data": tested, "remaining": "left.txt"})
    )
    assert plain["rmse"] == pytest.approx(further["rmse"])


def test_a_network_that_diverges_costs_the_others_nothing_and_a_resumed_comparison_tidies_up(monkeypatch):
    options = PLAIN | {"network": "spectral,mlp", "optimiser": "sgd", "learning_rate": 100, "epochs": 5}
    options |= {"checkpoints": "kept", "checkpoint_every": "1us"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("sensilla.workflow.fit.conclude", lambda *_: 1 / 0)
        sensilla.fit(activities(), **options)
    monkeypatch.setattr(Contest, "attempt", None)
    report = sensilla.fit(activities(), **options).report
    assert [row["status"] for row in report["leaderboard"]["rows"]] == ["done", "failed"]
    assert "diverged" in " ".join(report["notes"]) and not Path("kept").exists()


def test_folds_leave_a_chosen_test_side_out_and_forecast_only_forwards():
    data, options = TASKS["forecast"].value.exercise(np.random.default_rng(0))
    data = data.with_columns(step=pl.int_range(pl.len()))
    last = len(data) * 4 // 5
    report = sensilla.fit(data, network="linear", folds=2, test=f"step >= {last}", ignore="step", **options).report
    rows = [
        [int(own) for own in fold["held_out"][0].split()[-1].split("-")] for fold in report["cross_validation"]["folds"]
    ]
    assert 1 < rows[0][0] < rows[0][1] < rows[1][0] < rows[1][1] <= last and report["test"]["n"] and report["details"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 7}, "--folds 7 is too many: by subject, the training side has 6"),
        ({"folds": 2, "valid": "subject = 1"}, "Give one of them"),
        ({"trials": 3}, "--trials is for --search"),
        ({"network": "spectral", "max_size": "1kB"}, "the limits are too tight"),
        ({"logs": "taken/logs"}, "a file is in the way"),
        ({"device": "cpu,meta"}, "cannot be used|different GPUs"),
        ({"cluster": "head"}, "must be the head's HOST:PORT"),
    ],
)
def test_refusals(options, message):
    Path("taken").touch()
    with pytest.raises(SensillaError, match=message):
        sensilla.fit(activities(), **PLAIN | options)


@pytest.mark.parametrize(("optimiser", "schedule"), list(zip(OPTIMISERS, [*SCHEDULES, "linear"], strict=True)))
def test_each_optimiser_and_schedule_descends_at_its_usual_rate(optimiser, schedule):
    torch.manual_seed(0)
    recipe = recipes.tuned(Recipe(learning_rate=0.01), FitOptions(optimiser=optimiser, schedule=schedule))
    layer, rows = nn.Linear(8, 1), torch.randn(64, 8)
    made, rates = make_optimiser(layer, recipe), [learning_rate(recipe, step / 400) for step in range(400)]
    assert type(made).__name__.lower() == optimiser and max(rates) == pytest.approx(recipe.learning_rate, rel=0.02)
    assert rates[-1] == recipe.learning_rate if schedule == "constant" else rates[-1] < 0.02 * max(rates)
    for made.param_groups[0]["lr"] in rates:
        made.zero_grad()
        (loss := (layer(rows)[:, 0] - 0.3 * rows[:, 0]).square().mean()).backward()
        made.step()
    assert loss < 0.01


def test_the_focal_loss_is_the_papers():
    truth = torch.tensor([0.9, 0.2])
    assert focused(-truth.log()) == pytest.approx(float((-((1 - truth) ** 2) * truth.log()).mean()))


def test_a_weighted_loss_finds_more_of_a_rare_class():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"fault": (rare := rng.random(6000) < 0.04), "a": rng.normal(1.5 * rare), "b": rng.normal(size=6000)}
    )
    plain, weighted = (
        sensilla.fit(table, target="fault", layout="table", network="linear", loss=loss).report["details"]["classes"][1]
        for loss in (None, "weighted")
    )
    assert plain["recall"] < 0.35 and weighted["recall"] > 0.6


def test_a_killed_fit_goes_on_to_the_same_model_and_logs_its_training(run):
    activities().write_csv("a.csv")
    words = ["fit", "a.csv", *WORDS, *shlex.split("--network denoising_autoencoder --epochs 150 --loss focal")]
    words += shlex.split("--optimiser sgd --schedule step --learning-rate 0.02 --batch 32 --checkpoint-every 1ms")
    with subprocess.Popen([sys.executable, "-m", "sensilla", *words, "-o", "m.sensilla"]) as process:
        until(lambda: list(Path().glob("m.checkpoints/*.checkpoint")), 90)
        process.kill()
    assert not Path("m.sensilla").exists()
    assert "Went on from the checkpoints" in run(*words, "--logs", "resumed", "-o", "m.sensilla").err
    assert "Went on" not in run(*words, "--logs", "whole", "-o", "w.sensilla").err and not list(
        Path().glob("*.checkpoints")
    )
    assert np.array_equal(*(probabilities(sensilla.load(own).predict("a.csv")) for own in ("m.sensilla", "w.sensilla")))
    resumed, whole = (scalars(f"{own}/denoising_autoencoder-1") for own in ("resumed", "whole"))
    assert len(resumed["learning_rate"]) < len(whole["learning_rate"]) and max(whole["learning_rate"]) == pytest.approx(
        0.02
    )
    assert whole["pretraining_loss"][-1] < whole["pretraining_loss"][0] and whole["loss"][-1] < whole["loss"][0]
    assert len(whole["held_out_loss"]) == 8


def test_other_data_or_a_damaged_file_is_no_checkpoint(monkeypatch, caplog):
    options = PLAIN | {"network": "spectral", "checkpoints": "kept", "checkpoint_every": "1us"}
    monkeypatch.setattr(Journal, "clear", lambda self: None)
    first = sensilla.fit(activities(), **options)
    (kept,) = Path("kept").iterdir()
    sensilla.fit(activities(seed=1), **options)
    assert len(list(Path("kept").iterdir())) == 2 and "Went on" not in caplog.text
    kept.write_bytes(kept.read_bytes()[:100])
    assert sensilla.fit(activities(), **options).report["test"] == first.report["test"] and "damaged" in caplog.text
