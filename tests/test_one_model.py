"""One model gives the same answers everywhere."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx.reference
import polars as pl
import pytest
import torch
from makers import HERTZ, activities, probabilities, quick_fit, recording, write
from polars.testing import assert_frame_equal

import sensilla
from sensilla import SensillaError
from sensilla.export.onnx import check_parity
from sensilla.workflow.restore import restore

RELEASED = sorted((Path(__file__).parent / "models").glob("*.sensilla"))


def test_twice_in_a_new_process_without_torch_and_in_another_runtime(model, folder):
    data = recording("run", seed=3)
    data.write_csv("new.csv")
    first = probabilities(model.predict("new.csv"))
    np.testing.assert_array_equal(first, probabilities(model.predict("new.csv")))

    script = "import sys; sys.modules['torch'] = None; from sensilla.cli import main; main()"
    command = [sys.executable, "-c", script, "predict", folder / "model.sensilla", "new.csv"]
    np.testing.assert_allclose(probabilities(pl.read_csv(subprocess.check_output(command))), first, atol=1e-6)

    graph = onnx.reference.ReferenceEvaluator(zipfile.ZipFile(folder / "model.sensilla").read("model.onnx"))
    window = data.head(64).to_numpy().T[np.newaxis].astype(np.float32)
    np.testing.assert_allclose(graph.run(["probabilities"], {"signal": window})[0][0], first[0], atol=1e-4)


def test_inspect_and_evaluate_need_no_torch_and_telemetry_is_off(folder):
    script = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
class Watch:
    def find_spec(self, name, *rest):
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, Watch())
from sensilla.cli import run
os.chdir({str(folder)!r})
sys.exit(run(["inspect", "train.csv"]) or run(["evaluate", "model.sensilla", "train.csv"]) or "torch" in sys.modules)
"""
    assert "Accuracy 100.0%" in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.parametrize("activity", HERTZ)
def test_each_label_keeps_its_own_probability_in_every_interface(model, folder, run, activity):
    data, path = recording(activity, seed=4), folder / "model.sensilla"
    data.write_csv("new.csv")
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        assert run("predict", path, "new.csv", "-o", name).status == 0
    written = [pl.read_csv("out.csv"), pl.read_parquet("out.parquet"), pl.read_ndjson("out.jsonl")]
    printed = [
        pl.read_csv(io.StringIO(run("predict", path, "new.csv").out)),
        pl.DataFrame(run("predict", path, "new.csv", "--json").json),
    ]
    in_python = [model.predict(source) for source in (data, data.to_numpy(), sensilla.read("new.csv"))]
    for answers in written + printed + in_python:
        assert set(answers["prediction"]) == {activity} and answers[f"p_{activity}"].min() > 0.5
        assert answers.select("start", "end").rows() == [(start + 1, start + 64) for start in range(0, 537, 32)]
        np.testing.assert_allclose(probabilities(answers), probabilities(in_python[0]), atol=1e-6)


def test_arrays_give_the_same_rows_by_the_quick_way_and_the_general_one(model):
    series = recording("walk", 200).to_numpy()
    for array in (series, series.T[np.newaxis], np.stack([series[:64].T, series[64:128].T])):
        assert model.predict(array).equals(model.predict(array, rate=100))
    with pytest.raises(SensillaError, match="3 channels: x, y, z"):
        model.predict(series[:, :2])


def test_channels_are_matched_by_name(model):
    data = recording("walk")
    assert model.predict(data.select("z", X="x", y="y", other=1.5)).equals(model.predict(data))
    with pytest.raises(SensillaError, match="needs the channel z"):
        model.predict(data.drop("z"))
    data.write_csv("whole.csv"), data.drop("z").write_csv("partial.csv")
    with pytest.raises(SensillaError, match=r"partial\.csv lacks the channel z"):
        model.predict(["whole.csv", "partial.csv"])


def test_where_is_not_remembered(model):
    assert model.predict(recording("idle", 64 + 32 * 60))["end"].max() == 64 + 32 * 60


def test_parsing_is_remembered():
    def save(name, activity, seed):
        frame = recording(activity, seed=seed)
        frame[100, "x"] = -200
        Path(name).parent.mkdir(exist_ok=True)
        frame.select("x", "y").write_csv(name.replace("*", "acc"), separator=" ", include_header=False)
        frame.select("z", "y").write_csv(name.replace("*", "mag"), separator=" ", include_header=False)

    for number, activity in enumerate([*HERTZ] * 4):
        save(f"raw/*_{number}.txt", activity, number)
    write("labels.csv", "run,activity\n" + "".join(f"{n},{name}\n" for n, name in enumerate([*HERTZ] * 4)))
    options = {"columns": "a,b", "missing": -200, "define": "size = abs(acc_a)", "labels": "labels.csv", "window": 64}
    quick_fit(Path("raw/{sensor}_{run}.txt").absolute(), **options).save("m.sensilla")
    save("new/*_77.txt", "run", 77)
    answers = sensilla.load("m.sensilla").predict("new")
    assert answers.select("run", "prediction").unique().rows() == [(77, "run")]
    archive = zipfile.ZipFile("m.sensilla")
    assert not any(str(Path.cwd()).encode() in archive.read(name) for name in archive.namelist())


