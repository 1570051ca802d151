import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
from makers import write

import sensilla
from sensilla import SensillaError

XY = "x,y\n1.5,2.5\n3.5,4.5\n"


def keys(data, *names):
    return data.table.select(names).unique(maintain_order=True).rows()


def test_pattern_fields_become_columns_and_match_greedily():
    for name in ("inner_race_10", "ball_2", "notes"):
        write(f"rig [1]/{name}.csv", XY)
    data = sensilla.read("rig [1]/{fault}_{load}.csv")
    assert keys(data, "fault", "load") == [("ball", 2), ("inner_race", 10)]
    assert "1 file did not match the pattern: notes.csv." in data.notes


def test_a_field_that_mixes_integers_and_text_needs_a_type():
    write("run_1.csv", XY), write("run_b.csv", XY)
    with pytest.raises(SensillaError, match=r"\{n:s\}"):
        sensilla.read("run_{n}.csv")
    assert keys(sensilla.read("run_{n:s}.csv"), "n") == [("1",), ("b",)]
    assert keys(sensilla.read("run_{n:d}.csv"), "n") == [(1,)]


def test_folders_globs_and_lists_name_each_file_once():
    write("d/a/2.csv", XY), write("d/a/10.csv", "Y,X\n9.5,8.5\n"), write("d/photo.png", "no")
    for source in ("d", "d/*/*.csv", ["d/a/2.csv", "d/a/10.csv", "d/a/10.csv"]):
        assert sensilla.read(source).table.select("x", "row").rows() == [(1.5, 1), (3.5, 2), (8.5, 1)]
    assert keys(sensilla.read("d/{kind}/*.csv"), "kind") == [("a",)]
    with pytest.raises(SensillaError, match=r"e\.csv does not exist"):
        sensilla.read("e.csv")


def test_sensor_files_are_one_recording():
    write("acc_1.csv", XY), write("gyro_1.csv", XY.replace(".5", ".25"))
    data = sensilla.read("{sensor}_{run}.csv")
    assert data.table.select("acc_x", "gyro_y", "run").rows() == [(1.5, 2.25, 1), (3.5, 4.25, 1)]
    write("acc_2.csv", XY)
    with pytest.raises(SensillaError, match=r"acc_2\.csv has no partner file for gyro"):
        sensilla.read("{sensor}_{run}.csv")
    write("gyro_2.csv", XY + "1.5,1.5\n")
    with pytest.raises(SensillaError, match="same number of rows"):
        sensilla.read("{sensor}_{run}.csv")


def test_timed_sensors_meet_at_the_nearest_stamp():
    write("fast.csv", "time,v\n" + "".join(f"{n / 10},{n}.5\n" for n in range(6)))
    write("slow.csv", "time,v\n0.01,10.5\n0.31,20.5\n")
    assert sensilla.read("{sensor}.csv").table["slow_v"].to_list() == [10.5, None, None, 20.5, None, None]


def test_a_wildcard_names_the_one_channel_that_it_matches():
    for number in (105, 106):
        variables = {f"X{number}_{end}_time": np.full((9, 1), number + 0.5) for end in ("DE", "FE")}
        scipy.io.savemat(f"{number}.mat", variables | {f"X{number}RPM": 1797, "fs": 12000})
    data = sensilla.read("*.mat", channels="*DE_time")
    assert keys(data, "DE_time") == [(105.5,), (106.5,)]
    assert data.recordings[0].rate == 12000


def test_every_container_gives_the_same_table():
    frame = pl.DataFrame({"a": np.arange(20) / 3, "b": np.arange(20) ** 2 / 7, "state": ["on", "off"] * 10})
    arrays = {name: np.array(column.to_list()) for name, column in frame.to_dict().items()}
    frame.write_parquet("d[1].parquet"), np.savez("d.npz", **arrays), scipy.io.savemat("d.mat", arrays)
    for source in ("d[1].parquet", "d.npz", "d.mat", frame, frame.lazy(), arrays, pd.DataFrame(arrays)):
        assert sensilla.read(source).table.drop("file", "row").equals(frame)
    for matrix in (frame.select("a", "b").to_numpy(), frame.select("a", "b").to_numpy().T):
        np.save("d.npy", matrix)
        assert sensilla.read("d.npy", columns="a,b").table.select("a", "b").equals(frame.select("a", "b"))


def test_a_pandas_time_index_is_the_time_axis():
    frame = pd.DataFrame({"a": np.arange(9) / 7}, index=pd.date_range("2024-01-01", periods=9, freq="250ms", tz="CET"))
    assert sensilla.read(frame).recordings[0].rate == 4
    assert sensilla.read(frame, where="time < '2024-01-01 00:00:01'").table.height == 4


def test_pickles_and_damaged_files_are_refused():
    np.save("objects.npy", np.array([{"a": 1}]), allow_pickle=True)
    for name in ("objects.npy", *(write(f"bad.{end}", "junk" * 99) for end in ("mat", "npz", "parquet", "csv.gz"))):
        with pytest.raises(SensillaError, match=f"^{name}: cannot be read"):
            sensilla.read(name)


def test_cases_from_every_layout():
    values, labels = np.random.default_rng(0).normal(size=(6, 20)), [1, 2, 1, 2, 1, 2]
    rows = [[str(value) for value in row] for row in values]
    write("a.tsv", "".join("\t".join([str(label), *row]) + "\n" for label, row in zip(labels, rows, strict=True)))
    lines = "".join(f"{','.join(row)}:{label}\n" for label, row in zip(labels, rows, strict=True))
    write("a.ts", "# about\n@classLabel true 1 2\n@data\n" + lines)
    pl.DataFrame(values).with_columns(label=pl.Series(labels)).write_csv("a.csv")
    np.savez("cube.npz", X=values[:, None], label=labels), np.savez("flat.npz", X=values, label=labels)
    for name in ("a.tsv", "a.ts", "a.csv", "cube.npz", "flat.npz"):
        data = sensilla.read(name)
        assert (data.layout, keys(data, "row", "label")) == ("cases", list(enumerate(labels, 1))), name
        np.testing.assert_array_equal(data.table["c1"], values.ravel())


def test_a_series_of_many_channels_is_not_taken_for_cases():
    walks = np.random.default_rng(0).normal(size=(300, 32)).cumsum(axis=0)
    np.savetxt("eeg.txt", np.column_stack([np.repeat([0, 1, 0], 100), walks]))
    assert sensilla.read("eeg.txt").layout == "series"
    assert sensilla.read("eeg.txt", layout="cases").layout == "cases"


def test_padding_is_not_part_of_a_case():
    cube = np.ones((2, 1, 5))
    cube[0, 0, 3:] = cube[1, 0, 1] = np.nan
    assert sensilla.read(cube).table["row"].to_list() == [1, 1, 1, 2, 2, 2, 2, 2]


def test_transposed():
    table = sensilla.read(write("a.csv", "x,1.5,2.5,3.5\ny,4.5,5.5,6.5\n"), layout="transposed").table
    assert table.select("x", "y").rows() == [(1.5, 4.5), (2.5, 5.5), (3.5, 6.5)]


def test_interleaved_series_are_taken_apart():
    frame = pl.DataFrame({"pump": ["b", "a"] * 20, "v": np.arange(40) / 2})
    table = sensilla.read(frame, series="pump").table
    assert table["v"].to_list() == [*np.arange(0, 20), *np.arange(0.5, 20)]
    assert table["row"].to_list() == [*range(1, 21)] * 2
