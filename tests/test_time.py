from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import quick_fit, recording, wave, write

import sensilla
from sensilla import SensillaError
from sensilla.data import dates


def timed(stamps, name="time"):
    return write("a.csv", f"{name};v\n" + "".join(f"{stamp};{n}.5\n" for n, stamp in enumerate(stamps)))


def test_stamps_cut_to_milliseconds_give_the_true_rate():
    start = datetime(2024, 1, 1)
    stamps = [(start + timedelta(seconds=n / 80)).isoformat(timespec="milliseconds") for n in range(800)]
    (found,) = sensilla.read(timed(stamps)).recordings
    assert found.rate == pytest.approx(80, abs=0.1) and not found.gaps


def test_samples_that_arrive_in_threes_are_all_kept_in_order():
    data = sensilla.read(timed(1_700_000_000_000 + 30 * (np.arange(900) // 3), "timestamp"))
    assert data.table["v"].to_list() == [n + 0.5 for n in range(900)]
    assert data.recordings[0].rate == pytest.approx(100, rel=0.001) and not data.recordings[0].gaps


@pytest.mark.parametrize("start", [datetime(2024, 3, 30, 20, tzinfo=UTC), datetime(2024, 10, 26, 20, tzinfo=UTC)])
@pytest.mark.parametrize("layout", ["%F %R", "%FT%T%:z"])
def test_clock_changes_leave_even_instants(start, layout):
    instants = pl.Series([start + timedelta(hours=n) for n in range(12)]).dt.convert_time_zone("Europe/Berlin")
    data = sensilla.read(timed(instants.dt.strftime(layout)), timezone="Europe/Berlin")
    assert data.table["time"].to_list() == instants.to_list() and not data.notes


@pytest.mark.parametrize(
    "layout",
    [
        "%F %T",
        "%FT%T%.3f",
        "%Y/%m/%d %R",
        "%d/%m/%Y %T",
        "%-m/%-d/%Y %-I:%M %p",
        "%d.%m.%y %R",
        "%d %b %Y %R",
        "%b %d, %Y %R",
    ],
)
def test_date_spellings(layout):
    instants = pl.Series([datetime(2024, 1, 31, 11) + timedelta(hours=n) for n in range(20)])
    order = {"date_order": "dmy"} if "%y" in layout else {}
    assert sensilla.read(timed(instants.dt.strftime(layout), "When"), **order).table["When"].equals(instants)


def test_an_unclear_date_asks_for_the_order():
    path = timed([f"01/02/2024 10:0{n}" for n in range(5)])
    with pytest.raises(SensillaError, match=r"day and month .* --date-order"):
        sensilla.read(path)
    assert sensilla.read(path, date_order="mdy").table["time"][0] == datetime(2024, 1, 2, 10)


def test_only_a_log_that_runs_past_midnight_settles_the_order():
    with pytest.raises(SensillaError, match="--date-order"):
        sensilla.read(timed([f"05/0{month}/2024 10:0{n}" for month in (3, 4) for n in range(5)]))
    stamps = ["24/03/15 23:58", "24/03/15 23:59", "24/03/16 00:00"]
    assert sensilla.read(timed(stamps)).table["time"][2] == datetime(2024, 3, 16)


def test_a_bad_stamp_is_named():
    with pytest.raises(SensillaError, match=r"a\.csv: time, row 3: '2024-02-30'"):
        sensilla.read(timed(["2024-02-28", "2024-02-29", "2024-02-30"]))


def test_date_and_time_in_two_columns():
    data = sensilla.read(write("a.csv", "Date,Time,v\n2024-01-01,23:59:59,1.5\n2024-01-02,00:00:00,2.5\n"))
    assert data.recordings[0].rate == 1


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("t", 0.05),
        ("time_ms", 50),
        ("Time (ms)", 50),
        ("elapsed_us", 50_000),
        ("Time [\u03bcs]", 50_000),
        ("time (msec)", 50),
    ],
)
def test_elapsed_time_takes_its_unit_from_its_name(name, rate):
    assert sensilla.read(timed(range(0, 400, 20), name)).recordings[0].rate == pytest.approx(rate)


def test_a_temperature_called_t_is_not_time():
    assert sensilla.read(pl.DataFrame({"T": np.random.default_rng(0).normal(20, 1, 50)})).time is None


def test_disorder_is_sorted_but_two_runs_are_not_shuffled_together():
    assert sensilla.read(timed([0, 2, 1, 3, 4, 5, 6])).table["v"].to_list()[:3] == [0.5, 2.5, 1.5]
    assert sensilla.read(timed(range(99, -1, -1))).table["v"][0] == 99.5
    data = sensilla.read(timed([*range(50), *range(50)]))
    assert data.table["v"].is_sorted() and data.starts.tolist() == [0, 50]


def test_no_window_spans_a_hole_and_it_is_reported(model, run, folder):
    seconds = np.arange(1000) / 50 + 600 * (np.arange(1000) >= 510)
    recording("walk", 1000, rate=50).with_columns(time=seconds).write_csv("hole.csv")
    answers = model.predict("hole.csv")
    assert (answers["end"] - answers["start"]).max() < 1 and answers["end"].max() > 600
    assert run("inspect", "hole.csv", "--json").json["recordings"][0]["gaps"] == [
        {"row": 511, "seconds": pytest.approx(600.02)}
    ]
    assert "1 gap in time" in run("predict", folder / "model.sensilla", "hole.csv").err


def test_data_at_another_rate_is_resampled():
    rng = np.random.default_rng(0)

    def tone(hertz, rate):
        return pl.DataFrame({"time": np.arange(600) / rate, "v": wave(hertz, 600, rng, rate) + 50})

    data = [tone(hertz, 100).with_columns(tone=pl.lit(f"{hertz} Hz")) for hertz in (5, 10) * 6]
    model = sensilla.fit(data, target="tone", window="1s")
    for rate in (50, 100, 250):
        assert set(model.predict(tone(5, rate))["prediction"]) == {"5 Hz"}
    assert set(model.predict(tone(5, 50).drop("time"), rate=50)["prediction"]) == {"5 Hz"}
    assert set(model.predict(tone(5, 50).drop("time"))["prediction"]) == {"10 Hz"}  # nothing tells the rate
    with pytest.raises(SensillaError, match="far too few"):
        model.predict(tone(5, 0.1))


def test_a_rate_column_brings_training_recordings_to_one_rate():
    rng = np.random.default_rng(0)
    data = [
        pl.DataFrame({"v": wave(hertz, 6 * rate, rng, rate), "fs": rate, "tone": hertz})
        for hertz in (5, 10)
        for rate in (50, 100) * 4
    ]
    report = quick_fit(data, target="tone", rate="fs", window="1s").report
    assert (report["rate"], report["channels"], report["test"]["accuracy"]) == (100, ["v"], 1)


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("time_us,v\n" + "".join(f"{1_500_000_000 + 10_000 * n},{n}.5\n" for n in range(99)), 100),
        ("time,v\n" + "".join(f"2024031510{n // 60:02}{n % 60:02},{n}.5\n" for n in range(99)), 1),
        ("time,v\n" + "".join(f"{(23 + n // 60) % 24:02}:{n % 60:02}:00,{n}.5\n" for n in range(99)), 1 / 60),
        (
            "Date,Time,v\n" + "".join(f"2024-03-{15 + n // 24} 00:00:00,{n % 24}:00,{n}.5\n" for n in range(99)),
            1 / 3600,
        ),
        ("Sample rate: 25,600 Hz\nv,w\n" + "".join(f"{n}.5,1\n" for n in range(99)), 25_600),
        ("X,v,Start,Increment,\nSequence,Volt,-6e-03,1e-05\n" + "".join(f"{n},{n}.5,\n" for n in range(99)), 1e5),
        ("ts,tag,value\n" + "".join(f"{1_700_000_000 + n},v,{n}.5\n{1_700_000_000 + n},w,1\n" for n in range(99)), 1),
        ("time,name,value\n" + "".join(f"{n},{'run' if n < 50 else 'walk'},{n}.5\n" for n in range(99)), 1),
        (
            "Time A (ms),v,Time B (s),w\n"
            + "".join(f"{n * 10},{n}.5,{f'{n / 10},1' if n < 9 else ','}\n" for n in range(99)),
            100,
        ),
        ("t,v\n" + "".join(f"{n},{n}.5\n" + "t,v\n" * (n == 50) for n in range(99)) + "Min,0.5\nMax,98.5\n", 1),
        ("time,v\n" + "".join(f"{(59 + n // 20) % 60:02}:{n % 20 * 3:02}.5,{n}.5\n" for n in range(99)), 1 / 3),
        (
            "time,v\n"
            + "".join(f"{12 + (58 + n // 20) // 60}{(58 + n // 20) % 60:02}{n % 20 * 3:02},{n}.5\n" for n in range(99)),
            1 / 3,
        ),
        ("Interval: 00:00:10\nv,w\n" + "".join(f"{n}.5,1\n" for n in range(99)), 0.1),
        ("Sample rate: 6 samples/min\nv,w\n" + "".join(f"{n}.5,1\n" for n in range(99)), 0.1),
    ],
    ids=[
        "uptime",
        "digits",
        "midnight",
        "days",
        "thousands",
        "scope",
        "long",
        "not long",
        "pairs",
        "header again",
        "minutes",
        "clock digits",
        "interval",
        "per minute",
    ],
)
def test_loggers_ways_of_keeping_time(text, rate):
    data = sensilla.read(write("a.csv", text))
    assert data.table["v" if "v" in data.table.columns else "value"].to_list() == [n + 0.5 for n in range(99)]
    assert data.recordings[0].rate == pytest.approx(rate) and len(data.starts) == 1


def test_a_reading_of_bad_quality_is_missing():
    lines = "".join(f"{n},a,{n}.5,{'Bad' if n == 1 else 'Good'}\n{n},b,1,Good\n" for n in range(3))
    assert sensilla.read(write("a.csv", "time,tag,value,Quality\n" + lines)).table["a"].to_list() == [0.5, None, 2.5]


@given(
    seed=st.integers(0, 999),
    layout=st.sampled_from(["%F %T%.f", "%FT%T%.6fZ", "%-d.%-m.%Y %-H:%M:%S%.3f", "%b %d, %Y %I:%M:%S%.3f %p"]),
)
def test_many_stamps_are_parsed_exactly(seed, layout):
    steps = np.random.default_rng(seed).choice([1, 250, 1000, 59_999, 86_400_000], 1500, p=[0.3, 0.3, 0.3, 0.09, 0.01])
    stamps = pl.Series("time", np.datetime64("2024-01-25T23:59", "us") + steps.cumsum() * 1000).scatter([9, 700], None)
    assert dates.parse(stamps.dt.strftime(layout), None).dt.replace_time_zone(None).equals(stamps)
