"""Running a service until it is stopped."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sensilla.cli.show import say
from sensilla.errors import SensillaError

if TYPE_CHECKING:
    from sensilla.serve.service import Service


def until_stopped(service: "Service", model: Path, beside: Callable[[], None] | None = None) -> None:
    """SIGTERM and Ctrl-C stop it in good order, and SIGHUP swaps in what the model's file now holds."""

    def reload() -> None:
        try:
            service.lineup.swap(model.read_bytes(), model.name, as_shadow=False)
            say(f"The live model is {service.ledger.fleet.live.name}.")
        except (SensillaError, OSError) as error:
            say(f"note: the model stays as it was: {error}")

    handlers = dict.fromkeys((signal.SIGTERM, signal.SIGINT), service.finished.set)
    if hasattr(signal, "SIGHUP"):
        handlers[signal.SIGHUP] = lambda: threading.Thread(target=reload, daemon=True).start()
    before = {number: signal.signal(number, lambda number, _: handlers[number]()) for number in handlers}  # type: ignore[index]
    try:
        with service:
            say(f"Serving {model} at {service.url}/ and storing in {service.store.title}. Ctrl-C stops it.")
            if beside:
                threading.Thread(target=beside, daemon=True).start()
            service.wait()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one does not wait
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
