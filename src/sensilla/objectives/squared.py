"""What the objectives that predict quantities share."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from sensilla.objectives import Evidence, Objective
from sensilla.objectives.model import Decision

SHRINKAGE = 0.05  # towards equal weights: one held-out period cannot be trusted to rank the families
LEAST_WEIGHT = 0.04  # a family with less is not worth running
PENALTIES: dict[str, Callable[[Tensor], Tensor]] = {
    "squared": torch.square,
    "absolute": torch.abs,
    "huber": lambda errors: smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.3, reduction="none"),
}


def _mean_of(penalty: Callable[[Tensor], Tensor], raw: Tensor, targets: Tensor) -> Tensor:
    known = ~targets.isnan()
    return penalty((raw.float() - targets.nan_to_num()) * known).sum() / known.sum().clamp(min=1)


class Squared(Objective):
    """Squared error on targets [example, width], of which any may be NaN."""

    penalties: ClassVar[tuple[float, ...]] = (1e-6, 1e-4, 1e-3, 0.01, 0.1, 1.0)
    losses: ClassVar[tuple[str, ...]] = ("squared", "absolute", "huber")
    precision = torch.float64
    tolerance = (1.03, 0.0)
    check_examples = 2048

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return _mean_of(PENALTIES[self.loss_name], raw, targets)

    def merit(self, raw: Tensor, targets: Tensor, decision: Decision) -> tuple[str, float, bool]:
        return "standardised MSE", self.held_out_loss(raw, targets), True

    def linear_targets(self, targets: Tensor) -> Tensor:
        return targets

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        return float(_mean_of(torch.square, raw, targets))

    def weighed(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """Weights that add up to one and give a low error, and the families' weighted sum."""
        errors = ((evidence.raw - evidence.targets).nan_to_num() * evidence.weights.sqrt().unsqueeze(1)).flatten(1)
        products = (errors @ errors.T).double().numpy()
        products = products + (SHRINKAGE * products.diagonal().min() + 1e-30) * np.eye(len(products))
        kept = np.ones(len(products), bool)
        while True:
            weights = np.zeros(len(kept))
            weights[kept] = np.linalg.solve(products[np.ix_(kept, kept)], np.ones(kept.sum()))
            weights /= weights.sum()
            if weights[kept].min() >= LEAST_WEIGHT:
                chosen = torch.from_numpy(weights).float()
                return chosen, torch.tensordot(chosen, evidence.raw, 1)
            kept[np.where(kept, weights, np.inf).argmin()] = False


def quantile(values: Tensor, level: float, weights: Tensor | None = None) -> Tensor:
    """Of the values that are not NaN. A little further out where they are few, as in conformal prediction."""
    known = ~values.isnan()
    ordered, order = values[known].sort()
    if not len(ordered):
        return torch.tensor(0.0)
    shares = torch.ones(len(ordered)) if weights is None else weights.expand_as(values)[known][order]
    wanted = 0.5 + (level - 0.5) * (1 + 2 / len(ordered))
    return ordered[min(len(ordered) - 1, int((shares.double().cumsum(0) < wanted * shares.sum()).sum()))].clone()
