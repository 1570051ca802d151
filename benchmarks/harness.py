"""Timing whole processes, and laying out tables."""

import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
WORKERS = ROOT / "benchmarks" / "workers"
SENSILLA = Path(sys.executable).with_name("sensilla")
ADDRESS_SPACE = 20 * 2**30


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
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
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE)),
        ) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"Failed: {command}")
        return Run(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, output)


def peer_python(folder: Path) -> Path:
    python, requirements = folder.absolute() / "bin" / "python", WORKERS / "requirements.txt"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python
