"""Smaller models, scored as the files that they are."""

import copy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from makers import activities, assert_streams_as_it_predicts, probabilities, recording, wave

import sensilla
from sensilla import SensillaError
from sensilla.compress import int8, structure
from sensilla.export.onnx import check_parity
from sensilla.networks import Shape
from sensilla.networks.blueprints import blueprint
from sensilla.networks.compact import shaped_like
from sensilla.objectives.model import Member
from sensilla.tasks import TASKS
from sensilla.workflow.restore import restore

QUICK = {"effort": 0.05, "where": "row <= 560"}


def test_int8_is_three_times_smaller_and_the_file_gives_the_score(model, folder, run, open_page):
    words = [folder / "train.csv", "--where", "row <= 560"]
    report = run("compress", folder / "model.sensilla", *words, "--int8", "-o", "small.sensilla", "--json").json
    before, after = (report["compression"][own] for own in ("before", "after"))
    assert 3 * after["size"] <= before["size"] == len(model.predictor.graph.content)
    assert 3 * Path("small.sensilla").stat().st_size <= (folder / "model.sensilla").stat().st_size
    assert report["split"]["test"] == [5, 6] and before["accuracy"] == model.report["test"]["accuracy"]
    assert run("evaluate", "small.sensilla", *words, "--json").json["test"] == report["test"]
    assert "latency" in open_page("small.report.html").inner_text("#compression")
    small = sensilla.load("small.sensilla")
    assert small.predictor.shared(8)
    assert_streams_as_it_predicts(small, recording("run"), np.random.default_rng(0), hop=8)


def test_the_methods_combine_and_the_result_can_be_compressed_again(model, folder):
    small = model.compress(folder / "train.csv", distill=True, prune=0.3, low_rank=True, **QUICK)
    smaller = small.compress(folder / "train.csv", **QUICK)
    assert smaller.compress(folder / "train.csv", prune="20%", **QUICK).report["compression"]["methods"] == [
        "--prune 0.2",
        "--int8",
    ]
    sizes = [len(own.predictor.graph.content) for own in (model, small, smaller)]
    assert sizes[0] > 8 * sizes[1] > 16 * sizes[2] and smaller.report["test"]["accuracy"] > 0.97
    assert smaller.report["compression"]["methods"] == ["--int8"]
    window = recording("walk", 64).to_numpy().T[np.newaxis].astype(np.float32)
    assert check_parity(restore(smaller.predictor), smaller.predictor.graph, window) < 1e-5


def test_limits_pick_the_mix(model, folder, run):
    words = ["compress", folder / "model.sensilla", folder / "train.csv", "--effort", 0.1, "-o", "small.sensilla"]
    made = run(*words, "--max-size", "20kB", "--json").json["compression"]
    assert 10_000 < made["after"]["size"] <= 20_000 and made["methods"][0].startswith("--distill")
    assert run(*words[:-1], "same.sensilla", "--max-latency", "1s", "--json").json["compression"]["methods"] == []
    kept = Path("small.sensilla").read_bytes()
    result = run(*words, "--distill", "--max-latency", "1us")
    assert result.status == 2 and "no method gets below" in result.err
    assert Path("small.sensilla").read_bytes() == kept


def test_a_small_channel_beside_a_large_one_survives_int8_and_a_loss_is_refused(run):
    rng = np.random.default_rng(0)
    pl.concat(
        pl.DataFrame({"fine": 0.01 * wave(hertz, 400, rng), "coarse": rng.normal(0, 1000, 400)}).with_columns(
            subject=subject, kind=hertz, recording=subject * 100 + hertz
        )
        for subject in range(6)
        for hertz in (3, 11)
    ).write_csv("data.csv")
    sensilla.fit("data.csv", target="kind", window=32, network="cnn:width=8", epochs=30).save("m.sensilla")
    assert run("compress", "m.sensilla", "data.csv", "-o", "a.sensilla", "--json").json["test"]["accuracy"] > 0.97
    result = run(
        "compress", "m.sensilla", "data.csv", "--network", "mlp:width=1", "--effort", 0.001, "-o", "b.sensilla"
    )
    assert result.status == 2 and "past the limit of 3%" in result.err and not list(Path().glob("b.*"))


