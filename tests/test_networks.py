"""What must hold for every network, in every form, and what each family promises."""

import re

import numpy as np
import polars as pl
import pytest
import torch
from makers import activities
from torch import nn

import sensilla
from sensilla import SensillaError, conformance
from sensilla.export.onnx import check_parity, to_onnx
from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import bears_bfloat16
from sensilla.networks.blueprints import blueprint, blueprints, encoders, listed
from sensilla.networks.fronts import FRONTS
from sensilla.networks.fuzzy import Rules
from sensilla.objectives.model import Member
from sensilla.objectives.steps import Masked, steps_of
from sensilla.runtime.graph import Graph
from sensilla.training.hardware import mixed_precision

FORMS = {
    form: [part.name for part in NETWORKS if any(form in own.forms for own in encoders(part.name))]
    for form in ("pattern", "window", "table", "next", "around", "whole")
}


def built(network, form, channels=3, window=40, rate=None):
    torch.manual_seed(0)
    encoder = blueprints(network, forms=(form,))[0].build(Shape(channels, window, rate=rate))
    encoder.adapt(torch.randn(8, channels, window))
    return encoder


@pytest.mark.parametrize("form", FORMS)
def test_every_network_trains_at_any_shape(form):
    shapes = [(1, 1), (7, 1)] if form == "table" else [(1, 2), (2, 7), (3, 37), (1, 600 if form == "window" else 64)]
    for name in FORMS[form]:
        for channels, window in shapes:
            encoder, signal = built(name, form, channels, window), torch.randn(4, channels, window)
            with mixed_precision(torch.device("cpu")):
                maps = list(encoder(signal))
                losses = [maps[0].float().sum(), *(lesson(signal) for lesson in encoder.lessons())]
            assert [own.shape[1] for own in maps] == [own.width for own in encoder.tracks], name
            assert form in ("pattern", "window", "table") or maps[0].shape[-1] == window, name
            assert sum(losses).isfinite() and bears_bfloat16(encoder), name
            if encoder.recipe.learner == "gradient":
                sum(losses).backward()


@pytest.mark.parametrize("name", [*FORMS["next"], "resnet:norm=layer,kernel=4"])
def test_a_causal_network_never_sees_ahead(name):
    encoder, signal = built(name, "next").eval(), torch.randn(2, 3, 40)
    before, after = (steps_of(encoder, own) for own in (signal, signal + (torch.arange(40) >= 25)))
    assert torch.allclose(before[:, :25], after[:, :25], atol=1e-6) and not torch.allclose(before[:, 25], after[:, 25])


@pytest.mark.parametrize("step", [0, 16, 17, 39])
def test_a_denoising_autoencoder_is_blind_to_the_step_that_it_gives(step):
    member, signal = Masked(blueprint("conv_autoencoder", {}, ["whole"]), Shape(3, 40), 3).eval(), torch.randn(2, 3, 40)
    change = (member.features(signal) - member.features(signal + (torch.arange(40) == step))).abs().amax(dim=(0, 2))
    assert change[step] < 1e-6 < change.max()


@pytest.mark.parametrize("network", ["rnn:bidirectional=true", "gru:bidirectional=true,depth=2,attention=true"])
def test_recurrent_layers_export_as_one_operator(network):
    class Whole(Member):
        def forward(self, inputs):
            return (super().forward(inputs),)

    member = Whole(built(f"{network},patch=1", "window", window=300), 2)
    graph = Graph(to_onnx(member, (3, 300), ["raw"]))
    assert check_parity(member, graph, np.random.default_rng(0).normal(size=(5, 3, 300)).astype("f")) < 1e-4
    assert len(graph.content) < 4 * sum(own.numel() for own in member.parameters()) + 20_000


@pytest.mark.parametrize(
    ("task", "network"),
    [
        ("forecast", "gru"),
        ("segment", "unet"),
        ("anomaly", "variational_autoencoder"),
        ("denoise", "conv_autoencoder"),
        ("embed", "conv_autoencoder"),
        ("classify", "lstm:front=fbcsp"),
        ("classify", "cnn:front=spectrogram,activation=mish,norm=group"),
    ],
)
def test_a_network_serves_other_tasks_and_takes_shared_settings(task, network):
    conformance.check(task, network)


def tone(hertz, rate=1000, length=1000):
    return torch.sin(2 * torch.pi * hertz * torch.arange(length) / rate).view(1, 1, -1)


def test_a_band_pass_keeps_its_band_and_an_envelope_follows_the_size():
    front = built("cnn:front=bandpass,band=80-160", "window", 1, 1000, 1000).front
    passed = front(tone(120) + tone(20) + tone(300) + 50)
    assert torch.allclose(2 * passed[..., 100:-100], tone(120)[..., 100:-100], atol=0.02)
    front, size = built("cnn:front=envelope,band=200-400", "window", 1, 1000, 1000).front, 1 + tone(10) / 2
    assert torch.allclose(2 * front(size * tone(300) + tone(30))[..., 50:-50], size[..., 50:-50], atol=0.02)


@pytest.mark.parametrize("front", ["spectrogram", "scalogram", "fbcsp"])
def test_a_higher_tone_lights_a_higher_band(front):
    front = built(f"cnn:front={front},band=20-400", "window", 1, 1000, 1000).front
    low, middle, high = (int(front(tone(hertz)).mean(dim=2).argmax()) for hertz in (40, 150, 350))
    assert low < middle < high


