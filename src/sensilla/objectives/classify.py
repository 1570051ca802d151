"""Classification: cross-entropy, weighed logits, and conformal prediction sets."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sensilla.data.spec import WindowSpec
from sensilla.networks import Form
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence, Objective
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.objectives.squared import quantile
from sensilla.tasks import COVERAGE, Task
from sensilla.tasks.classify import Classify

CAUTION = 0.4  # of the usual lead: a new class has met no example of the old ones, and would claim too many
HEAD_START = 0.6  # of the usual lead, for a new class with one example
SOFTENING = 2.0  # the temperature of distillation
SHRINKAGE = 0.02  # towards equal weights: a few held-out groups cannot be trusted to rank the families


class Marked(nn.Module):
    """Adds a channel that peaks at the instant, since pooling would not tell it from its neighbours."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.peak = nn.Buffer(3 * (-torch.linspace(-4, 4, window).square()).exp() - 1, persistent=False)

    def forward(self, scaled: Tensor) -> Tensor:
        return torch.cat([scaled, self.peak.expand_as(scaled[:, :1])], dim=1)


class Verdict(Decision):
    offsets: Tensor
    threshold: Tensor
    alarm_bar: Tensor

    def __init__(self, classes: int, positive: int | None = None) -> None:
        super().__init__()
        self.positive = positive
        self.register_buffer("offsets", torch.zeros(classes))
        self.register_buffer("threshold", torch.tensor(1.0))
        self.register_buffer("alarm_bar", torch.tensor(0.0), persistent=positive is not None)

    def odds(self, logits: Tensor) -> Tensor:
        """The positive class's log odds, which unlike its probability do not saturate."""
        others = [kind for kind in range(len(self.offsets)) if kind != self.positive]
        return logits[:, self.positive] - logits[:, others].logsumexp(dim=1)

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        logits = raw + self.offsets
        probabilities = logits.softmax(dim=-1)
        bar = torch.minimum(self.threshold, probabilities.amax(dim=-1, keepdim=True))  # the top class always passes
        alarm = [] if self.positive is None else [self.odds(logits) > self.alarm_bar]
        return probabilities, probabilities >= bar, probabilities.argmax(dim=-1), *alarm


