"""Making good use of this computer."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CORES = "SENSILLA_CORES"
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3


def cores() -> int:
    """The cores that this process may use. A worker of a team is told its share."""
    if share := os.environ.get(CORES):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def seconds_waited() -> float:
    """How long this process's threads have stood ready with no core free. Only Linux tells."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            total += int(path.read_text().split()[1])
    return total / 1e9


@contextmanager
def rare_collections() -> Iterator[None]:
    """Importing torch and its exporter makes millions of lasting objects, and rescanning them takes seconds."""
    thresholds = gc.get_threshold()
    gc.set_threshold(500_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def memory_kept() -> Iterator[None]:
    """Glibc gives large blocks back to the system at every step of training, and faults them in again at the next."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    tune = ctypes.CDLL(None).mallopt
    tune(MMAP_THRESHOLD, 2**25)
    tune(TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        tune(TRIM_THRESHOLD, 2**26)  # where it would have come to by itself