def test_the_file_holds_no_path_no_pickle_and_no_reading(folder):
    archive = zipfile.ZipFile(folder / "model.sensilla")
    assert archive.namelist() == [
        "model.json",
        "model.onnx",
        "weights.safetensors",
        "memory.safetensors",
        "report.json",
    ]
    readings = activities()["x"].to_numpy()[:2]
    private = [str(folder), sys.prefix, str(Path(sensilla.__file__).parent), "row <= 560", f"{readings[0]:.6f}"[:-1]]
    for name in archive.namelist():
        for secret in [*map(str.encode, private), readings.astype(np.float32).tobytes()]:
            assert secret not in archive.read(name), name


def test_a_moved_model_gives_the_same_answers(model, folder):
    Path("my models é").mkdir()
    moved = sensilla.load(shutil.copy(folder / "model.sensilla", "my models é/a b.sensilla"))
    assert moved.predict(recording("walk")).equals(model.predict(recording("walk")))


def test_every_format_has_a_stored_model(folder):
    current = json.loads(zipfile.ZipFile(folder / "model.sensilla").read("model.json"))["format"]
    assert [path.stem for path in RELEASED] == [f"format-{number}" for number in range(1, current + 1)]


@pytest.mark.parametrize("path", sorted(RELEASED[0].parent.glob("format-*/*.sensilla")), ids=lambda path: path.stem)
def test_a_stored_model_of_each_task_opens_whole(path):
    model, expected = sensilla.load(path), pl.read_parquet(path.with_suffix(".parquet"))
    answers = model.predict(path.parent.with_name("input.csv")).tail(expected.height)
    assert_frame_equal(answers.select(expected.columns), expected, abs_tol=1e-3)
    assert all(f"{model.report['test']['n']:,} " in text for text in (repr(model.report), model.report.html()))
    assert len(restore(model.predictor).members) == len(model.predictor.file.manifest.members)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_stored_model_opens_whole(path):
    model, expected = sensilla.load(path), pl.read_csv(path.with_suffix(".csv"))
    answers = model.predict(path.with_name("input.csv"))
    assert answers["prediction"].equals(expected["prediction"])
    np.testing.assert_allclose(probabilities(answers), probabilities(expected), atol=1e-4)
    assert "Accuracy" in repr(model.report) and "held-out" in model.report.html()
    assert len(restore(model.predictor).members) == len(model.predictor.file.manifest.members)


def rewritten(source, entry, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("bad.sensilla", "w") as new:
        for name in old.namelist():
            if (content := change(old.read(name)) if name == entry else old.read(name)) is not None:
                new.writestr(name, content)


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        ("model.onnx", lambda content: content[:999], "damaged"),
        ("model.onnx", lambda content: None, "damaged"),
        ("model.json", lambda content: b"[]", "damaged"),
        ("model.json", lambda content: content.replace(b'"window": 64', b'"window": 65'), "damaged"),
        ("model.json", lambda content: content.replace(b'"hop": 32', b'"hop": 0'), "damaged.*hop"),
        ("model.json", lambda content: content.replace(b'"format": 2', b'"format": 99'), "newer Sensilla"),
    ],
)
def test_an_inconsistent_model_is_refused(folder, entry, change, message):
    rewritten(folder / "model.sensilla", entry, change)
    with pytest.raises(SensillaError, match=f"bad.sensilla.*{message}"):
        sensilla.load("bad.sensilla")


def test_a_cut_or_flipped_model_is_refused(folder, run):
    whole = (folder / "model.sensilla").read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(100, len(whole) - 999, len(whole) // 7)
    ]
    for content in [b"", b"x,y\n1,2\n", whole[: len(whole) // 2], *flipped]:
        result = run("predict", write("bad.sensilla", content), folder / "train.csv")
        assert (result.status, result.out) == (2, "") and "bad.sensilla is damaged" in result.err


def test_a_graph_that_differs_from_its_network_is_refused(model):
    ensemble, sample = restore(model.predictor), recording("walk", 64).to_numpy().T[np.newaxis].astype(np.float32)
    assert check_parity(ensemble, model.predictor.graph, sample) < 1e-4
    with torch.no_grad():
        ensemble.scaling.mean.zero_()
    with pytest.raises(SensillaError, match="differs from the trained network"):
        check_parity(ensemble, model.predictor.graph, sample)


def test_remembered_parsing_holds_for_every_kind_of_source():
    def coded(frame):
        return frame.with_columns(x=pl.when(pl.int_range(pl.len()) % 7 == 3).then(-200.0).otherwise("x"))

    model = quick_fit(coded(activities()), target="activity", window=64, missing=-200, define="y = y * 9.81")
    new = coded(recording("run", seed=3))
    for source in (new.to_numpy(), sensilla.read(new)):
        assert model.predict(source).equals(model.predict(new))


def test_a_headerless_file_without_the_target_keeps_its_channels():
    activities().select("activity", "x", "y", "z").write_csv("train.csv", include_header=False)
    model = quick_fit("train.csv", target="c1", ignore="c4", window=64)
    new = recording("run", seed=3)
    new.write_csv("new.csv", include_header=False)
    assert (
        probabilities(model.predict("new.csv")).tolist()
        == probabilities(model.predict(new.select(c2="x", c3="y"))).tolist()
    )
    new.drop("z").write_csv("new.csv", include_header=False)
    with pytest.raises(SensillaError, match="it has 2 columns"):
        model.predict("new.csv")


def test_every_case_gets_its_own_row_however_much_is_missing(model):
    cases = np.stack([recording(activity, 64).to_numpy().T for activity in [*HERTZ] * 2])
    cases[0, :, 50:] = cases[1, :, 5:60] = cases[2] = np.nan
    answers = model.predict(cases)
    assert answers["start"].to_list() == [1, 2, 3, 4, 5, 6] and answers["prediction"][3:].to_list() == [*HERTZ]
