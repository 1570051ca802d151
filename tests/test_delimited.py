import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from makers import write

import sensilla
from sensilla import SensillaError

ROWS = [("x", "y", "state"), *((f"{n / 4 + 0.125}", f"{-n * n}.5", "none" if n % 2 else "on") for n in range(12))]
CLEAN = "\n".join(",".join(row) for row in ROWS) + "\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned spaces": "".join(f"  {x:>8} {y:>8}  {state} \n" for x, y, state in ROWS),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Pump test, rig 4\n\n" + CLEAN,
    "padded title": "Pump test,,\n,,\n" + CLEAN,
    "preamble": "Exported;2024-01-05\nOperator;7\n\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "comment header": "# " + CLEAN,
    "units row": CLEAN.replace("state\n", "state\n[g],[m/s],\n"),
    "empty rows": CLEAN.replace("on\n", "on\n\n,,\n   \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "".join('"' + '","'.join(row) + '"\n' for row in ROWS),
    "space after comma": CLEAN.replace(",", ", "),
    "totals row": CLEAN + "Total,18,-512\n",
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(way):
    table = sensilla.read(write("data.csv", SAVED_AS[way])).table.drop("file", "row")
    assert table.columns == ["x", "y", "state"]
    assert table.rows() == [(float(x), float(y), state) for x, y, state in ROWS[1:]]


def test_gzip_and_capital_endings():
    assert sensilla.read(write("DATA.CSV.GZ", gzip.compress(CLEAN.encode()))).table.height == 12


def test_units_come_from_a_row_or_from_names():
    assert sensilla.read(write("a.csv", SAVED_AS["units row"])).units == {"x": "g", "y": "m/s"}
    assert sensilla.read(write("b.csv", "speed (rpm),b\n1.5,2\n2.5,3\n")).units == {"speed (rpm)": "rpm"}


def test_no_header():
    write("a.txt", "1.5 2 3\n4.5 5 6\n")
    assert sensilla.read("a.txt").table.select("c1", "c3").rows() == [(1.5, 3), (4.5, 6)]
    assert sensilla.read("a.txt", columns="x,y,z", rename={"y": "b"}).table.columns[:3] == ["x", "b", "z"]
    with pytest.raises(SensillaError, match=r"a\.txt: 2 column names .* 3 columns"):
        sensilla.read("a.txt", columns="x,y")


def test_one_column_with_decimal_commas():
    assert sensilla.read(write("a.csv", "level\n1,5\n2,25\n3,5\n")).table["level"].to_list() == [1.5, 2.25, 3.5]


def test_a_late_fraction_or_missing_word_does_not_spoil_a_column():
    values = sensilla.read(write("a.csv", "a,b\n" + "1,1.5\n" * 5000 + "2.5,n/a\n1,inf\n1,2.5\n")).table.tail(3)
    assert values.select("a", "b").rows() == [(2.5, None), (1, None), (1, 2.5)]


def test_missing_codes():
    write("a.csv", "a,b,c\n-200,-200,1.5\n1,9.5,ERR\n2,3,2.5\n")
    table = sensilla.read("a.csv", missing=["a=-200", "ERR"]).table
    assert table.select("a", "b", "c").rows() == [(None, -200, 1.5), (1, 9.5, None), (2, 3, 2.5)]
    with pytest.raises(SensillaError, match="no column named 'aa'"):
        sensilla.read("a.csv", missing="aa=-200")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("\n  \n", "the file is empty"),
        ("x,y,z\n", "no rows of data"),
        (bytes(range(256)) * 9, "not text"),
        ("a,b\n" + "1,2\n" * 400 + "1,2,3,4\n" + "1,2\n" * 9, "line 402 has 4 fields"),
        ("a,b\n" + "1,2\n" * 9 + "1,2,3\n" + "1,2\n" * 90, "line 11 has 3 fields"),
        ('a,b\n"1,234",2\n"2,345",3\n', "decimal or thousands"),
        ("," * 200_000 + "1\n", "limit of 100,000 columns"),
        ("a,b\n" + "1,2\n" * 9 + "b,a\n2,1\n", "line 11 names the columns again"),
        ("a  b  c\n" + "1  2  3\n" * 9 + "1     3\n" + "1  2  3\n" * 9, "line 11 has 2 of 3 fields"),
        ("time,b\n" + "1,2\n" * 9 + "reset,3\n" + "2,2\n" * 9, "row 10: 'reset' is not a time"),
    ],
    ids=range(11),
)
def test_bad_files_are_named_with_the_cause(content, message):
    with pytest.raises(SensillaError, match=rf"^bad\.csv: .*{message}"):
        sensilla.read(write("bad.csv", content))


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(2, 300), st.integers(1, 8)),
    separator=st.sampled_from(",;\t| "),
    header=st.booleans(),
    comma=st.booleans(),
)
def test_what_is_written_is_read_back(tmp_path_factory, seed, shape, separator, header, comma):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(rng.normal(size=shape) * 10.0 ** rng.integers(-8, 8, shape[1]))
    path = tmp_path_factory.mktemp("table") / "data.csv"
    comma = comma and separator != "," and shape[1] > 1
    frame.write_csv(path, separator=separator, include_header=header, decimal_comma=comma)
    np.testing.assert_array_equal(sensilla.read(path).table.drop("file", "row").to_numpy(), frame.to_numpy())


@given(st.text(alphabet='0123456789.,;:-/"\t\n eax#', max_size=80))
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, text):
    path = write(tmp_path_factory.mktemp("noise") / "data.csv", text)
    try:
        assert sensilla.read(path).table.height
    except SensillaError as error:
        assert "data.csv" in str(error)
        assert "cannot be read as" not in str(error)  # the last resort, for libraries' own failures


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Buë Râsô-Biçmîtô", "utf-8"), ("锻磁硅贾", "utf-8"), ("Сухо", "utf-16"), ("Öl 20 °C – µ", "cp1252")],  # noqa: RUF001
)
def test_a_few_foreign_words_among_numbers_are_decoded(word, encoding):
    path = write("a.csv", ("v,state\n" + f"1.5,{word}\n" * 4 + "2.5,idle\n" * 8).encode(encoding))
    assert sensilla.read(path).table["state"][0] == word


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a;v\n" + "1;0\n" * 300 + "1;1,556\n", [0, 1.556]),
        ("a;v\n" + "0,5;999\n" * 300 + "0,5;1.000\n", [999, 1000]),
        ("a;v\n" + "0,5;999,5\n" * 300 + "0,5;1.410\n", [999.5, 1410]),
        ("a\tv\n" + "1\t999\n" * 9 + "1\t1,000\n", [999, 1000]),
        ("time,v\n" + "".join(f"{n},1.5\n" for n in range(300)) + "# battery low\n300,2.5\n", [1.5, 2.5]),
        ('v,part\n1.5,3/4" pipe\n2.5,valve\n', [1.5, 2.5]),
        ("time,v,lat,lon\n" + "".join(f"10:00:{n:02},{n}.5{',1.5,2.5' * (n > 9)}\n" for n in range(60)), [0.5, 59.5]),
        ("when,v\n" + "".join(f"Tue Mar 5 10:00:{n:02} 2024,{n}.5\n" for n in range(60)), [0.5, 59.5]),
    ],
    ids=range(8),
)
def test_numbers_keep_their_value(text, values):
    assert sensilla.read(write("a.csv", text)).table["v"].gather([0, -1]).to_list() == values
