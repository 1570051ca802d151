"""Classification: cross-entropy, weighed logits, and conformal prediction sets."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensilla.objectives import OBJECTIVES, Objective
from sensilla.tasks import Task
from sensilla.tasks.classify import COVERAGE, Classify

SHRINKAGE = 0.02  # towards equal weights: a few held-out groups cannot be trusted to rank the families


class Decision(nn.Module):
    offsets: Tensor
    threshold: Tensor

    def __init__(self, offsets: Tensor, threshold: Tensor) -> None:
        super().__init__()
        self.register_buffer("offsets", offsets)
        self.register_buffer("threshold", threshold)

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        probabilities = (logits + self.offsets).softmax(dim=1)
        bar = torch.minimum(self.threshold, probabilities.amax(dim=1, keepdim=True))  # the top class always passes
        return probabilities, probabilities >= bar, probabilities.argmax(dim=1)


@OBJECTIVES.register("classify")
class Classification(Objective):
    """Cross-entropy over classes."""

    output_names = ("probabilities", "candidates", "prediction")

    def __init__(self, task: Task) -> None:
        assert isinstance(task, Classify)
        self.width = len(task.classes)
        self.counts = torch.tensor(task.counts, dtype=torch.float32)

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(raw, targets, label_smoothing=0.1)

    def linear_targets(self, targets: Tensor) -> Tensor:
        return functional.one_hot(targets, self.width).float()

    def emphasis(self, targets: Tensor) -> Tensor:
        """Rare classes count for more, though not as much as common ones. Calibration restores the odds."""
        return self.counts[targets] ** -0.5

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        return self._best_scale(raw, targets, torch.full((len(raw),), 1 / len(raw), device=raw.device))[1]

    def decision(self) -> nn.Module:
        return Decision(torch.zeros(self.width), torch.tensor(1.0))

    def calibrate(self, raw: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, nn.Module]:
        weights = weights / weights.sum()
        scales = torch.tensor([self._best_scale(logits, targets, weights)[0] for logits in raw]) / len(raw)
        prior = self.counts.log() - self.counts.log().mean()
        shifts, trust = torch.zeros(len(raw), requires_grad=True), torch.zeros((), requires_grad=True)
        nudges = torch.zeros(self.width, requires_grad=True)
        validated = torch.bincount(targets, minlength=self.width) > 0  # the rest would only ever be pushed down
        optimiser = torch.optim.LBFGS([shifts, trust, nudges], max_iter=40, line_search_fn="strong_wolfe")
        shrinkage = SHRINKAGE + 2 / len(targets)

        def offsets() -> Tensor:
            return trust.tanh() * prior + nudges * validated

        def logits() -> Tensor:
            return torch.tensordot(scales * shifts.exp(), raw, 1) + offsets()

        def closure() -> Tensor:
            optimiser.zero_grad()
            penalty = shrinkage * (shifts.var(correction=0) + nudges.square().sum())
            penalty = penalty + (shifts.mean() ** 2 + trust**2) / len(targets)
            loss = self._smoothed_loss(logits(), targets, weights) + penalty
            loss.backward()
            return loss

        optimiser.step(closure)
        with torch.no_grad():
            of_truth = logits().softmax(dim=1).gather(1, targets.unsqueeze(1)).squeeze(1)
            return scales * shifts.exp(), Decision(offsets(), _conformal_threshold(of_truth, weights))

    def _smoothed_loss(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """As in Platt scaling, n right answers are no proof of certainty, so the best scale stays finite."""
        return (
            functional.cross_entropy(logits, targets, reduction="none", label_smoothing=1 / (len(targets) + 2))
            @ weights
        )

    def _best_scale(self, logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[float, float]:
        spread = float((logits - logits.mean(dim=1, keepdim=True)).square().mean().sqrt()) + 1e-6
        scales = (torch.logspace(-2, 1.5, 36) / spread).tolist()
        loss, scale = min((float(self._smoothed_loss(logits * scale, targets, weights)), scale) for scale in scales)
        return scale, loss


def _conformal_threshold(of_truth: Tensor, weights: Tensor) -> Tensor:
    """The probability that the true class reaches often enough (Sadinle, Lei and Wasserman, 2019)."""
    ordered, order = of_truth.sort()
    allowed_misses = 1 - COVERAGE * (1 + 1 / len(ordered))
    if allowed_misses < 0:  # too few examples to rule any class out
        return torch.tensor(0.0)
    return ordered[int((weights[order].cumsum(0) <= allowed_misses).sum())].clone()