@OBJECTIVES.register("classify")
class Classification(Objective):
    """Cross-entropy over classes."""

    forms: ClassVar[tuple[Form, ...]] = ("pattern", "window")
    losses, augments = ("cross_entropy", "focal", "weighted"), True
    updates: ClassVar[bool] = True

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Classify)
        super().__init__(task, spec)
        self.task, self.width, self.classes = task, len(task.classes), len(task.classes)
        self.output_names = ("probabilities", "candidates", "prediction", *["alarm"] * (task.positive is not None))
        self.front = Marked(spec.window) if spec.at else self.front
        self.counts = torch.tensor(task.counts, dtype=torch.float32)

    def member(self, network: Blueprint) -> Member:
        return Member(network.build(self.shape(marks=bool(self.spec.at))), self.width)

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if self.loss_name == "focal":
            return focused(functional.cross_entropy(raw, targets, reduction="none"))
        return functional.cross_entropy(raw, targets, label_smoothing=0.1)

    def harm(self, raw: Tensor, targets: Tensor) -> Tensor:
        """The others' lead. A smoothed loss would also rise with too much confidence, and a plain one saturates."""
        right = targets.unsqueeze(1)
        return (raw.scatter(1, right, -torch.inf).logsumexp(dim=1) - raw.gather(1, right)[:, 0]).mean()

    def merit(self, raw: Tensor, targets: Tensor, decision: Decision) -> tuple[str, float, bool]:
        is_right = ((raw + decision.get_buffer("offsets")).argmax(dim=1) == targets).float()
        weights = self._balanced(torch.ones(len(targets)), targets)
        return "balanced accuracy" if self.loss_name == "weighted" else "accuracy", float(is_right @ weights), False

    def _balanced(self, weights: Tensor, targets: Tensor) -> Tensor:
        if self.loss_name == "weighted":
            weights = weights / torch.bincount(targets, weights)[targets]
        return weights / weights.sum()

    @property
    def class_emphasis(self) -> Tensor:
        """Rare classes count for more, though by default less than common ones. Calibration restores the odds."""
        return self.counts ** (-1 if self.loss_name == "weighted" else -0.5)

    def imitation(self, raw: Tensor, taught: Tensor) -> Tensor:
        ours, theirs = (
            (own.reshape(-1, min(self.classes, raw.shape[1])) / SOFTENING).log_softmax(dim=1) for own in (raw, taught)
        )
        return functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def linear_targets(self, targets: Tensor) -> Tensor:
        return functional.one_hot(targets, self.width).float()

    def emphasis(self, targets: Tensor) -> Tensor:
        return self.class_emphasis[targets]

    def kinds(self, targets: Tensor) -> Tensor:
        return targets

    def aim(self, raw: Tensor, targets: Tensor, usual: Tensor, decision: Decision) -> Tensor:
        """The right class leads the others by as much as the top class usually does."""
        offsets = decision.get_buffer("offsets")
        level = (raw + offsets).mean(dim=1, keepdim=True)
        return level + _lead(usual + offsets) * (self.linear_targets(targets) - 1 / self.classes) - offsets

    def unsettled(self, was: Tensor, now: Tensor, decision: Decision, known: int | None) -> Tensor:
        """The class has lost half of its lead over the old ones. A new one may come as near as it likes."""
        was, now = (own + decision.get_buffer("offsets") for own in (was, now))
        top = was.argmax(dim=1, keepdim=True)
        before, after = (
            own.gather(1, top)[:, 0] - own.scatter(1, top, -torch.inf)[:, :known].amax(dim=1) for own in (was, now)
        )
        return (after < before / 2) | (now.argmax(dim=1) != top[:, 0])

    def widened(self, decision: Decision, usual: Tensor, learned: Tensor) -> Decision:
        """New classes, whose raw outputs are the mean of the others', begin somewhat behind those that lose.

        One with few examples is then helped on, since it responds only weakly to any others.
        """
        state, wider = decision.state_dict(), self.decision()
        offsets, start = (
            state["offsets"],
            torch.where(learned > 0, HEAD_START * (learned.rsqrt() - 0.1), 0).clamp(min=0),
        )
        new = offsets.mean() + _lead(usual + offsets) * (start - 1 / len(offsets) - CAUTION)
        wider.load_state_dict(state | {"offsets": torch.cat([offsets, new])})
        return wider

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        return self._best_scale(raw, targets, torch.full((len(raw),), 1 / len(raw), device=raw.device))[1]

    def shares(self, weights: Tensor, raw: Tensor) -> Tensor:
        influence = weights * (raw - raw.mean(dim=2, keepdim=True)).flatten(1).square().mean(dim=1).sqrt() + 1e-12
        return influence / influence.sum()

    def decision(self) -> Verdict:
        return Verdict(self.classes, self.task.positive)

    def calibrate(self, evidence: Evidence) -> Calibration:
        raw, targets, weights = evidence.raw, evidence.targets, evidence.weights
        weights = self._balanced(weights, targets)
        scales = torch.tensor([self._best_scale(logits, targets, weights)[0] for logits in raw]) / len(raw)
        prior = self.counts.log() - self.counts.log().mean()
        shifts, trust = torch.zeros(len(raw), requires_grad=True), torch.zeros((), requires_grad=True)
        nudges = torch.zeros(self.classes, requires_grad=True)
        validated = torch.bincount(targets, minlength=self.classes) > 0  # the rest would only ever be pushed down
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
            decision = self.decision()
            decision.offsets, decision.threshold = offsets(), _conformal_threshold(of_truth, weights)
            if self.task.false_alarms:
                others = targets != self.task.positive
                decision.alarm_bar = _rarely_passed(
                    decision.odds(logits())[others], self.task.false_alarms, weights[others]
                )
            return Calibration(scales * shifts.exp(), decision)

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


def _lead(logits: Tensor) -> Tensor:
    """How far the top class usually is ahead of the mean of the others."""
    return (logits.amax(dim=1) - logits.mean(dim=1)).mean() / (1 - 1 / logits.shape[1])


def focused(losses: Tensor) -> Tensor:
    """The focal loss (Lin et al., 2017), from each example's cross-entropy: easy examples count for less."""
    return ((-losses).expm1().square() * losses).mean()


def _rarely_passed(odds: Tensor, share: float, weights: Tensor) -> Tensor:
    """Beyond what the examples can show, their tail is taken to be exponential."""
    bar, bulk = quantile(odds, 1 - share, weights), quantile(odds, 0.9, weights)
    if share * len(odds) < 3 and (odds > bulk).any():
        bar = torch.maximum(bar, bulk + (odds[odds > bulk] - bulk).mean() * math.log(0.1 / share))
    return bar


def _conformal_threshold(of_truth: Tensor, weights: Tensor) -> Tensor:
    """The probability that the true class reaches often enough (Sadinle, Lei and Wasserman, 2019)."""
    ordered, order = of_truth.sort()
    allowed_misses = 1 - COVERAGE * (1 + 1 / len(ordered))
    if allowed_misses < 0:  # too few examples to rule any class out
        return torch.tensor(0.0)
    return ordered[int((weights[order].cumsum(0) <= allowed_misses).sum())].clone()
