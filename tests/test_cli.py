import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from makers import activities, quick_fit, recording, write

import sensilla
from sensilla import SensillaError
from sensilla.files import replacing

QUICK = ["--network", "spectral", "--window", "64"]


def test_fit_prints_the_verdict_and_writes_the_model_and_its_report(run, folder):
    result = run("fit", folder / "train.csv", "--target", "Activity", "--rate", 100, *QUICK, "-o", "m.sensilla")
    assert result.out.startswith("Accuracy 100.0% for activity") and "Inputs   x, y, z" in result.out
    assert "Taking subject as the group" in result.err
    assert sorted(os.listdir()) == ["m.report.html", "m.sensilla"]


def test_options_come_from_a_file_and_typed_ones_win(run, folder):
    lines = [f"data = '{folder / 'train.csv'}'", "target = 'activity'", "channels = ['x', 'y']", "window = 32"]
    write("fit.toml", "\n".join([*lines, "output = 'm.sensilla'", "date-order = 'dmy'", "test = 'subject = 2'"]))
    result = run("fit", "--config", "fit.toml", *QUICK, "--json")
    report = result.json
    assert (report["task"], report["channels"], report["window"], result.err) == ("classify", ["x", "y"], 64, "")
    assert (report["split"]["by"], report["split"]["test"]) == ("subject", [2])
    assert report["baseline"]["accuracy"] == pytest.approx(1 / 3) and report["test"]["n"] == 51
    write("fit.toml", "\n".join([*lines, "windwo = 3"]))
    assert "Did you mean 'window'" in run("fit", "--config", "fit.toml", "-o", "m.sensilla").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "activty"], "--target: no column named 'activty'. Did you mean 'activity'?"),
        (["--group", "subjcet"], "--group: no column named 'subjcet'. Did you mean 'subject'?"),
        (["--channels", "x,w"], "--channels: no column named 'w'"),
        (["--series", "recordng"], "Did you mean 'recording'"),
        (["--where", "activity = 'run'"], "only one class of activity: 'run'"),
        (["--window", "601"], "window of 601 samples is longer than every recording"),
        (["--window", "2s"], "Give --rate"),
        (["--hop", "0"], "whole number of samples"),
        (["--task", "regress"], "needs numbers, but the target activity holds"),
        (["--cap", "5", "--task", "classify"], "--cap is for --task rul, not classify"),
        (["--network", "patchtst"], "does not suit --task classify. These do: auto, autoencoder, cnn"),
        (["--network", "incepton"], "Did you mean 'inception'"),
        (["--network", "cnn:widht=3"], "Did you mean 'width'"),
        (["--network", "cnn:width=0"], "greater than or equal to 1"),
        (["--task", "clasify"], "Did you mean 'classify'"),
        (["--strategy", "magic"], "no strategy named 'magic'"),
        (["--device", "abacus"], "--device abacus cannot be used"),
        (["--budget", "soon"], "not a length of time"),
        (["--seed", "-1"], "--seed"),
        (["--colour"], "--colour"),
        (["empty.csv"], "empty.csv: the file is empty"),
        (["dirty.csv"], "dirty.csv: the channel x holds 'about 3' in row 8"),
    ],
)
def test_a_mistake_exits_with_2_and_loses_nothing(run, folder, words, message):
    write("empty.csv", ""), write("m.sensilla", "the old model")
    dirty = activities([9]).cast({"x": pl.String})
    dirty[7, "x"] = "about 3"
    dirty.write_csv("dirty.csv")
    target = [] if "--target" in words else ["--target", "activity"]
    result = run("fit", folder / "train.csv", *words, *target, "-o", "m.sensilla")
    assert (result.status, result.out) == (2, "") and message in result.err
    assert Path("m.sensilla").read_text() == "the old model" and len(os.listdir()) == 3


def test_no_output_may_replace_the_data(run, folder):
    activities().write_csv("data.csv")
    before = Path("data.csv").read_bytes()
    model = folder / "model.sensilla"
    for words in (
        ["fit", "data.csv", "--target", "activity", "-o", "data.csv"],
        ["fit", "data.csv", "--target", "activity", "-o", "nowhere/m.sensilla"],
        ["predict", model, "*.csv", "-o", "data.csv"],
        ["predict", model, "data.csv", "-o", model],
        ["evaluate", model, "data.csv", "-o", "data.csv"],
        ["inspect", "data.csv", "--plot", "data.csv"],
    ):
        assert run(*words).status == 2
    assert Path("data.csv").read_bytes() == before


def test_a_failed_write_keeps_the_old_file():
    write("m.sensilla", "old")
    with pytest.raises(SensillaError, match="No space left"), replacing(Path("m.sensilla")) as stream:
        stream.write(b"half")
        raise OSError(28, "No space left on device")
    assert os.listdir() == ["m.sensilla"] and Path("m.sensilla").read_text() == "old"


@pytest.mark.skipif(sys.platform != "linux", reason="watches /proc for the start of training")
def test_an_interrupted_fit_stops_quietly_and_keeps_the_old_model(folder):
    write("m.sensilla", "old")
    command = [sys.executable, "-m", "sensilla", "fit", folder / "train.csv", "--target", "activity", "--epochs", "1e6"]
    with subprocess.Popen(
        [*command, "-o", "m.sensilla"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as fit:
        try:
            while fit.poll() is None and int(Path(f"/proc/{fit.pid}/stat").read_text().split()[13]) < 800:
                time.sleep(0.2)
            fit.send_signal(signal.SIGINT)
            assert fit.communicate(timeout=30)[1] == "Interrupted.\n" and fit.returncode == 130
        finally:
            fit.kill()
    assert os.listdir() == ["m.sensilla"] and Path("m.sensilla").read_text() == "old"


def test_inspect(run):
    write("a.csv", "time,speed (rpm),state\n2024-05-01T10:00:00Z,,on\n2024-05-01T10:00:00.5Z,1.5,on\n")
    (found,) = run("inspect", "a.csv", "--json").json["recordings"]
    assert (found["file"], found["rows"], found["start"], found["rate"]) == ("a.csv", 2, "2024-05-01T10:00:00+00:00", 2)
    assert found["channels"] == [{"name": "speed (rpm)", "unit": "rpm", "first": 1.5}]
    assert "state: on 100%" in run("inspect", "a.csv").out


def test_list_shows_what_the_parts_declare(run):
    networks = {part["name"]: part for part in run("list", "networks", "--json").json["networks"]}
    assert "streams" in networks["cnn"]["supports"] and "streams" not in networks["inception"]["supports"]
    assert networks["inception"]["settings"]["depth"] == 6
    assert all(word in run("list").out for word in ("classify", "supervised", ".parquet"))


def test_labels_stay_text_in_a_spreadsheet_and_a_terminal(run):
    names = {"walk": "=1+1", "idle": "-1", "run": "\x1b[2Jrun"}
    model = quick_fit(activities().with_columns(pl.col("activity").replace(names)), target="activity", window=64)
    model.save("m.sensilla")
    pl.concat([recording("walk", 64), recording("idle", 64)]).write_csv("new.csv")
    assert run("predict", "m.sensilla", "new.csv", "--hop", 64, "-o", "out.csv").status == 0
    assert pl.read_csv("out.csv").select("prediction", "candidates").rows() == [("'=1+1", "'=1+1"), ("-1", "-1")]
    assert sensilla.load("m.sensilla").predict("new.csv")["prediction"][0] == "=1+1"
    assert "\x1b" not in repr(model.report)
