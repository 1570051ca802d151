"""Real exports beside their known answers, and the speed of reading a large CSV."""

import csv
import math
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from statistics import median
from typing import Any

from benchmarks.harness import SENSILLA, WORKERS, Bench, Table


def run(bench: Bench) -> Iterator[Table]:
    with (bench.data / "formats" / "expected.csv").open(encoding="utf-8") as lines:
        expected = list(csv.DictReader(lines))
    wrong = []
    for row in expected:
        found = bench.time(SENSILLA, "inspect", f"formats/{row['file']}", "--json").result["recordings"][0]
        if differences := list(_differences(row, found)):
            wrong.append(f"`{row['file']}`: {'; '.join(differences)}")
    cells = [str(len(expected)), str(len(expected) - len(wrong)), ". ".join(wrong) or "none"]
    yield Table("formats", ["Files", "Right in every figure", "Differences"], [cells])

    timings = bench.time(sys.executable, WORKERS / "csv_reading.py", bench.scratch / "large.csv").result
    ours = median(timings.pop("sensilla"))
    rows = [[way, f"{ours:.2f} s", f"{median(own):.2f} s", f"{median(own) / ours:.2f}"] for way, own in timings.items()]
    yield Table("csv", ["Pandas has", "`sensilla.read`", "`pandas.read_csv`", "Times faster"], rows)


def _differences(row: dict[str, str], found: dict[str, Any]) -> Iterator[str]:
    firsts = {channel["name"]: channel["first"] for channel in found["channels"]}
    channel = re.sub(r"\(1,(\d+)\)$", r"_\1", row["a_channel"])  # MATLAB's name for the first value of a column
    figures = {
        "data_rows": (found["rows"], 0),
        "numeric_channels": (len(firsts), 0),
        "sample_rate_hz": (found["rate"], 0.01),
        "its_first_value": (firsts.get(channel), 1e-6),
    }
    for name, (value, tolerance) in figures.items():
        if row[name] and (value is None or not math.isclose(value, float(row[name]), rel_tol=tolerance)):
            yield f"{name} is {value}, not {row[name]}"
    if row["first_time"] and not _same_time(found["start"], row["first_time"]):
        yield f"first_time is {found['start']}, not {row['first_time']}"


def _same_time(found: str | float | None, expected: str) -> bool:
    if "T" not in expected:
        return isinstance(found, int | float) and math.isclose(found, float(expected), rel_tol=1e-6)
    if not isinstance(found, str):
        return False
    one, other = datetime.fromisoformat(found), datetime.fromisoformat(expected)
    return one.utcoffset() == other.utcoffset() and abs((one - other).total_seconds()) < 1e-5
