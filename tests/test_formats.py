"""Each format is written by its own library, and read back."""

import json
import sqlite3
import sys
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime, time
from pathlib import Path

import asammdf
import edfio
import h5netcdf
import h5py
import nptdms
import numpy as np
import pytest
import scipy.io
import soundfile
import wfdb
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from makers import write

import sensilla
from sensilla import SensillaError

VALUES = np.round(np.sin(np.arange(100)), 3)
START = datetime(2024, 5, 6, 7, 8, 9)
LINES = "".join(f"{value}\n" for value in VALUES)


def tdms(groups=("run",)):
    about = {"wf_increment": 0.02, "wf_start_time": np.datetime64(START), "unit_string": "V"}
    with nptdms.TdmsWriter("a.tdms") as writer:
        writer.write_segment([nptdms.ChannelObject(group, "v", VALUES, about) for group in groups])
    return "a.tdms"


def mdf():
    with asammdf.MDF() as file:
        file.header.start_time = START.replace(tzinfo=UTC)
        file.append(asammdf.Signal(VALUES, np.arange(100) / 50, unit="V", name="v"))
        file.append(asammdf.Signal(np.array([1.5, 2.5]), np.array([0.001, 1.001]), name="slow"))
        return str(file.save("a.mf4", overwrite=True))


def edf():
    signals = [
        edfio.EdfSignal(VALUES, 50, label="v", physical_dimension="V"),
        edfio.EdfSignal(VALUES[:20], 10, label="slow"),
    ]
    marks = [edfio.EdfAnnotation(0.2, 0.1, "spindle")]
    edfio.Edf(
        signals, recording=edfio.Recording(startdate=date(2024, 5, 6)), starttime=time(7, 8, 9), annotations=marks
    ).write("a.edf")
    return "a.edf"


def physionet():
    write("a.hea", "a 1 50 100 07:08:09 06/05/2024\na.dat 16 1000/V 16 0 0 0 0 v\n")
    (VALUES * 1000).round().astype("<i2").tofile("a.dat")
    wfdb.Annotation("a", "atr", np.array([0, 10, 60]), symbol=["+", "N", "V"], aux_note=["(AFIB", "", ""]).write(
        "a.atr"
    )
    return "a.hea"


def netcdf(opener=h5netcdf.File):
    with opener("a.nc", "w") as file:
        classic = opener is not h5netcdf.File
        file.createDimension("t", 100) if classic else file.dimensions.update(t=100)
        for name, values, about in [
            ("t", np.arange(100) / 3000, {"units": "minutes since 2024-05-06 09:08:09 +02:00"}),
            ("v", np.round((VALUES - 1) * 1000).astype("i2"), {"units": "V", "scale_factor": 0.001, "add_offset": 1.0}),
            ("w", np.r_[-9999, VALUES[1:]], {"missing_value": -9999.0}),
        ]:
            own = (
                file.createVariable(name, values.dtype, ("t",))
                if classic
                else file.create_variable(name, ("t",), values.dtype)
            )
            own[:] = values
            (own._attributes if classic else own.attrs).update(about)
    return "a.nc"


def workbook():
    with xlsxwriter.Workbook("a.xlsx") as book:
        book.add_worksheet("About").write_row(0, 0, ["Made on the rig"])
        sheet = book.add_worksheet("Data")
        sheet.write_column(0, 0, ["Start time: 2024-05-06 07:08:09", "", "t", "s", *np.arange(100) / 50])
        sheet.write_column(2, 1, ["v", "V", *VALUES])
        sheet.write_column(2, 2, ["tiny", "A", *VALUES * 1e-12])
    return "a.xlsx"


def stamped(line):
    return "".join(line.format(time=f"2024-05-06T07:08:{9 + n / 50:06.3f}", v=v, n=n) for n, v in enumerate(VALUES))


def senml():
    first = {"bn": "urn:dev:1:", "bt": START.replace(tzinfo=UTC).timestamp(), "bu": "V", "bv": 1}
    records = [{"n": "v", "t": n / 50, "v": value - 1} for n, value in enumerate(VALUES)]
    return write("a.json", json.dumps([first | records[0], *records[1:]]))


def zipped():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(tdms(), "run/a.tdms"), archive.writestr("run/Metadata.csv", "a,b\n1,2\n")
    return "a.zip"


