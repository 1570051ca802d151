"""Data that goes through the cache in blocks must read as it does in memory."""

import contextlib
import json
import os
import subprocess
import sys
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import activities, write
from polars.testing import assert_frame_equal

import sensilla
from sensilla.data import grid, store
from sensilla.formats import text
from sensilla.options import FitOptions
from sensilla.workflow.inspect import describe
from sensilla.workflow.prepare import prepare

LONG_NAME = "cutting with the worn tool"


@contextlib.contextmanager
def little_memory(block=97):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "MEMORY_ROWS", 150)
        patch.setattr(store, "MEMORY_BYTES", 30_000)
        patch.setattr(store, "BLOCK_VALUES", block)
        patch.setattr(text, "BLOCK_BYTES", 40 * block)
        yield


def log(rng, rows=3000):
    """Two machines, with a gap, lost and late rows, holes in a channel, and a whole number that turns fractional."""
    steps = np.where(rng.random(rows) < 0.01, 20, 10)
    steps[rng.integers(rows)] = 60_000
    order = np.arange(rows)
    late = 2 * rng.integers(rows // 2, size=5)
    order[late], order[late + 1] = late + 1, late
    return pl.DataFrame({
        "time": np.datetime64("2024-03-31T00:59:40", "ms") + steps.cumsum(),
        "a": pl.Series(np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(3)), nan_to_null=True),
        "b": [f"{number}" if row < 2000 else f"{number}.5" for row, number in enumerate(rng.integers(99, size=rows))],
        "state": np.repeat(np.resize(["007", "8", LONG_NAME], 10), rows // 10),
    })[order]  # fmt: skip


SHAPES = {
    "plain": lambda frame: frame,
    "newest first": lambda frame: frame.reverse(),
    "taking turns": lambda frame: pl.concat([frame.with_columns(device=own) for own in (1, 2)]).sort("time"),
    "day first": lambda frame: frame.with_columns(pl.col("time").dt.strftime("%d.%m.%Y %T%.3f")),
    "clock change": lambda frame: frame.with_columns(
        pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin").dt.strftime("%FT%T%.3f%:z")
    ),
    "epoch": lambda frame: frame.with_columns(pl.col("time").dt.epoch("ms")),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_blocks_change_nothing(shape, ending):
    rng = np.random.default_rng(len(shape))
    for name in ("one", "two"):
        getattr(SHAPES[shape](log(rng)), f"write_{ending}")(f"{name}.{ending}")
    labels = write("labels.txt", "file,start,end,shift\none,5,900,early\ntwo,100,2500,late\n")

    def everything(source):
        data = sensilla.read(source, target="state", define="c = a * 2", where="row % 700 > 3", labels=labels)
        prepared = prepare(data, FitOptions(window="32", hop="8"))
        return data.table, json.loads(json.dumps(describe(data))), prepared

    for source in (f"one.{ending}", f"*.{ending}"):
        table, summary, prepared = everything(source)
        with little_memory():
            blocked, blocked_summary, blocked_prepared = everything(source)
        assert_frame_equal(blocked, table)
        assert set(table["state"]) == {"007", "8", LONG_NAME}
        for one, other in zip(summary["channels"], blocked_summary["channels"], strict=True):
            assert one.pop("mean") == pytest.approx(other.pop("mean"))
        assert blocked_summary == summary
        assert (blocked_prepared.split, blocked_prepared.trained_on) == (prepared.split, prepared.trained_on)
        np.testing.assert_array_equal(blocked_prepared.training.windows.values, prepared.training.windows.values)


@given(st.lists(st.lists(st.none() | st.text(max_size=20), min_size=1, max_size=90), min_size=2, max_size=6))
def test_text_comes_back_from_the_cache(parts):
    frames = [pl.DataFrame({"text": pl.Series(part, dtype=pl.String), f"n{len(part) % 2}": 1}) for part in parts] * 4
    with little_memory():
        assert_frame_equal(store.table(frames), pl.concat(frames, how="diagonal"))


def test_many_small_files_share_the_cache():
    for number, part in enumerate(activities(rows=40).partition_by("recording")):
        write(f"d/{number}.csv", part.write_csv())
    with little_memory():
        cached = sensilla.read("d").table
    assert_frame_equal(cached, sensilla.read("d").table)


def test_a_bad_line_far_into_a_file_is_named():
    rows = [f"{datetime(2024, 1, 1, 0, n // 60, n % 60)},{n}.5\n" for n in range(3000)]
    for bad, message in [("2024-01-01 00:41:40,1,2,3\n", "line 2502 has 4"), ("2024-01-01 00:41:7x,1\n", "row 2501")]:
        with little_memory(), pytest.raises(sensilla.SensillaError, match=message):
            sensilla.read(write("a.csv", "".join(["time,v\n", *rows[:2500], bad, *rows[2501:]])))


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_answers_written_in_chunks_are_whole(run, folder, model, ending):
    whole = model.predict(folder / "train.csv")
    with little_memory():
        assert len(list(model.predict_chunks(folder / "train.csv"))) > 5
        assert run("predict", folder / "model.sensilla", folder / "train.csv", "-o", f"out.{ending}").status == 0
        assert len(run("predict", folder / "model.sensilla", folder / "train.csv", "--json").json) == whole.height
    written = {"csv": pl.read_csv, "parquet": pl.read_parquet, "jsonl": pl.read_ndjson}[ending](f"out.{ending}")
    assert written.select("start", "prediction").rows() == whole.select("start", "prediction").rows()


def test_too_many_windows_are_thinned_evenly(monkeypatch):
    monkeypatch.setattr(grid, "MOST_WINDOWS", 1000)
    prepared = prepare(sensilla.read(activities(), target="activity"), FitOptions(window="64", hop="1"))
    assert 850 < len(prepared.training) <= 1000 and any("one in 9" in own for own in prepared.notes)


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv("TMPDIR", "absent")
    with little_memory(), pytest.raises(sensilla.SensillaError, match=r"needs a cache in absent.*TMPDIR"):
        sensilla.read(write("a.csv", activities().write_csv()))


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux's count of heap pages")
def test_a_large_table_is_not_on_the_heap():
    script = """
import re, sensilla
from sensilla.data import store
from sensilla.formats import text
store.MEMORY_ROWS, text.BLOCK_BYTES = 2**16, 2**20
def heap(): return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
sensilla.read("a.csv")
before, kept = heap(), [sensilla.read("a.csv") for _ in range(4)]
print((heap() - before) / (4 * 8 * 8 * kept[0].table.height))
"""
    pl.DataFrame(np.random.default_rng(0).random((10**6, 8))).write_csv("a.csv", float_precision=2)
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 0.25
