"""Several devices of this machine, with a process for each. Run as a module, it is one of those processes."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import torch

from sensilla.cluster import crew
from sensilla.errors import SensillaError
from sensilla.machine import cores
from sensilla.training.plan import Plan

PLAN, MEETING = "plan", "meeting"
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@dataclass(frozen=True)
class Devices(crew.Crew):
    devices: tuple[torch.device, ...] = ()

    def __post_init__(self) -> None:
        kinds = {own.type for own in self.devices}
        if kinds != {"cpu"} and (kinds != {"cuda"} or len(set(self.devices)) < len(self.devices)):
            raise SensillaError("several devices must be different GPUs, as in --device cuda:0,cuda:1, or all be cpu.")

    def launch(self, plan: Plan, relay: crew.Relay) -> None:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            with Path(folder, PLAN).open("wb") as stream:
                cloudpickle.dump((plan, relay, max(1, cores() // len(self.devices)), self.devices[0].type), stream)
            workers = []
            for rank in range(len(self.devices)):
                errors = stack.enter_context(Path(folder, str(rank)).open("wb"))
                command, setting = [sys.executable, "-m", __name__, folder], os.environ | self._setting(rank)
                workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors, env=setting))
                stack.enter_context(workers[-1])
                stack.callback(workers[-1].kill)
            while not any(codes := [own.poll() for own in workers]) and None in codes:
                time.sleep(0.05)
            for rank in (rank for rank, code in enumerate(codes) if code):
                last = Path(folder, str(rank)).read_text(errors="replace").strip().rpartition("\n")[2]
                raise SensillaError(f"the process for {self.devices[rank]} stopped: {last or 'it was killed'}")

    def _setting(self, rank: int) -> dict[str, str]:
        size, index = str(len(self.devices)), self.devices[rank].index
        return {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank if index is None else index),
            "WORLD_SIZE": size,
            "LOCAL_WORLD_SIZE": size,
            "MASTER_ADDR": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": LOOPBACK,
            "NCCL_SOCKET_IFNAME": LOOPBACK,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(folder: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with Path(folder, PLAN).open("rb") as stream:
        plan, relay, share, kind = cloudpickle.load(stream)
    # They meet through a file, since torch's own meeting point listens on every address.
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    torch.distributed.init_process_group("nccl" if kind == "cuda" else "gloo", Path(folder, MEETING).as_uri(), **place)  # type: ignore[arg-type]
    crew.work(plan, relay, share, kind == "cpu")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
