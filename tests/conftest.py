import json
from dataclasses import dataclass

import hypothesis
import pytest
from makers import activities

import sensilla
from sensilla import cli

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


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
