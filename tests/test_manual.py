"""The manual's examples run as written."""

import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from makers import quick_fit
from servers import free_port, running, until

from sensilla.demo import copy_data
from sensilla.networks import NETWORKS

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_commands(run):
    pages = ["README.md", "docs/fitting.md", "docs/predicting.md", "docs/compressing.md", "docs/exporting.md"]
    lines = [line for page in pages for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sensilla ")]
    assert {words[0] for words in commands} == {"demo", "inspect", "fit", "predict", "evaluate", "compress", "export"}
    for words in dict.fromkeys(map(tuple, commands)):
        result = run(*words, *["--effort", 0.4] * ("--distill" in words))
        assert result.status == 0, result.err
        if words[0] in ("demo", "fit", "evaluate"):
            assert float(re.match(r"Accuracy ([\d.]+)%", result.out)[1]) > 80


def test_the_live_demo_and_the_guide_to_serving(run):
    port = str(free_port())
    serve, replay = (
        shlex.split(line.replace("8000", port), comments=True)
        for line in blocks("docs/serving.md", "sh")[0].splitlines()
    )
    data = copy_data(Path("sensilla-demo"))
    model = quick_fit(data, target="exercise", rate=50)
    model.save("watch.sensilla"), model.save("sensilla-demo/watch.sensilla")
    for words, devices in [(serve[1:], 14), (["demo", "--live"], 6)]:
        with running(*words, "--port", port) as client:
            assert words[0] == "demo" or run(*replay[1:]).status == 0
            until(lambda devices=devices: [own["status"] for own in client.get("/devices").json()] == ["ok"] * devices)


@pytest.mark.parametrize("page", ["anomalies", "quantities", "forecasting", "repairing", "classes", "embeddings"])
def test_a_guide_runs_and_its_models_beat_their_baselines(run, open_page, page):
    for line in "".join(blocks(f"docs/{page}.md", "sh")).replace("\\\n", " ").splitlines():
        result = run(*(words := shlex.split(line)[1:]))
        assert result.status == 0, result.err
        if words[0] == "fit":
            assert not re.search("not clearly better|no better", result.out)
            report = open_page(words[-1].replace(".sensilla", ".report.html"))
            assert "baseline" in report.inner_text("#verdict").lower()


def test_the_guides_to_networks(run):
    lines = "".join(blocks("docs/networks.md", "sh") + blocks("docs/choosing.md", "sh")).replace("\\\n", " ")
    for line in dict.fromkeys(lines.splitlines()):
        result = run(*shlex.split(line.replace("--search", "--search --trials 1"))[1:])
        assert result.status == 0, result.err
        assert " demo " in line or float(re.search(r"([\d.]+)%", result.out)[1]) > 50


@pytest.mark.parametrize("page", ["few-labels", "updating", "stress"])
def test_the_guides_to_strategies(run, page):
    for line in "".join(blocks(f"docs/{page}.md", "sh")).replace("\\\n", " ").splitlines():
        result = run(*(words := shlex.split(line)[1:]))
        assert result.status == 0, result.err
        assert words[0] in ("demo", "suggest") or float(re.match(r"Accuracy ([\d.]+)%", result.out)[1]) > 50


@pytest.mark.parametrize("page", ["docs/python.md", "docs/extending.md", "docs/streaming.md"])
def test_python(page, monkeypatch):
    list(NETWORKS)
    monkeypatch.setattr(NETWORKS, "parts", dict(NETWORKS.parts))
    copy_data(Path("sensilla-demo"))
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert "shallow" in NETWORKS.parts if "Shallow" in names else names["model"].report["test"]["accuracy"] > 0.5


def test_the_wheel_holds_every_file_of_the_package():
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()], cwd=ROOT, check=True)
    packed = set(zipfile.ZipFile(next(Path().glob("*.whl"))).namelist())
    source = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT / "src").as_posix() for path in source} <= packed
    assert (ROOT / "src/sensilla/demo/watch.csv.gz").stat().st_size <= 1_000_000
