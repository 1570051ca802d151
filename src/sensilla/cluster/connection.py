"""Joining a Ray cluster that is running."""

import importlib.util
import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sensilla.errors import SensillaError, first_line

TIMEOUT = 5.0


@dataclass(frozen=True)
class Cluster:
    cores: tuple[int, ...]  # of each node that has any
    gpus: int  # that may be used


@contextmanager
def connected(address: str, device: str | None = None) -> Iterator[Cluster]:
    """A connection that the caller already has is used, and left open."""
    if not importlib.util.find_spec("ray"):
        raise SensillaError('--cluster needs its extra: pip install ".[cluster]" in Sensilla\'s folder.')
    if address != "auto" and _reached(address) == "127.0.0.1":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or Ray would use the address of the LAN
    import ray

    is_ours = not ray.is_initialized()
    try:
        if is_ours:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise SensillaError(
            f"--cluster {address}: {first_line(error)} This machine must be a node of the cluster: see 'ray start'."
        ) from error
    try:
        nodes = [own["Resources"] for own in ray.nodes() if own["Alive"] and own["Resources"].get("CPU", 0) >= 1]
        gpus = sum(int(own.get("GPU", 0)) for own in nodes) * (device != "cpu")
        if not nodes or (device == "cuda" and not gpus):
            raise SensillaError(f"--cluster {address} has no {'GPU' if nodes else 'CPU'} to work on.")
        yield Cluster(tuple(int(own["CPU"]) for own in nodes), gpus)
    finally:
        if is_ours:
            ray.shutdown()


def _reached(address: str) -> str:
    """Its IP address. Ray itself would try for minutes."""
    if not (match := re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)):
        raise SensillaError(f"--cluster {address} must be the head's HOST:PORT, such as 10.0.0.5:6379, or auto.")
    try:
        with socket.create_connection((match[1], int(match[2])), TIMEOUT) as link:
            return link.getpeername()[0]
    except (OSError, OverflowError) as error:
        raise SensillaError(
            f"--cluster {address} does not answer ({first_line(error)}). Start one with 'ray start --head'."
        ) from error
