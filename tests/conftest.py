import functools
import json
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest
import torch
from makers import activities, program
from playwright.sync_api import sync_playwright
from torch.onnx._internal.exporter._registration import ONNXRegistry

import sensilla
from sensilla import cli
from sensilla.training import hardware

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")

# Torch builds the same table of operators for every export, which is a sixth of a small fit.
ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def one_thread_each(monkeypatch):
    """Tests run side by side, and torch's threads would wait for each other."""
    monkeypatch.setattr(hardware, "threads", lambda count, own=hardware.threads: own(1))
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*words):
        capsys.readouterr()
        status = cli.run([str(word) for word in words])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Holds `train.csv`, and `model.sensilla` fitted on it with the defaults."""
    folder = tmp_path_factory.mktemp("fitted")
    activities().write_csv(folder / "train.csv")
    options = {"target": "activity", "group": "subject", "rate": 100, "window": 64, "hop": 32}
    model = sensilla.fit(folder / "train.csv", test="subject >= 5", where="row <= 560", **options)
    model.save(folder / "model.sensilla")
    return folder


@pytest.fixture(scope="session")
def model(folder):
    return sensilla.load(folder / "model.sensilla")


@pytest.fixture
def browser():
    """A page in Chromium, with lists of its errors and of what it asks for."""
    trouble, asked = [], []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=program("chromium"), args=quiet).new_context().new_page()
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.context.on("request", lambda request: request.is_navigation_request() or asked.append(request.url))
        yield page, trouble, asked


@pytest.fixture
def open_page(browser):
    """Opens a file, and afterwards checks that it raised no error and asked for nothing else."""
    page, trouble, asked = browser

    def open_page(name):
        page.goto(Path(name).absolute().as_uri())
        page.wait_for_selector(".scatterlayer .trace")
        return page

    yield open_page
    assert not trouble + asked
