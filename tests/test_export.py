"""Exports give the model's answers, in real compilers, emulators and runtimes."""

import ctypes
import json
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from makers import HERTZ, activities, probabilities, program, recording

import sensilla
from benchmarks.boards import BOARDS, STRICT
from sensilla import SensillaError
from sensilla.demo import plant
from sensilla.tasks import TASKS

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "models" / "format-2"
HOSTILE = 'a"b\\n??/ */ é %s'


@pytest.fixture(scope="module")
def small(model, folder):
    return model.compress(folder / "train.csv", distill=True, int8=True, effort=0.05)


def self_test(folder, board="host"):
    board = BOARDS[board]
    [program(name) for name in (board.compiler, *board.emulator[:1])]
    return board.run(*(board.compile(Path(folder, name), *STRICT) for name in ("selftest.c", "model.c")))


def pushed(folder, samples, *machine):
    """Each decision of the compiled model, with its sample's number from 1, as the bytes of its struct."""
    subprocess.run([program("gcc"), "-O2", "-shared", "-fPIC", "model.c", "-lm", "-o", "m.so"], cwd=folder, check=True)
    library, state, answer = (
        ctypes.CDLL(f"{Path(folder).absolute()}/m.so"),
        *map(ctypes.create_string_buffer, (10**6, 64)),
    )
    library.model_push.restype = ctypes.c_bool
    library.model_reset(state, *machine)
    rows = enumerate(np.ascontiguousarray(samples, np.float32), 1)
    return library, {row: answer.raw for row, own in rows if library.model_push(state, own.ctypes, answer)}


@pytest.mark.parametrize("board", BOARDS)
def test_int8_and_float_pass_their_vectors_on_every_board(small, model, board):
    for name, own in [("int8", small), ("float", model)]:
        own.export(name, to="c")
        result = self_test(name, board)
        assert result.returncode == 0 and result.stdout.startswith("passed"), result.stdout
    assert "dense_int8" in Path("int8/model.c").read_text()


def test_a_wrong_weight_fails_the_self_test(small):
    small.export("c", to="c")
    Path("c/model.c").write_text(Path("c/model.c").read_text().replace("x * weight[3]", "x * weight[2]"))
    result = self_test("c")
    assert result.returncode and "FAILED" in result.stdout


def test_it_uses_the_flash_and_the_ram_that_it_states_and_no_heap(small):
    stated, board = small.export("c", to="c"), BOARDS["Cortex-M4"]
    program(board.compiler)
    built = board.compile(Path("c/model.c"), "-fstack-usage")
    assert board.flash(built) == pytest.approx(stated["flash"], rel=0.1)
    assert sum(int(line.split("\t")[1]) for line in built.with_suffix(".su").read_text().splitlines()) < 512
    needs = subprocess.check_output(["arm-none-eabi-nm", "-u", built], text=True).split()[1::2]
    assert set(needs) <= {"expf", "memset", "memcpy"}
    Path("c/size.c").write_text(f'#include "model.h"\n_Static_assert(sizeof(model_state) == {stated["ram"]}, "");')
    board.compile(Path("c/size.c"))


@pytest.mark.parametrize("hop", [None, 5, 100])
def test_the_c_follows_predict_through_a_long_recording_with_holes(model, hop):
    samples = pl.concat(recording(own, 700) for own in HERTZ).to_numpy().copy()
    samples[:40, 2] = samples[500:560] = samples[900:905, 0] = np.nan
    model.export("c", to="c", hop=hop)
    expected, (_, answers) = model.predict(samples, hop=hop), pushed("c", samples)
    assert list(answers) == expected["end"].to_list()
    got = [np.frombuffer(own, np.float32, 3) for own in answers.values()]
    np.testing.assert_allclose(got, probabilities(expected), atol=2e-3)


def test_two_classes_between_zero_and_one_with_hostile_names():
    rng, names = np.random.default_rng(0), ["low", HOSTILE]
    data = pl.DataFrame({HOSTILE + " in": rng.uniform(0, 0.4, 400) + np.arange(400) % 2 * 0.6, "kind": names * 200})
    model = sensilla.fit(data, target="kind", layout="table")
    model.export("c", to="c")
    assert self_test("c").returncode == 0
    library, answers = pushed("c", [[0.1], [0.9]])
    classes = (ctypes.c_char_p * 2).in_dll(library, "model_classes")
    assert [classes[np.frombuffer(own, np.float32, 2).argmax()].decode() for own in answers.values()] == names