LVM = (
    "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\nChannels\t1\t\nDate\t2024/05/06\t\n"
    "Time\t07:08:09,000\t\nY_Unit_Label\tV\t\nX0\t0,0\t\nDelta_X\t0,02\t\n***End_of_Header***\t\nX_Value\tv\tComment\n"
)
TIMED = {
    "tdms": tdms,
    "mdf": mdf,
    "edf": edf,
    "wfdb": physionet,
    "netcdf 4": netcdf,
    "netcdf 3": lambda: netcdf(scipy.io.netcdf_file),
    "xlsx": workbook,
    "senml": senml,
    "zip": zipped,
    "lvm": lambda: write("a.lvm", LVM + stamped("\t{v}\n").replace(".", ",")),
    "toa5": lambda: write(
        "a.dat",
        '"TOA5","CR1000"\n"TIMESTAMP","RECORD","v"\n"TS","RN","V"\n"","","Avg"\n' + stamped('"{time}",{n},{v}\n'),
    ),
    "preamble": lambda: write(
        "a.csv", f"Start Date: 2024-05-06\nStart Time: 07:08:09\nSample rate (Hz): 50\n\nv\n[V]\n{LINES}"
    ),
    "interval": lambda: write("a.csv", f"# started 2024-05-06 07:08:09\n# sampling interval = 20 ms\nv\n[V]\n{LINES}"),
    "long": lambda: write("a.csv", "when,what,how much,unit\n" + stamped("{time},v,{v},V\n{time},w,{n}.5,A\n")),
}


@pytest.mark.parametrize("kind", TIMED)
def test_values_units_start_and_rate_are_read(kind):
    data = sensilla.read(TIMED[kind]())
    np.testing.assert_allclose(data.table["v"], VALUES, atol=1e-4)
    assert data.units["v"] == "V" and data.recordings[0].rate == pytest.approx(50)
    assert data.table[data.time][0].replace(tzinfo=None) == START


def test_a_slower_channel_keeps_its_own_readings_at_their_own_times():
    slow = sensilla.read(mdf()).table["slow"]
    assert slow.is_not_null().arg_true().to_list() == [0, 50] and slow.drop_nulls().to_list() == [1.5, 2.5]
    np.testing.assert_allclose(sensilla.read(edf()).table["slow"][::5], VALUES[:20], atol=1e-4)


def test_annotations_are_labels():
    assert sensilla.read(edf()).table["label"].is_not_null().arg_true().to_list() == [10, 11, 12, 13, 14]
    Path("a.edf").unlink(), physionet()
    table = sensilla.read(".").table
    assert table.drop_nulls("label").select("row", "label", "rhythm").rows() == [(11, "N", "AFIB"), (61, "V", "AFIB")]


def test_fill_values_are_missing_and_small_numbers_keep_their_digits():
    assert sensilla.read(netcdf()).table["w"].to_list()[:2] == [None, VALUES[1]]
    np.testing.assert_allclose(sensilla.read(workbook()).table["tiny"], VALUES * 1e-12)


def test_repeated_groups_are_recordings():
    assert sensilla.read(tdms(["first", "second"])).recording_names.to_list() == ["part=1", "part=2"]


@pytest.mark.parametrize(("name", "tolerance"), [("a.wav", 1e-4), ("a.flac", 1e-4), ("a.ogg", 0.1)])
def test_sound(name, tolerance):
    tone = np.sin(np.arange(4000) / 5) / 2
    soundfile.write(name, np.column_stack([tone, -tone]), 8000)
    data = sensilla.read(name)
    np.testing.assert_allclose(data.table["channel 2"], -tone, atol=tolerance)
    assert data.recordings[0].rate == 8000


def test_hdf5_takes_the_signal_among_its_settings():
    with h5py.File("a.h5", "w") as file:
        file["setup/gains"], file["setup/places"] = [1.0, 2.0], np.ones((2, 3))
        file["run/signal"], file["run/state"] = np.stack([VALUES, -VALUES]), ["on"] * 100
        file["run/signal"].attrs.update({"sample_rate": 50, "units": "Pa"})
        file["elsewhere"], file["run/loop"] = h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/run")
    data = sensilla.read("a.h5")
    assert data.table.columns[:3] == ["run/signal[:,0]", "run/signal[:,1]", "run/state"]
    assert (data.table["run/signal[:,1]"][1], data.units["run/signal[:,1]"], data.recordings[0].rate) == (
        -VALUES[1],
        "Pa",
        50,
    )


def test_hdf5_groups_of_unlike_length_are_recordings_or_sensors():
    with h5py.File("runs.h5", "w") as runs, h5py.File("sensors.h5", "w") as sensors:
        runs["run1/v"], runs["run2/v"] = sensors["acc/v"], sensors["gyro/v"] = VALUES, VALUES[::2]
        sensors["acc"].attrs["fs"], sensors["gyro"].attrs["fs"] = 100, 50
    assert sensilla.read("runs.h5").table.group_by("path").len().sort("path").rows() == [("run1", 100), ("run2", 50)]
    assert sensilla.read("sensors.h5").table["gyro/v"].to_list()[:3] == [VALUES[0], None, VALUES[2]]


