"""Where a `fit` does its work, by its options."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from sensilla.errors import SensillaError
from sensilla.options import FitOptions, names, seconds
from sensilla.search.contest import Runner, in_turn
from sensilla.training.hardware import choose_device
from sensilla.training.journal import Journal
from sensilla.training.plan import Site

log = logging.getLogger("sensilla")


@contextmanager
def opened(options: FitOptions) -> Iterator[tuple[Site, Runner]]:
    """The checkpoints are removed once the work is done."""
    folder, logs = (Path(own).absolute() if own else None for own in (options.checkpoints, options.logs))
    journal, devices = (
        Journal(folder, logs, seconds(options.checkpoint_every, "--checkpoint-every")),
        names(options.device),
    )
    with ExitStack() as stack:
        stack.callback(journal.close)
        if options.cluster:
            from sensilla.cluster.connection import connected

            if options.device not in (None, "auto", "cpu", "cuda"):
                raise SensillaError("with --cluster, --device is cpu or cuda. Ray picks among the GPUs.")
            stack.enter_context(redirect_stdout(sys.stderr))  # Ray's remarks are no results
            cluster = stack.enter_context(connected(options.cluster, options.device))
            from sensilla.cluster import ray_train, ray_tune

            yield ray_train.RayCrew(journal, cluster=cluster), ray_tune.runner(cluster)
        elif len(devices) > 1:
            from sensilla.cluster.devices import Devices

            yield Devices(journal, devices=tuple(map(choose_device, devices))), in_turn
        else:
            choose_device(options.device)
            yield Site(journal), in_turn
    if journal.has_resumed:
        log.warning("Went on from the checkpoints in %s.", options.checkpoints)
    journal.clear()
