"""What the connectors to PLCs share."""

import math
import time
from collections.abc import Iterator

from sensilla.serve.connectors import Inlet
from sensilla.serve.payloads import Sample

STATES = {"ok": 0, "idle": 1, "warming_up": 2, "no_data": 3}


def paced(rate: float, inlet: Inlet, is_counted: bool = True) -> Iterator[float]:
    """The times of a steady clock, each as it comes. Those that are missed are left out."""
    start, tick = time.time(), 0
    while not inlet.stopping.wait(max(0.0, min(start + tick / rate - time.time(), 1 / rate))):
        missed = max(0, int((time.time() - start) * rate) - tick)
        inlet.lost += missed * is_counted
        yield start + (tick := tick + missed) / rate
        tick += 1


def numbers(sample: Sample) -> dict[str, float]:
    """A status becomes its code, and a class its place among the probabilities."""
    found = {
        name: math.nan if own is None else own
        for name, own in sample.items()
        if own is None or isinstance(own, int | float)
    }
    found |= {"status": STATES[sample["status"]]} if sample.get("status") in STATES else {}
    classes = [name for name in sample if name.startswith("p_")]
    if "confidence" in sample and classes:
        found["prediction"] = max(range(len(classes)), key=lambda place: sample[classes[place]])
    return found
