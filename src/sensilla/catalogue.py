"""What `sensilla list` prints, from what the parts declare."""

import importlib
from typing import Any

from sensilla.parts import defaults

KINDS = ("networks", "tasks", "strategies", "formats")


def entries(kind: str) -> list[dict[str, Any]]:
    package = importlib.import_module(f"sensilla.{kind}")
    found = [
        {"name": part.name, "summary": part.summary, "supports": part.supports}
        for part in getattr(package, kind.upper())
    ]
    more = {"networks": _of_network, "strategies": _of_strategy}.get(kind)
    return [entry | more(entry["name"]) for entry in found] if more else found


def _of_strategy(name: str) -> dict[str, Any]:
    from sensilla.strategies import STRATEGIES

    kind = STRATEGIES[name].value
    return {"settings": defaults(kind), "tasks": kind.tasks, "commands": kind.commands, "needs": kind.needs}


def _of_network(name: str) -> dict[str, Any]:
    from sensilla.networks.blueprints import encoders, suits
    from sensilla.objectives import OBJECTIVES

    settings = {key: value for own in encoders(name)[::-1] for key, value in defaults(own).items()}
    return {"settings": settings, "tasks": [part.name for part in OBJECTIVES if suits(name, part.value.forms)]}
