"""What `sensilla list` prints, from what the parts declare."""

import importlib
from typing import Any

KINDS = ("networks", "tasks", "strategies", "formats")


def entries(kind: str) -> list[dict[str, Any]]:
    package = importlib.import_module(f"sensilla.{kind}")
    return [
        {"name": part.name, "summary": part.summary, "supports": part.supports}
        | ({"settings": package.defaults(part.value)} if kind == "networks" else {})
        for part in getattr(package, kind.upper())
    ]
