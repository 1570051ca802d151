"""What a change to a model costs it on held-out data, and the refusal of too much."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sensilla.data.examples import Examples
from sensilla.errors import SensillaError
from sensilla.runtime.predictor import Predictor
from sensilla.workflow.score import Scored

SHARES = {"accuracy": -1, "macro_f1": -1, "f1": -1, "false_alarm_rate": 1, "eer": 1}  # the way that each gets worse
ERRORS = ("rmse", "mse")
COMPARED = 4096


def allowed(text: str, option: str = "--max-drop") -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match or (not match[2] and float(match[1]) >= 1):
        raise SensillaError(f"{option} {text!r} must be a share, such as 2% or 0.02.")
    return float(match[1]) / (100 if match[2] else 1)


def measure(metrics: Mapping[str, Any]) -> str | None:
    """The one figure that a task is known by, if these have it."""
    return next(
        (name for name in ("accuracy", *ERRORS, "f1", "macro_f1", "eer") if metrics.get(name) is not None), None
    )


def loss(name: str, was: float, now: float) -> float:
    """Points of a share, or the relative rise of an error."""
    return SHARES[name] * (now - was) if name in SHARES else now / max(was, 1e-30) - 1


def losses(old: Scored, new: Scored, before: Predictor, after: Predictor, test: Examples) -> dict[str, float]:
    """For every measure, since a rare class may be lost while accuracy holds."""
    was, now = old.summary["test"], new.summary["test"]
    found = {name: loss(name, was[name], now[name]) for name in (*SHARES, *ERRORS) if was.get(name) is not None}
    if "score" in before.graph.outputs and was["f1"] is None:  # with no faults, a deaf model would look perfect
        windows = test.windows[:: 1 + len(test) // COMPARED]
        scores, changed = (own.run(windows, whole=False)["score"] for own in (before, after))
        found["score"] = float(np.mean(np.abs(changed - scores) / np.maximum(scores, 1)))
    return found


def check(found: dict[str, float], most: float, opening: str, advice: str, where: str = "on held-out data") -> None:
    for name, lost in found.items():
        if not lost <= most + 1e-9:
            raise SensillaError(
                f"{opening} its {name.replace('_', ' ')} {where} is worse by {lost:.1%}, past the limit of "
                f"{100 * most:g}%. Nothing was written. {advice}"
            )


def comparison(strategy: str, own: Scored, rivals: dict[str, Scored]) -> tuple[dict[str, Any], list[str]]:
    """What a strategy gave beside the plainer ways, on the same examples, and a note if that was no gain."""
    if not (name := measure(own.summary["test"])):
        return {"name": strategy}, []
    now, others = own.summary["test"][name], {way: each.summary["test"][name] for way, each in rivals.items()}
    better = [way for way, was in others.items() if loss(name, was, now) >= 0]
    verdict = f"The strategy {strategy} did not help: its {name.replace('_', ' ')} is {now:.4g}"
    notes = [f"{verdict}, and {way} has {others[way]:.4g}." for way in better[:1]]
    return {"name": strategy, "measure": name, "score": now, "rivals": others, "helped": not better}, notes
