"""A fuzzy network's rules in words, each with what the training examples say where it fires."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import torch

from sensilla.networks.fronts import Fronted
from sensilla.networks.fuzzy import Clause, Fuzzy
from sensilla.objectives.model import Ensemble
from sensilla.workflow.prepare import Prepared

MOST_EXAMPLES = 2048


@torch.no_grad()
def describe(prepared: Prepared, ensemble: Ensemble) -> dict[str, Any]:
    """`rules`, if the model has any. Those of its first member, with the most telling for each outcome first."""
    outer = ensemble.members[0].get_submodule("encoder")
    if not isinstance(encoder := outer.inner if isinstance(outer, Fronted) else outer, Fuzzy):
        return {}
    examples = prepared.training[np.arange(0, len(prepared.training), 1 + len(prepared.training) // MOST_EXAMPLES)]
    inputs = ensemble.front(ensemble.scaling(torch.from_numpy(examples.windows.gather(slice(None)))))
    extra = inputs.shape[1] - len(prepared.spec.channels)  # a task's own marks, which have no units
    names = [*prepared.spec.channels, *["the task's mark"] * extra]
    means = torch.cat([ensemble.scaling.mean[:, 0], torch.zeros(extra)])
    deviations = torch.cat([ensemble.scaling.deviation[:, 0], torch.ones(extra)])
    if isinstance(outer, Fronted):
        inputs, names = outer.maps(inputs), outer.front.names(names)
        means, deviations = torch.zeros(len(names)), torch.ones(len(names))
    strengths, truth = encoder.rules(inputs).numpy(), examples.facts.get_column("truth", default=None)
    found: list[dict[str, Any]] = [
        {"if": _words(condition, prepared.spec.indicators), "fires": float(own.mean())}
        | _outcome(truth, own / own.sum(), prepared.task_name)
        for condition, own in zip(encoder.rules.conditions(names, means, deviations), strengths.T, strict=True)
    ]
    found.sort(key=lambda rule: -rule["fires"] * (rule["share"] or 1) ** 4)
    ranks = [sum(own["then"] == rule["then"] for own in found[:place]) for place, rule in enumerate(found)]
    return {"rules": [found[place] for place in np.argsort(ranks, kind="stable")]}


def _words(clauses: list[Clause], indicators: Mapping[str, tuple[str, str]]) -> str:
    """Of two bounds on one side of a measure, only the tighter is given."""
    loosest_first = sorted(clauses, key=lambda own: own.bound if own.is_over else -own.bound)
    words = []
    for (measure, is_over), bound in sorted({own[:2]: own.bound for own in loosest_first}.items()):
        if measure in indicators and 0 < bound < 1:
            words.append((" is " if is_over else " is not ").join(indicators[measure]))
        else:
            words.append(f"{measure} is {'over' if is_over else 'under'} {bound:.4g}")
    return " and ".join(words)


def _outcome(truth: pl.Series | None, weights: np.ndarray, task: str) -> dict[str, Any]:
    if truth is None or truth.dtype.is_nested() or truth.null_count():
        return {"then": None, "share": None}
    if task in ("regress", "rul"):
        return {"then": f"about {weights @ truth.to_numpy():.4g}", "share": None}
    totals = pl.DataFrame({"then": truth.cast(pl.String), "share": weights}).group_by("then").sum()
    return totals.sort("share", "then").row(-1, named=True)
