"""Making good use of this computer."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

CORES = "SENSILLA_CORES"


def cores() -> int:
    """The cores that this process may use. A worker of a team is told its share."""
    if share := os.environ.get(CORES):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def rare_collections() -> Iterator[None]:
    """Importing torch and its exporter makes millions of lasting objects, and rescanning them takes seconds."""
    thresholds = gc.get_threshold()
    gc.set_threshold(500_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
