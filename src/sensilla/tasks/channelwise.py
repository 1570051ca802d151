"""Scores for tasks whose answer is some of the channels themselves."""

from typing import Any

import numpy as np

from sensilla.data.runs import Floats, Ints
from sensilla.errors import SensillaError
from sensilla.tasks import Scores, metrics


def scores(errors: Floats, trivial: Floats, baseline: str, sizes: dict[str, float], clusters: list[Ints]) -> Scores:
    """From standardised errors [example, channel, step] of the model and the baseline, with NaN for no truth."""
    errors = np.where(np.isnan(trivial), np.nan, errors)
    if np.isnan(errors).all():
        raise SensillaError("there is no reading to score the answers on.")
    losses, others = (metrics.known_mean(own**2, (1, 2)) for own in (errors, trivial))
    by_channel = [
        {"channel": name, "rmse": metrics.rms(errors[:, at] * size), "baseline": metrics.rms(trivial[:, at] * size)}
        for at, (name, size) in enumerate(sizes.items())
    ]
    return Scores(
        summary(errors) | {"mse_interval": metrics.mean_interval(losses, clusters)},
        {"name": baseline} | summary(trivial),
        {"channels": by_channel, "is_better": metrics.is_lower(losses, others, clusters)},
    )


def summary(errors: Floats) -> dict[str, Any]:
    means = {"mse": metrics.known_mean(errors**2), "mae": metrics.known_mean(np.abs(errors))}
    return {"n": len(errors)} | {name: None if np.isnan(mean) else float(mean) for name, mean in means.items()}