def test_matlab_7_3():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["v"], file["fs"], file["name"] = VALUES[np.newaxis], [[50.0]], np.array([[ord(c)] for c in "inner"], "u2")
        file["name"].attrs["MATLAB_class"] = np.bytes_("char")
    with open("a.mat", "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    data = sensilla.read("a.mat")
    assert (data.table["v"].to_list(), data.table["name"][0], data.recordings[0].rate) == (list(VALUES), "inner", 50)


def test_json_lines_and_arff():
    write("a.jsonl", '{"acc": {"x": 1, "y": [2, 3]}, "state": "on"}\n\n{"acc": {"x": 1.5}}\n')
    assert sensilla.read("a.jsonl").table.select("acc_x", "acc_y_2", "state").rows() == [
        (1, 3, "on"),
        (1.5, None, None),
    ]
    with pytest.raises(SensillaError, match="line 2 is not valid JSON"):
        sensilla.read(write("a.jsonl", '{"a": 1}\n{"a": \n'))
    header = "@relation r\n@attribute c relational\n@attribute t0 numeric\n@attribute t1 numeric\n@end c\n"
    data = sensilla.read(write("a.arff", header + "@attribute class {p,q}\n@data\n'1,2\\n3,4',p\n'5,6\\n7,8',q\n"))
    assert data.table.select("dimension 2", "class", "row").rows() == [
        (3, "p", 1),
        (4, "p", 1),
        (7, "q", 2),
        (8, "q", 2),
    ]


def test_influx_tables_become_channels():
    blocks = [
        "#datatype,string,long,dateTime:RFC3339,double,string,string\n,result,table,_time,_value,_field,host\n"
        + stamped(f",,0,{{time}}Z,{{v}},{field},{host}\n")
        for field, host in [("load", "a"), ("load", "b")]
    ]
    table = sensilla.read(write("a.csv", "\n".join(blocks))).table
    assert table["load a"].to_list() == table["load b"].to_list() == list(VALUES)


def test_long_format_keeps_machines_and_labels_apart():
    lines = stamped("{time},p1,x,{v},ok\n{time},p1,y,1.5,ok\n{time},p2,x,{n},worn\n{time},p2,y,2.5,worn\n")
    data = sensilla.read(write("a.csv", "time,machine,tag,value,label\n" + lines), rename="y=flow")
    assert data.table.select("machine", "flow", "label").unique(maintain_order=True).rows() == [
        ("p1", 1.5, "ok"),
        ("p2", 2.5, "worn"),
    ]
    assert sensilla.read("a.csv", layout="series").table.height == 400
    assert sensilla.read(write("b.csv", "time,value,mode\n" + stamped("{time},{v},idle\n"))).table["value"].len() == 100


def test_a_database_is_read_and_never_changed(run):
    with closing(sqlite3.connect("plant.db")) as database, database:
        database.execute("create table log (t real, v real)")
        database.executemany("insert into log values (?, ?)", [(n / 50, value) for n, value in enumerate(VALUES)])
    assert sensilla.read("plant.db").table["v"].to_list() == list(VALUES)
    assert sensilla.read("sqlite:///plant.db", query="select * from log where t < 1 and v like '%'").table.height == 50
    for query in ("delete from log", "select * from lgo"):
        with pytest.raises(SensillaError, match=r"plant\.db: the query failed"):
            sensilla.read("sqlite:///plant.db", query=query)
    assert sensilla.read("plant.db").table.height == 100
    assert "does not exist" in run("inspect", "sqlite:///other.db").err and not Path("other.db").exists()
    refused = run("inspect", "nosuchdriver://me:hunter2@localhost/plant")
    assert refused.status == 2 and "hunter2" not in refused.err


def test_a_missing_library_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(SensillaError, match=r"pip install .*\[formats\]"):
        sensilla.read(write("a.tdms", "TDSm"))


def test_limits_are_refused_quickly():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", (10**11,), "f4", chunks=True)
    for name in ("a.h5", write("a.json", '[{"a":' * 99 + "1" + "}]" * 99), write("b.json", "[" * 10**6)):
        with pytest.raises(SensillaError, match="limit"):
            sensilla.read(name)


@pytest.mark.parametrize("kind", ["lvm", "toa5", "preamble", "long", "senml"])
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 9), st.text('0-9.,;:\t\n"e#[{=', max_size=3)), max_size=4
    )
)
def test_damaged_text_is_read_or_refused_clearly(tmp_path_factory, kind, edits):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("damaged"))
        path = Path(TIMED[kind]())
        text = path.read_text()
        for at, removed, added in edits:
            text = text[:at] + added + text[at + removed :]
        try:
            assert sensilla.read(write(path, text)).table.height
        except SensillaError as error:
            assert path.name in str(error)
