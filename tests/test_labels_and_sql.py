import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from makers import write

import sensilla
from sensilla import SensillaError

SIX = "v\n" + "0.5\n" * 6
STAMPS = [datetime(2024, 3, 1, 10) + timedelta(minutes=n) for n in range(6)]
EXPECTED = [None, "a", "a", None, "b", "b"]


@pytest.mark.parametrize(
    "labels",
    [
        "file,start,end,label\nmon.csv,2,3,a\nmon.csv,5,6,b\n",
        "File;Start;End;label\n\nmon;5;6;b\nmon;2;3; a \n",
        "file,start,end,label\nC:\\work\\rig\\mon.csv,2,3,a\nrig/mon.csv,5,6,b\n",
        "start,end,label\n0.5,1.0,a\n2.0,2.5,b\n",
        "onset,duration,label\n0.5,1.0,a\n2.0,1.0,b\n",
        "Start (ms),Stop (ms),label\n500,1000,a\n2000,2500,b\n",
        "start,label\n2,a\n4,\n5,b\n",
        'start,end,label,remark\n2,3,a,"two\nlines"\n5,6,b,\n',
        "row,label\n2,a\n3,a\n5,b\n6,b\n",
    ],
)
def test_labels_by_row(labels):
    data = sensilla.read(write("rig/mon.csv", SIX), labels=write("labels.csv", labels), rate=2)
    assert data.table["label"].to_list() == EXPECTED


def test_labels_by_time_and_from_json():
    pl.DataFrame({"time": STAMPS, "v": 0.5}).write_csv("mon.csv")
    spans = [["2024-03-01 10:01", "2024-03-01 10:02", "a"], ["2024-03-01 10:03:30", "2024-03-01 11:00", "b"]]
    write("labels.json", json.dumps({"mon.csv": spans}))
    write("labels.txt", "".join("\t".join(span) + "\n" for span in spans))
    assert sensilla.read("mon.csv", labels="labels.json").table["label"].to_list() == EXPECTED
    assert sensilla.read("mon.csv", labels="labels.txt", label_columns="start,end,s").table["s"].to_list() == EXPECTED


def test_what_matched_nothing_is_counted_and_an_ending_is_a_whole_name():
    write("d/1.csv", SIX), write("d/11.csv", SIX)
    data = sensilla.read("d", labels=write("d/labels.csv", "file,state\n1.csv,good\n7.csv,bad\n"))
    assert data.table["state"].to_list() == ["good"] * 6 + [None] * 6
    assert data.notes == ["1 of 2 labels matched no data, or repeat another.", "No label matched 1 file: 11.csv."]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("file,state\ntue.csv,a\n", "no label matches"),
        ("file,state\nmon.csv,a\nmon.csv,b\n", "two different labels"),
        ("start,end,state\n5,2,a\n", "row 1 ends before it starts"),
        ("1 3 7\n4 6 8\n", "--label-columns"),
        ("name,state\nq,a\n", "share none with the data"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(SensillaError, match=f"labels.csv.*{message}"):
        sensilla.read(write("mon.csv", SIX), labels=write("labels.csv", labels))


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("end > 4 and group = 'b' and user >= 0 and order < 9 and interval = 1", [5, 6]),
        ('"Flow rate" > 3', [4, 6]),
        ('not ("flow RATE" > 3)', [1, 2, 3]),
        ("time > '2024-03-01 10:03'", [5, 6]),
        ("time between '2024-03-01' and '2024-03-01T10:01:00' or time = '2024-03-01 10:05'", [1, 2, 6]),
        ("case when end > 5 then 1 else 0 end = 1", [6]),
        ("row in (2, 4)", [2, 4]),
    ],
)
def test_conditions(where, rows):
    columns = {"end": range(1, 7), "group": list("aaabbb"), "user": 1, "order": 1, "interval": 1, "time": STAMPS}
    frame = pl.DataFrame(columns | {"Flow rate": [1, 2, 3, 4, np.nan, 6.0]}, strict=False)
    assert sensilla.read(frame, where=where).table["row"].to_list() == rows


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("1 < row <= 3", "chains comparisons"),
        ("rwo > 1", "Did you mean 'row'"),
        ("file = mon", "single quotes"),
        ("row > 99", "matches no row"),
        ("row + 1", "not a condition"),
        ("row >", "cannot be worked out"),
        ("(" * 99 + "row > 1" + ")" * 99, "nests brackets"),
    ],
)
def test_bad_conditions(where, message):
    with pytest.raises(SensillaError, match=f"--where.*{message}"):
        sensilla.read(write("mon.csv", SIX), where=where)


