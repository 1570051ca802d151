"""Devices, precision and threads."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

import numpy as np
import torch

from sensilla.budget import Deadline
from sensilla.errors import SensillaError, first_line
from sensilla.machine import cores, memory_kept, seconds_waited
from sensilla.training.job import Turn

T = TypeVar("T")
LOOK_SECONDS, RETRY_SECONDS, CROWDED, PATIENCE = 0.5, 20.0, 0.25, 4


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SensillaError(f"--device {name} cannot be used: {first_line(error)}. Try cpu, cuda or mps.") from error


def mixed_precision(device: torch.device, is_wanted: bool = True) -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native and is_wanted)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Courtesy:
    """Halves torch's threads while other programs want the cores, since each step waits for its slowest thread."""

    def __init__(self) -> None:
        self.most, self.looked, self.waited = torch.get_num_threads(), time.monotonic(), seconds_waited()
        self.retry, self.crowded = math.inf, 0

    def look(self) -> None:
        if self.most == 1 or (passed := (now := time.monotonic()) - self.looked) < LOOK_SECONDS:
            return
        self.crowded = (self.crowded + 1) * ((waited := seconds_waited()) - self.waited > CROWDED * passed)
        if self.crowded >= PATIENCE:  # a short burst must not change the result
            torch.set_num_threads(max(1, torch.get_num_threads() // 2))
            self.retry = now + RETRY_SECONDS
        elif now > self.retry:
            torch.set_num_threads(self.most)
            self.retry = math.inf
        self.looked, self.waited = now, waited


def side_by_side(
    work: Sequence[Callable[[Turn], T]],
    rng: np.random.Generator,
    deadline: Deadline,
    report: Callable[[float], None],
    is_long: bool = True,
) -> list[T]:
    """Runs each piece of work on a core of its own, since torch's threads collapse when another program takes one.

    A lone piece gets every core, if it is long. Each has its own generator, so the order of running changes no result.
    """
    workers, rngs = min(cores(), len(work)), rng.spawn(len(work))
    done, called_off = [0.0] * len(work), Event()

    def run(place: int) -> T:
        courtesy = Courtesy()

        def advance(share: float) -> None:
            if called_off.is_set():
                raise CancelledError
            courtesy.look()
            done[place] = share
            report(sum(done) / len(done))

        advance(0.0)
        rounds_left = -(-(len(work) - place) // workers)
        return work[place](Turn(rngs[place], deadline.share(1 / rounds_left), advance))

    if len(work) == 1:
        with threads(cores() if is_long else 1), memory_kept():
            return [run(0)]
    with threads(1), ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(run, place) for place in range(len(work))]
        try:
            # In short waits, because polars' signal handler keeps Ctrl-C from ending a long one.
            while (state := wait(futures, 0.2, FIRST_EXCEPTION)).not_done:
                for future in state.done:
                    future.result()
        finally:
            called_off.set()
    return [future.result() for future in futures]
