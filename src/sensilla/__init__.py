"""Sensilla: from raw sensor recordings to a deep model that is scored honestly."""

import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this once, as it is imported; its API call for the same comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="1", RAY_USAGE_STATS_ENABLED="0")

from sensilla.errors import SensillaError
from sensilla.version import VERSION

if TYPE_CHECKING:
    from sensilla.api import Model, fit, load, read, replay

__version__ = VERSION
__all__ = ["Model", "SensillaError", "fit", "load", "read", "replay"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sensilla' has no attribute {name!r}")
    from sensilla import api

    return getattr(api, name)