@pytest.mark.parametrize("front", FRONTS)
def test_any_network_takes_a_front_end(front):
    for name in FORMS["window"]:
        encoder = built(f"{name}:front={front}", "window", 2, 17)
        assert Member(encoder, 2)(torch.randn(3, 2, 17)).isfinite().all(), name


@pytest.mark.parametrize("name", ["sparse_autoencoder", "contractive_autoencoder", "variational_autoencoder"])
def test_an_autoencoders_penalty_reaches_its_code(name):
    encoder = built(name, "whole")
    encoder(torch.randn(16, 3, 40))
    encoder.penalty.backward()
    assert encoder.layers[1].weight.grad.any() and encoder.layers[6].weight.grad is None


@pytest.mark.parametrize("name", ["rbm", "stacked_autoencoder:depth=1", "denoising_autoencoder"])
def test_lessons_teach_rebuilding_without_labels(name):
    encoder, signal = built(name, "window", 1, 32), (torch.rand(256, 1, 1) * 7 + torch.arange(32) / 3).sin()
    optimiser = torch.optim.Adam(encoder.parameters(), 3e-3)
    for _ in range(200):
        optimiser.zero_grad()
        encoder.lessons()[0](signal).backward()
        optimiser.step()
    assert (encoder.eval().rebuilt(signal) - signal).square().mean() < 0.1 * signal.var()


def test_printed_rules_are_the_ones_that_run():
    rules, rows = Rules(Shape(3, 1), 6, 2), torch.randn(4000, 3, 1)
    rules.adapt(rows)
    assert torch.allclose(rules.train()(rows), rules.eval()(rows), atol=1e-5)
    rules.slopes.data *= 1e4  # crisp
    readings = dict(zip("abc", (rows[..., 0] * 10 + 100).T, strict=True))
    words = rules.conditions(list("abc"), torch.full((3,), 100.0), torch.full((3,), 10.0))
    for clauses, fires in zip(words, rules(rows).T > 0.5, strict=True):
        holds = torch.stack([(readings[name] > bar) == is_over for name, is_over, bar in clauses]).all(dim=0)
        assert len(clauses) == 2 and (holds == fires).float().mean() > 0.99


def test_a_fuzzy_model_reports_its_rules(run):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"heat": rng.uniform(20, 100, 900), "hum": rng.normal(size=900)})
    table.with_columns(state=pl.when(pl.col("heat") > 70).then(pl.lit("hot")).otherwise(pl.lit("<fine>"))).write_csv(
        "t.csv"
    )
    words = "fit t.csv --target state --layout table --network fuzzy_sequential:rules=8,clauses=1 -o m.sensilla"
    assert re.search(r"heat is over [6-8]\d.* hot +\d+%", run(*words.split()).out)
    rules = sensilla.load("m.sensilla").report["rules"]
    assert len(rules) == 8 and {own["then"] for own in rules[:2]} == {"hot", "<fine>"}
    run(*words.split(), "--refit")
    assert sensilla.load("m.sensilla").report["rules"] != rules
    with open("m.report.html") as page:
        assert "<td>&lt;fine&gt;</td>" in page.read()


def test_a_users_wide_depthwise_convolution_does_not_hang():
    module = nn.Sequential(nn.Conv1d(3, 16, 1), nn.Conv1d(16, 16, 19, padding=9, groups=16))
    assert not bears_bfloat16(module) and bears_bfloat16(module[0])


def test_lists_of_networks_keep_their_settings():
    text = "cnn:width=8, lstm:hidden=16,bidirectional=true,tcn,kernel=3,cnn:width=8"
    assert listed(text) == ["cnn:width=8", "lstm:hidden=16,bidirectional=true", "tcn:kernel=3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "cnn,resent"}, "no network named 'resent'. Did you mean 'resnet'"),
        ({"network": "cnn,lstm:hiden=8"}, "no setting named 'hiden'. Did you mean 'hidden'"),
        ({"network": "cnn:front=spectogram"}, "Did you mean 'spectrogram'"),
        ({"network": "cnn:activaton=elu"}, "Did you mean 'activation'"),
        ({"network": "resnet,cnn:front=bandpass,band=10-80"}, "half the rate: 50 Hz"),
        ({"network": "cnn:band=5-10"}, "band is for a front end"),
        ({"network": "lstm:norm=layer"}, "no normalisation to change"),
        ({"network": "lstm:bidirectional=true", "task": "anomaly", "target": None}, "from the steps before it"),
        ({"network": "fcn:norm=group", "task": "anomaly", "target": None}, "the one that it must predict"),
        ({"network": "lstm:attention"}, "attention needs a value"),
        ({"network": "front=envelope"}, "as in cnn:front=envelope"),
        ({"optimiser": "adamm"}, "Did you mean 'adam'"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"loss": "huber"}, "Choose from: cross_entropy, focal, weighted"),
        ({"network": "kernels", "optimiser": "sgd"}, "--optimiser is for a network that trains by gradients"),
    ],
)
def test_a_mistake_gets_the_nearest_names(options, message):
    with pytest.raises(SensillaError, match=re.escape(message)):
        sensilla.fit(activities(), **{"target": "activity", "rate": 100, "window": 64} | options)
