"""What a change to a model costs it on held-out data, and the refusal of too much."""

import re

import numpy as np

from sensilla.data.examples import Examples
from sensilla.errors import SensillaError
from sensilla.runtime.predictor import Predictor
from sensilla.workflow.score import Scored

SHARES = {"accuracy": -1, "macro_f1": -1, "f1": -1, "false_alarm_rate": 1, "eer": 1}  # the way that each gets worse
ERRORS = ("rmse", "mse")
COMPARED = 4096


def allowed(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match or (not match[2] and float(match[1]) >= 1):
        raise SensillaError(f"--max-drop {text!r} must be a share, such as 2% or 0.02.")
    return float(match[1]) / (100 if match[2] else 1)


def losses(old: Scored, new: Scored, before: Predictor, after: Predictor, test: Examples) -> dict[str, float]:
    """Points of each share, and the relative rise of an error. A rare class may be lost while accuracy holds."""
    was, now = old.summary["test"], new.summary["test"]
    found = {name: way * (now[name] - was[name]) for name, way in SHARES.items() if was.get(name) is not None}
    found |= {name: now[name] / max(was[name], 1e-30) - 1 for name in ERRORS if was.get(name) is not None}
    if "score" in before.graph.outputs and was["f1"] is None:  # with no faults, a deaf model would look perfect
        windows = test.windows[:: 1 + len(test) // COMPARED]
        scores, changed = (own.run(windows, whole=False)["score"] for own in (before, after))
        found["score"] = float(np.mean(np.abs(changed - scores) / np.maximum(scores, 1)))
    return found


def check(found: dict[str, float], most: float, opening: str, advice: str) -> None:
    for name, loss in found.items():
        if not loss <= most + 1e-9:
            raise SensillaError(
                f"{opening} its {name.replace('_', ' ')} on held-out data is worse by {loss:.1%}, past the limit of "
                f"{100 * most:g}%. Nothing was written. {advice}"
            )
