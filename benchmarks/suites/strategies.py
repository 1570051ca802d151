"""Every strategy for few labels and new machines, beside plain training."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Table
from benchmarks.studies import STUDIES, tables


def run(bench: Bench) -> Iterator[Table]:
    return tables(bench, STUDIES)