@pytest.mark.parametrize("task", ["regress", "rul", "anomaly", "multilabel", "embed"])
def test_other_tasks_pass_their_vectors(task):
    sensilla.load(STORED / f"{task}.sensilla").export("c", STORED.with_name("input.csv"), to="c")
    assert self_test("c").returncode == 0


def test_an_input_just_above_the_alarm_threshold_through_every_export():
    data = plant.pumps(np.random.default_rng(0)).filter(pl.col("speed") > 100)
    model = sensilla.fit(data, task="anomaly", per="pump", target="fault", window=16, test="time >= '2024-03-04'")
    model.export("out", data, to="onnx")
    vectors = dict(np.load("out/model.onnx.npz"))
    close = vectors["is_close"]
    assert vectors["level"][close].tolist() == [1, 2] and vectors["score"][close] == pytest.approx(1, abs=1e-4)
    theirs = in_openvino("out/model.onnx", vectors["signal"])
    np.testing.assert_allclose(theirs["score"], vectors["score"], rtol=2e-3)
    assert (theirs["level"] == vectors["level"])[~close].all()

    model.export("out", data, to="c")
    assert " 0 wrong, " in self_test("out").stdout
    south = data.filter(pump="south").tail(1200).drop("time")
    expected, (_, answers) = model.predict(south), pushed("out", south.select(model.channels), 1)
    assert expected["alarm"].any() and [bool(own[12]) for own in answers.values()] == expected["alarm"].to_list()


def in_openvino(path, signal):
    sys.modules["openvino_telemetry"] = None  # it then takes a stub that sends nothing
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return {port.any_name: values for port, values in compiled(signal).items()}


def test_onnx_gives_its_vectors_in_a_second_runtime(model, small):
    for number, own in enumerate([model, small, *map(sensilla.load, sorted(STORED.glob("*.sensilla")))]):
        own.export(out := Path(str(number)), to="onnx", name="pump")
        about, vectors = json.loads((out / "pump.onnx.json").read_text()), np.load(out / "pump.onnx.npz")
        assert about["signal"]["channels"] == own.channels
        theirs, config = (
            in_openvino(out / "pump.onnx", vectors["signal"]),
            (out / "triton/pump/config.pbtxt").read_text(),
        )
        for output in about["outputs"]:
            name, tolerance = output["name"], about["tolerance"]
            kept = ~vectors["is_close"] | (output["type"] == "float32")
            np.testing.assert_allclose(theirs[name][kept], vectors[name][kept], rtol=tolerance, atol=tolerance)
            assert f'name: "{name}"' in config


def test_tflite_is_int8_scored_and_runs_in_tflite_micro(small, folder, run):
    from tflite_micro.python.tflite_micro import runtime

    small.save("small.sensilla")
    assert "give the data" in run("export", "small.sensilla", "--to", "tflite", "-o", "lite").err
    made = run("export", "small.sensilla", folder / "train.csv", "--to", "tflite", "-o", "lite", "--json").json
    assert made["after"]["accuracy"] > 0.97 and made["flipped"] <= 2 and made["size"] < 80_000
    micro, vectors = (
        runtime.Interpreter.from_file("lite/model.tflite", arena_size=50_000),
        np.load("lite/model.tflite.npz"),
    )
    for signal, expected in zip(vectors["signal"], vectors["probabilities"], strict=True):
        micro.set_input(signal[np.newaxis], 0)
        micro.invoke()
        np.testing.assert_allclose(micro.get_output(0)[0], expected, atol=2e-2)


@pytest.mark.parametrize("task", ["regress", "anomaly"])
def test_tflite_keeps_a_quantity_and_a_score(task):
    data, options = TASKS[task].value.exercise(np.random.default_rng(0))
    model = sensilla.fit(data, task=task, network="mlp" if task == "regress" else "auto", **options)
    made = model.export("lite", data, to="tflite", max_drop="20%")
    assert model.predictor.task.has_learned(made["after"])


