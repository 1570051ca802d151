"""Changing an ensemble's heads in closed form: recursive least squares, with the memory as the old data's sums."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensilla.objectives import Objective
from sensilla.objectives.model import Ensemble
from sensilla.training.memory import Memory
from sensilla.training.sketch import solved

NEW_SHARE, INTERCEPT = 0.3, 3.0


@dataclass(frozen=True)
class Rows:
    """Features, several for an example where it was augmented."""

    features: Tensor
    targets: Tensor
    weights: Tensor


def output(ensemble: Ensemble, features: Tensor) -> Tensor:
    return functional.linear(features, ensemble.joint_weight, ensemble.joint_bias)


def recalled(ensemble: Ensemble, memory: Memory) -> Tensor:
    """The raw outputs for the memory's clusters."""
    return output(ensemble, memory.centres * memory.scale + memory.mean)


def responses(ensemble: Ensemble, memory: Memory) -> Tensor:
    """The raw outputs for the memory's clusters, and then how they change along its axes."""
    return torch.cat([recalled(ensemble, memory), memory.axes * memory.scale @ ensemble.joint_weight.T])


@torch.no_grad()
def refitted(
    ensemble: Ensemble,
    objective: Objective,
    memory: Memory,
    former: Tensor,
    new: Rows,
    old: Rows | None,
    fading: float,
    penalty: float,
) -> Ensemble:
    """Its outputs move towards the targets for the rows, and towards its `former` responses for what it remembers."""
    past = (1 - NEW_SHARE) * fading / (2 if old and len(memory.counts) else 1)
    parts = [(new, NEW_SHARE), *([(old, past)] if old else [])]
    features, targets = (torch.cat([getattr(own, name) for own, _ in parts]) for name in ("features", "targets"))
    raw = output(ensemble, features)
    usual = former[: len(memory.counts)] if len(memory.counts) else raw
    change = objective.aim(raw, targets, usual, ensemble.decision) - raw

    points = functional.pad(torch.cat([memory.standard(features), memory.centres]), (0, 1), value=INTERCEPT)
    rows = torch.cat([points, functional.pad(memory.axes, (0, 1))])
    weights = [own.weights * (share / own.weights.sum()) for own, share in parts]
    weights += [past * memory.counts / memory.counts.sum(), torch.full((len(memory.axes),), past)]
    gain = (past * functional.pad(memory.rest, (0, 1)).square() + penalty).rsqrt()
    wanted = torch.cat([change, former - responses(ensemble, memory)])
    solution = solved(rows * gain, wanted, torch.cat(weights), 1.0) * gain.unsqueeze(1)
    slopes = solution[:-1].T / memory.scale
    return _changed(ensemble, slopes, solution[-1] * INTERCEPT - slopes @ memory.mean)


def _changed(ensemble: Ensemble, slopes: Tensor, intercepts: Tensor) -> Ensemble:
    members = copy.deepcopy(ensemble.members)
    heads = [head for member in members if isinstance(head := member.head, nn.Linear)]
    for head, own, weight in zip(
        heads, slopes.split([own.in_features for own in heads], 1), ensemble.weights, strict=True
    ):
        head.weight.add_(own / weight)
        head.bias.add_(intercepts / ensemble.weights.sum())
    return ensemble.of(members)
