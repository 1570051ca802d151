"""Many watches on a broker of their own, and what comes back to them."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.harness import ROOT
from sensilla.serve.connectors.address import Address
from sensilla.serve.connectors.mqtt_client import Client

RATE, BATCH, POOL = 50, 10, 4000


@contextlib.contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([str(own) for own in command], env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"}) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def broker(folder: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    own = f"listener {port} 127.0.0.1\nallow_anonymous true\npersistence false\nlog_dest none\n"
    (folder / "broker.conf").write_text((ROOT / "deploy/mosquitto.conf").read_text() + own)
    with running(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", folder / "broker.conf"):
        time.sleep(0.5)
        yield port


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def megabytes(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@dataclass
class Watches:
    """Each begins at another moment, so that their decisions do not all fall due together."""

    port: int
    count: int
    readings: pl.DataFrame
    turn: int = 0
    sent: dict[tuple[str, int], float] = field(default_factory=dict)
    latencies: list[float] = field(default_factory=list)
    predictions: dict[tuple[str, int], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows = [own[:-1] + ',"time":%.2f}' for own in self.readings.head(POOL * BATCH).write_ndjson().splitlines()]
        self.pool = [f"[{','.join(rows[low : low + BATCH])}]" for low in range(0, len(rows), BATCH)]
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.max_inflight_messages_set(0)
        self.client.open(Address(f"mqtt://127.0.0.1:{self.port}"))
        self.client.subscribe("out/+", 0)

    def _turn(self, timeout: float) -> None:
        self.client.turn(timeout)
        decisions, self.client.heard = [json.loads(own.payload) for own in self.client.heard], []
        for decision in (own for own in decisions if "end" in own):
            device, last = decision["device"], round(decision["end"] * RATE)
            self.latencies.append(time.perf_counter() - self.sent[device, last // BATCH % 1000])
            self.predictions[device, last % 20_000] = decision["prediction"]

    def play(self, turns: int, is_live: bool) -> None:
        """Each sends so many messages. It returns once no more decisions come."""
        start = time.perf_counter()
        for number in range(turns * self.count):
            while is_live and (wait := start + number / self.count * BATCH / RATE - time.perf_counter()) > 0:
                self._turn(wait)
            own, name = self.turn + number // self.count - number % self.count % 32, f"w{number % self.count}"
            if own >= 0:
                times = tuple((own * BATCH + row) / RATE for row in range(BATCH))
                self.sent[name, own % 1000] = time.perf_counter()
                self.client.publish(f"in/{name}", self.pool[(own + 17 * (number % self.count)) % POOL] % times, 1)
            if number % 50 == 0:
                self._turn(0)
        self.turn += turns

    def wait_for(self, window: int, hop: int) -> None:
        """Until every decision that is due has come."""
        lengths = (BATCH * (self.turn - own % 32) for own in range(self.count))
        due, until = sum(max(0, (own - window) // hop + 1) for own in lengths), time.monotonic() + 60
        while len(self.latencies) < due:
            self._turn(0.1)
            assert time.monotonic() < until, f"only {len(self.latencies)} of {due} decisions came"
