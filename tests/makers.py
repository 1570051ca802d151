"""Small data with known answers."""

import itertools
import os
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tensorboardX.proto.event_pb2 import Event

import sensilla
from sensilla.runtime.predictor import Predictor

STORED = Path(__file__).parent / "models" / "format-2"
HERTZ = {"walk": 5, "idle": 1.5, "run": 12}  # neither sorted nor in order of speed


def wave(hertz, rows, rng, rate=100):
    angle = 2 * np.pi * hertz * np.arange(rows) / rate + rng.uniform(0, 7)
    return np.sin(angle) + rng.normal(0, 0.1, rows)


def recording(activity, rows=600, seed=0, rate=100):
    rng = np.random.default_rng(seed)
    x, y = (wave(HERTZ[activity], rows, rng, rate) for _ in range(2))
    return pl.DataFrame({"x": x, "y": y, "z": rng.normal(1000, 1, rows)})


def activities(subjects=range(1, 7), rows=600, seed=0):
    return pl.concat(
        recording(activity, rows, (seed, subject, number)).with_columns(
            recording=subject * 10 + number, subject=subject, activity=pl.lit(activity)
        )
        for subject in subjects
        for number, activity in enumerate(HERTZ)
    )


def quick_fit(data, **options):
    return sensilla.fit(data, **{"network": "spectral"} | options)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def probabilities(answers):
    return answers.select(pl.selectors.starts_with("p_")).to_numpy()


def program(name):
    path = shutil.which(name)
    if path is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    assert path, f"CI must install {name}"
    return path


def pieces(size, rng, longest=90):
    """Slices that cut so many rows at random, some of them empty."""
    edges = np.append(0, rng.integers(0, longest, 4 * size // longest + 9).cumsum())
    return [slice(low, high) for low, high in itertools.pairwise([*edges[edges < size], size])]


def assert_streams_as_it_predicts(model, data, rng, longest=90, **options):
    stream = model.stream(**options)
    live = [stream.push(data[part]) for part in pieces(len(data), rng, longest)] + [stream.gap()]
    live = pl.concat(filter(len, live))
    options.pop("patience", None)
    assert_frame_equal(live, model.predict(data, **options).select(live.columns), abs_tol=1e-4, rel_tol=1e-4)
    return live


def stored(task, rate=100):
    file = (model := sensilla.load(STORED / f"{task}.sensilla")).predictor.file
    inputs = {"signal": file.manifest.inputs["signal"].model_copy(update={"rate": rate})}
    manifest = file.manifest.model_copy(update={"inputs": inputs})
    return sensilla.Model(Predictor(replace(file, manifest=manifest)), model.report)


def mixed(rows=400, seed=0):
    return pl.concat(recording(activity, rows, (seed, number)) for number, activity in enumerate(HERTZ))


def troubled(rng, rate=100):
    """With a late channel, holes, a silence, lost samples, a short gap and a long one."""
    values = mixed(500).to_numpy().copy()
    values[:9, 1] = values[200:230, 0] = values[400:470] = values[rng.integers(1500, size=20), 2] = np.nan
    kept = ~np.isin(np.arange(1500), [300, 620, 621, *range(700, 709), *range(900, 1100), 1105])
    return pl.DataFrame(values, list("xyz")).with_columns(time=np.arange(1500) / rate).filter(kept)


def scalars(run):
    """What TensorBoard would draw."""
    content, found = b"".join(own.read_bytes() for own in sorted(Path(run).glob("events*"))), {}
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        for value in event.summary.value:
            found.setdefault(value.tag, []).append(value.simple_value)
    return found