@pytest.mark.parametrize(
    ("task", "network", "methods"),
    [
        ("rul", "auto", {"tensor_train": 0.3, "int8": True}),
        ("anomaly", "auto", {"int8": True}),
        ("forecast", "linear", {"int8": True}),
        ("segment", "tcn:width=16", {"prune": True}),
        ("embed", "spectral", {"distill": True}),
    ],
)
def test_other_tasks_keep_their_skill(task, network, methods):
    data, options = TASKS[task].value.exercise(np.random.default_rng(0))
    model = sensilla.fit(data, task=task, network=network, **options)
    small = model.compress(data, effort=0.2, max_drop="30%", **methods)
    assert model.predictor.task.has_learned(small.report["test"])
    assert small.report["compression"]["before"]["n"] == pytest.approx(model.report["test"]["n"], rel=0.15)


def test_what_cannot_be_scored_honestly_or_done_is_refused(model, folder, run):
    with pytest.raises(SensillaError, match="trained on all of these examples"):
        model.compress(folder / "train.csv", where="subject <= 4 and row <= 560")
    for words, message in [
        (["--max-size", "small"], "is not a size"),
        (["--max-drop", "5"], "must be a share"),
        (["--target", "subject"], "the model is for activity"),
        (["--prune", "1.5"], "--prune"),
        (["--network", "kernels"], "cannot be a student"),
        (["-o", folder / "model.sensilla"], "original model"),
    ]:
        output = [] if "-o" in words else ["-o", "x.sensilla"]
        result = run("compress", folder / "model.sensilla", folder / "train.csv", *words, *output)
        assert result.status == 2 and message in result.err


def test_with_all_new_data_a_test_side_is_drawn_and_the_rest_becomes_known(model):
    data = activities(range(11, 16), seed=9)
    small = model.compress(data, effort=0.01)
    sides = small.evaluate(pl.concat([activities(range(1, 3)), data]))["split"]
    assert sides["test"] == small.report["split"]["test"] and {1, 2} < set(sides["train"])
    np.testing.assert_allclose(probabilities(small.predict(data)), probabilities(model.predict(data)), atol=0.05)


@settings(max_examples=12)
@given(
    network=st.sampled_from(["cnn", "mlp", "inception"]),
    methods=st.permutations([structure.low_rank, structure.tensor_train]),
    share=st.floats(0.1, 0.9),
    rounds=st.booleans(),
)
def test_any_changed_member_is_rebuilt_from_its_weights(network, methods, share, rounds):
    torch.manual_seed(0)
    plan, sample = blueprint(network, {"depth": 3} if network == "inception" else {}), torch.randn(4, 3, 40)
    fresh = Member(plan.build(Shape(3, 40)), 2).eval()
    member = copy.deepcopy(fresh)
    for method in [structure.prune, *methods]:
        method(member, share, sample)
    assert structure.count(member) < structure.count(fresh)
    if rounds:
        int8.rounding(member, sample)
        [own.freeze() for own in int8.rounders(member)]
    shaped_like(fresh, member.state_dict()).load_state_dict(member.state_dict())
    torch.testing.assert_close(fresh.eval()(sample), member.eval()(sample))


@pytest.mark.parametrize("method", [structure.low_rank, structure.tensor_train])
@pytest.mark.parametrize("network", ["cnn", "mlp"])
def test_factorising_loses_nothing_where_the_rank_is_low(method, network):
    member, sample = Member(blueprint(network, {}).build(Shape(3, 40)), 2).eval(), torch.randn(4, 3, 40)
    for weight in (own.data for own in member.encoder.parameters() if own.ndim > 1):
        weight.fill_(0.02)
        for axis, size in enumerate(weight.shape):
            weight *= (1.02 ** torch.arange(size) / 2).view(-1, *[1] * (weight.ndim - 1 - axis))
    before, size = member(sample), structure.count(member)
    method(member, 0.5, sample)
    assert structure.count(member) < 0.7 * size
    torch.testing.assert_close(member(sample), before, rtol=1e-3, atol=1e-3)