def test_define_comes_before_where_and_a_removed_stretch_is_a_break():
    data = sensilla.read(write("mon.csv", SIX), define="middle = row in (3, 4)", where="not middle")
    assert data.table["row"].to_list() == [1, 2, 5, 6]
    assert data.starts.tolist() == [0, 2]


def test_whole_seconds_are_not_silently_taken_for_rows():
    frame, labels = pl.DataFrame({"v": np.zeros(100)}), write("labels.csv", "start,end,s\n0,5,a\n5,10,b\n")
    with pytest.raises(SensillaError, match="--label-unit"):
        sensilla.read(frame, rate=10, labels=labels)
    assert (
        sensilla.read(frame, rate=10, labels=labels, label_unit="time").table["s"].to_list() == ["a"] * 50 + ["b"] * 50
    )
    timed = frame.with_columns(time=np.arange(100) / 10)
    for labels in ("start,end,s\n0,5,a\n5,10,b\n", "start,end,s\n1,50,a\n51,100,b\n"):
        assert sensilla.read(timed, labels=write("labels.csv", labels)).table["s"].to_list() == ["a"] * 50 + ["b"] * 50


def test_a_definition_may_not_look_at_other_rows():
    with pytest.raises(SensillaError, match="uses stddev, which looks at other rows"):
        sensilla.read(write("mon.csv", SIX), define="c = v / STDDEV(v)")


def test_a_value_in_the_wrong_letter_case_is_pointed_out():
    frame = pl.DataFrame({"state": ["idle", "run"], "v": 0.5})
    with pytest.raises(SensillaError, match=r"no value 'Idle'\. Did you mean 'idle'"):
        sensilla.read(frame, where="state != 'Idle'")
    assert sensilla.read(frame, where="upper(state) = 'IDLE'").table.height == 1


@pytest.mark.parametrize("offset", ["+01:00", "+05:30", "-03:30"])
def test_a_bare_time_means_the_time_as_the_file_writes_it(offset):
    text = "time,v\n" + "".join(f"{stamp.isoformat()}{offset},0.5\n" for stamp in STAMPS)
    times = sensilla.read(write("mon.csv", text), where="time < '2024-03-01 10:02'").table["time"]
    assert [time.isoformat() for time in times] == [f"2024-03-01T10:0{minute}:00{offset}" for minute in (0, 1)]


def test_times_of_day_and_whole_days():
    frame = pl.DataFrame({"time": STAMPS, "v": 0.5})
    by_clock = write("a.csv", "start,end,s\n10:01,10:02,a\n10:04,10:05,b\n")
    assert sensilla.read(frame, labels=by_clock).table["s"].to_list() == EXPECTED
    assert sensilla.read(frame, labels=write("b.csv", "start,end,s\n2024-02-27,2024-03-01,a\n")).table["s"].count() == 6
    with pytest.raises(SensillaError, match="have no date"):
        sensilla.read(pl.DataFrame({"time": [STAMPS[0], STAMPS[1] + timedelta(1)], "v": 0.5}), labels=by_clock)


@pytest.mark.parametrize(
    "labels",
    [
        "start,end,s\n2024-03-01T10:01:00,2024-03-01T10:02:00,a\n2024-03-01T10:04:00,2024-03-01T10:05:00,b\n",
        "date,start,end,s\n2024-03-01,10:01,10:02,a\n2024-03-01,10:04,10:05,b\n2024-03-02,10:00,10:05,c\n",
        "Start Date,Start Time,End Date,End Time,s\n"
        "2024-03-01,10:01,2024-03-01,10:02,a\n2024-03-01,10:04,2024-03-02,9:00,b\n",
        "start_s,end_ms,s\n60,120000,a\n240,300000,b\n",
        "start,duration_mins,s\n2024-03-01 10:01,2,a\n2024-03-01 10:04,2,b\n",
    ],
)
def test_labels_on_the_datas_clock(labels):
    frame = pl.DataFrame({"time": STAMPS, "v": 0.5})
    assert sensilla.read(frame, labels=write("a.csv", labels)).table["s"].to_list() == EXPECTED