def test_cmake_builds_it_and_the_sketch_compiles(small):
    small.export("my export", to="c", name="gym")
    for command in (["cmake", "-S", "my export", "-B", "b"], ["cmake", "--build", "b"], ["ctest", "--test-dir", "b"]):
        output = subprocess.check_output([program(command[0]), *command[1:]], text=True)
    assert "100% tests passed" in output
    Path("board.h").write_text("""
        #include <cstdio>
        enum { A0 };
        static unsigned long micros() { static unsigned long now; return now += 2500; }
        static int analogRead(int) { return 1; }
        static struct { void begin(long) {} void println(const char *text) { puts(text); } } Serial;
        void setup(), loop();
        int main() { setup(); for (int turn = 0; turn < 300; turn++) loop(); }
    """)
    sketch = ["-include", "board.h", "-x", "c++", "my export/arduino/arduino.ino", "-x", "none", "b/libgym_model.a"]
    subprocess.run([program("g++"), "-Wall", "-Werror", *sketch, "-o", "sketch"], check=True)
    assert subprocess.check_output("./sketch", text=True).strip() in HERTZ


def test_a_network_with_no_c_gets_the_command_that_makes_one(run):
    activities().write_csv("data.csv")
    sensilla.fit("data.csv", target="activity", window=32, network="inception:depth=1,filters=8").save("my m.sensilla")
    result = run("export", "my m.sensilla", "--to", "c", "-o", "c")
    assert result.status == 2 and not Path("c").exists()
    assert result.err.endswith("sensilla compress 'my m.sensilla' DATA --distill --int8 -o small.sensilla\n")
    assert not run(
        "compress", "my m.sensilla", "data.csv", "--distill", "--int8", "--effort", 0.1, "-o", "s.sensilla"
    ).status
    assert "RAM" in run("export", "s.sensilla", "--to", "c", "-o", "c").out


def test_a_users_own_network_has_c_if_its_operators_do():
    nn = torch.nn
    own = nn.Sequential(nn.Conv1d(3, 6, 5, padding=2), nn.LeakyReLU(), nn.Conv1d(6, 9, 3, 2, dilation=2), nn.GELU())
    sensilla.fit(activities(), target="activity", window=32, network=own, epochs=2).export("c", to="c")
    assert self_test("c").returncode == 0


def test_an_export_replaces_only_its_own_files(model, small):
    model.export("c", to="c")
    small.export("c", to="c")
    Path("c/arduino/arduino.ino").write_text("my work")
    before = Path("c/model.c").read_bytes()
    with pytest.raises(SensillaError, match=r"arduino\.ino in c is not as an export wrote it"):
        model.export("c", to="c")
    assert Path("c/model.c").read_bytes() == before
    with pytest.raises(SensillaError, match="--name"):
        model.export("d", to="c", name="a;b")
    with pytest.raises(SensillaError, match="--to onnx"):
        sensilla.load(STORED / "forecast.sensilla").export("d", to="c")


def test_the_runtime_distribution_needs_only_what_it_declares(folder):
    projects = [
        tomllib.loads((own / "pyproject.toml").read_text())["project"] for own in (ROOT, ROOT / "sensilla-runtime")
    ]
    assert set(projects[1]["dependencies"]) < set(projects[0]["dependencies"])
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()]
    subprocess.run(build, cwd=ROOT / "sensilla-runtime", check=True)
    zipfile.ZipFile(next(Path().glob("sensilla_runtime-*.whl"))).extractall()
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "plotly", "onnxscript", "torch_pruning", "pandas"]))
import sensilla
from sensilla.cli import run
model, data = {str(folder / "model.sensilla")!r}, {str(folder / "train.csv")!r}
assert sensilla.__file__.startswith({str(Path.cwd())!r})
assert sensilla.load(model).stream(hop=8).push([[0, 1, 1000]] * 80).height == 3
export = ["export", model, "--to", "c", "-o", "c"]
for words in (["inspect", data], ["predict", model, data], ["evaluate", model, data], export):
    assert run(words) == 0
sys.exit(run(["compress", model, data, "-o", "x.sensilla"]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2 and "sensilla-runtime leaves out" in result.stderr, result.stderr
