"""Runs the suites, prints their tables, and with --write puts them into docs/benchmarks.md."""

import importlib
import pkgutil
import re
import tempfile
from pathlib import Path

import cyclopts

from benchmarks import suites
from benchmarks.harness import ROOT, Bench, Table, peer_python


def main(data: Path, *names: str, seeds: int = 3, peers: Path = ROOT / ".venv-peers", write: bool = False) -> None:
    """Runs Sensilla and its peers side by side.

    Parameters
    ----------
    data: The folder of data sets.
    names: Suites to run. Default: all.
    seeds: How many seeds to average.
    peers: The peers' own environment, which is made if it is absent.
    write: Also replace the tables in docs/benchmarks.md.
    """
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    if unknown := set(names) - set(known):
        raise SystemExit(f"No suite named {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(data.resolve(), Path(scratch), peer_python(peers), seeds)
        for name in names or known:
            for table in importlib.import_module(f"benchmarks.suites.{name}").run(bench):
                print(f"\n{table.name}\n\n{table.markdown()}\n", flush=True)
                if write:
                    _replace_in_docs(table)


def _replace_in_docs(table: Table) -> None:
    page = ROOT / "docs" / "benchmarks.md"
    begin, end = f"<!-- {table.name} -->", "<!-- end -->"
    block = f"{begin}\n{table.markdown()}\n{end}"
    text, found = re.subn(f"(?s){re.escape(begin)}.*?{end}", lambda _: block, page.read_text())
    page.write_text(text if found else f"{text}\n{block}\n")


cyclopts.run(main)
