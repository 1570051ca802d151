"""Timing whole processes, and laying out tables."""

import contextlib
import json
import os
import re
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORKERS = ROOT / "benchmarks" / "workers"
SENSILLA = Path(sys.executable).with_name("sensilla")
MOST_MEMORY = 20 * 2**30


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    heap_gb: float  # the peak without mapped files
    output: str

    @property
    def result(self) -> Any:
        return json.loads(self.output)


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        return "\n".join(f"| {' | '.join(row)} |" for row in [self.header, ["---"] * len(self.header), *self.rows])


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    peers: Path
    seeds: int

    def time(self, *command: object) -> Run:
        """Runs in the data folder, with a cap on memory so that a greedy peer fails alone."""
        start = time.perf_counter()
        with subprocess.Popen(
            [str(word) for word in command],
            cwd=self.data,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY)),
        ) as process:
            assert process.stdout
            with ThreadPoolExecutor() as pool:
                heap = pool.submit(_peak_heap, process.pid)
                output = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"Failed: {command}")
        return Run(seconds, usage.ru_maxrss * 1024 / 1e9, heap.result(), output)


def _peak_heap(process: int) -> float:
    peak = 0
    with contextlib.suppress(OSError):
        while found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            peak = max(peak, int(found[1]))
            time.sleep(0.02)
    return peak * 1024 / 1e9


def peer_python(folder: Path, listed: str = "requirements.txt") -> Path:
    python, requirements = folder.absolute() / "bin" / "python", WORKERS / listed
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python
