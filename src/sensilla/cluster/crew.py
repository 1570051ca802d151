"""A plan carried out by several processes, which hand their results back as checkpoints."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast
from torch import Tensor, nn

from sensilla.budget import NEVER, Deadline
from sensilla.errors import SensillaError
from sensilla.machine import CORES
from sensilla.training.journal import Journal, Keeper
from sensilla.training.plan import Plan, Site
from sensilla.training.team import Team


class Base(Keeper, Protocol):
    def time_left(self) -> float: ...
    def close(self) -> None: ...


@dataclass
class Relay(Journal):
    """The journal of a crew, on the machine that started it."""

    deadline: Deadline = NEVER

    def is_due(self, name: str, is_final: bool) -> bool:
        return is_final or super().is_due(name, is_final)

    def time_left(self) -> float:
        return self.deadline.left


@dataclass(frozen=True)
class Crew(Site):
    def launch(self, plan: Plan, relay: Relay) -> None:
        """Has every process call `work`, and waits for them."""
        raise NotImplementedError

    def device(self, name: str | None) -> torch.device:
        return torch.device("cpu")

    def carry_out(self, plan: Plan, deadline: Deadline, report: Callable[[float], None]) -> list[Tensor]:
        journal = self.journal
        for piece in plan.pieces:
            journal.load(piece.name)
            journal.saved[piece.name] = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            relay = Relay(folder := journal.folder or Path(scratch), journal.logs, journal.every, deadline=deadline)
            self.launch(plan, relay)
            if complaint := (own := Journal(folder)).load(_complaint(plan)):
                own.clear()
                raise SensillaError(complaint.decode())
            return plan.carry_out(deadline, own)


class Accelerated(Team):
    """The processes of torch's process group, which must exist."""

    def __init__(self, is_cpu: bool) -> None:
        stages = DistributedDataParallelKwargs(find_unused_parameters=True)  # a lesson trains only some layers
        self.accelerator = Accelerator(cpu=is_cpu, kwargs_handlers=[stages])
        self.size, self.rank = self.accelerator.num_processes, self.accelerator.process_index

    def joined(self, module: nn.Module) -> nn.Module:
        return self.accelerator.prepare(module)

    def backward(self, loss: Tensor) -> None:
        self.accelerator.backward(loss)

    def agreed(self, value: float) -> float:
        return float(broadcast(torch.tensor(value, dtype=torch.float64, device=self.accelerator.device)))


@dataclass(frozen=True)
class Follower:
    """It reads the journal, which the first of the team writes."""

    base: Base

    def load(self, name: str) -> bytes | None:
        return self.base.load(name)

    def save(self, name: str, content: bytes) -> None: ...
    def plot(self, run: str, step: int, values: dict[str, float]) -> None: ...

    def is_due(self, name: str, is_final: bool) -> bool:
        return False


def work(plan: Plan, base: Base, cores: int, is_cpu: bool) -> None:
    """With a member for each process, they are dealt out. With fewer, all share the batches of each in turn."""
    os.environ[CORES] = str(cores)
    team = Accelerated(is_cpu)
    plan, deadline = plan.to(team.accelerator.device), Deadline.after(base.time_left())
    trained = [piece for piece in plan.pieces if piece.fold is not None]
    shared = trained if len(trained) < team.size else []
    own = [piece for piece in plan.pieces if not (shared and piece.fold is not None)][team.rank :: team.size]
    try:
        if own:
            replace(plan, pieces=own).carry_out(deadline.share(0.3 if shared else 1), base)
        for place, piece in enumerate(shared):
            keeper = Follower(base) if team.rank else base
            replace(plan, pieces=[piece]).carry_out(deadline.share(1 / (len(shared) - place)), keeper, team=team)
    except SensillaError as error:  # trying again would not help
        base.save(_complaint(plan), str(error).encode())
    team.accelerator.wait_for_everyone()
    base.close()


def _complaint(plan: Plan) -> str:
    return f"{plan.pieces[0].name}-error"
