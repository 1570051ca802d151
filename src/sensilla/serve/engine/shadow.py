"""How a model in shadow differs from the live one."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sensilla.serve.engine.decisions import Decision


@dataclass
class Comparison:
    compared: int = 0
    agreed: int = 0  # in the alarm, or else the class
    measured: int = 0
    difference: float = 0.0  # the total, of quantities
    refused: int = 0
    problem: str = ""

    def add(self, live: list[Decision], shadow: list[Decision], latest: Callable[[str], str]) -> None:
        """Each beside the live decision that ends with it, or else the device's last."""
        bodies = {(own.device, own.place): own.body for own in live}
        for own in shadow:
            theirs, ours = (
                json.loads(bodies.get((own.device, own.place)) or latest(own.device) or "{}"),
                json.loads(own.body),
            )
            name = "alarm" if "alarm" in ours else "prediction"
            if ours.get(name) is None or theirs.get(name) is None:
                continue
            if "lower" not in ours:
                self.compared, self.agreed = self.compared + 1, self.agreed + (ours[name] == theirs[name])
            elif "lower" in theirs and np.shape(ours[name]) == np.shape(theirs[name]):
                difference = np.abs(np.array(ours[name], float) - np.array(theirs[name], float)).mean()
                self.measured, self.difference = self.measured + 1, self.difference + float(np.nan_to_num(difference))

    def summary(self) -> dict[str, Any]:
        return {
            "compared": self.compared + self.measured,
            "agreement": self.agreed / self.compared if self.compared else None,
            "mean_difference": self.difference / self.measured if self.measured else None,
            "refused": self.refused,
            "problem": self.problem,
        }
