"""Embeddings, by a triplet loss."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensilla.data.runs import Ints
from sensilla.data.spec import WindowSpec
from sensilla.networks import Encoder
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES, Calibration, Evidence, Objective
from sensilla.objectives.model import Decision, Member, Scaling
from sensilla.tasks import Task
from sensilla.tasks.embed import Embed

WIDTH, SHARPNESS, MOST_COMPARED = 32, 8.0, 1024


class Spread(Member):
    """Standardised outputs cannot all collapse onto one point, which a loss on hard negatives would settle for."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH, affine=False)

    def answer(self, features: Tensor) -> Tensor:
        return self.norm(super().answer(features))


class SideBySide(Decision):
    """Members that were trained apart share no axes, so their vectors are joined, not added."""

    adds_members = False

    def combined(self, raws: list[Tensor], weights: Tensor) -> Tensor:
        return torch.cat(
            [functional.normalize(raw) * weight.sqrt() for raw, weight in zip(raws, weights, strict=True)], 1
        )

    def forward(self, raw: Tensor, scaled: Tensor, scaling: Scaling) -> tuple[Tensor, ...]:
        return (functional.normalize(raw),)


@OBJECTIVES.register("embed")
class Embedding(Objective):
    """The soft-margin triplet loss with hard negatives (Hermans, Beyer and Leibe, 2017)."""

    width, output_names = WIDTH, ("embedding",)
    forms, losses, augments = ("pattern", "window"), ("triplet",), True
    penalties = (0.03, 0.3, 3.0)

    def __init__(self, task: Task, spec: WindowSpec) -> None:
        assert isinstance(task, Embed)
        super().__init__(task, spec)
        self.codes = torch.randn(task.identities, WIDTH, generator=torch.Generator().manual_seed(0))

    def member(self, network: Blueprint) -> Member:
        is_trained = network.family.recipe.learner == "gradient"
        return Spread(network.build(self.shape())) if is_trained else super().member(network)

    def arranged(self, drawn: Ints, pool: Ints, targets: Tensor, rng: np.random.Generator) -> Ints:
        """Every second example has the identity of the one before it."""
        identity = targets.numpy()
        pool = pool[np.argsort(identity[pool], kind="stable")]
        low, high = (np.searchsorted(identity[pool], identity[drawn[:-1:2]], side) for side in ("left", "right"))
        drawn[1::2] = pool[rng.integers(low, high)]
        return drawn

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        vectors = functional.normalize(raw.float())
        alike, same = SHARPNESS * (vectors @ vectors.T).float(), targets[:, None] == targets
        hardest = alike.masked_fill(same, -1e4).logsumexp(dim=1, keepdim=True)  # a soft maximum is steadier
        pairs = same & ~torch.eye(len(same), dtype=torch.bool, device=same.device)
        return (functional.softplus(hardest - alike) * pairs).sum() / pairs.sum().clamp(min=1)

    def imitation(self, raw: Tensor, taught: Tensor) -> Tensor:
        """Only how alike two examples are means anything (Tung and Mori, 2019)."""
        ours, theirs = functional.normalize(raw), functional.normalize(taught)
        return (ours @ ours.T - theirs @ theirs.T).square().mean()

    def linear_targets(self, targets: Tensor) -> Tensor:
        """Regression on a random code for each identity finds the directions that tell identities apart."""
        return self.codes.to(targets.device)[targets]

    def held_out_loss(self, raw: Tensor, targets: Tensor) -> float:
        """How often another identity is nearer than the same one."""
        step = 1 + len(raw) // MOST_COMPARED
        vectors, targets = functional.normalize(raw[::step]), targets[::step]
        alike, same = vectors @ vectors.T, targets[:, None] == targets
        others = alike[~same].sort().values
        own = alike[same & ~torch.eye(len(same), dtype=torch.bool, device=same.device)]
        return (
            float(1 - torch.searchsorted(others, own).float().mean() / len(others)) if len(others) and len(own) else 0.5
        )

    def merit(self, raw: Tensor, targets: Tensor, decision: Decision) -> tuple[str, float, bool]:
        return "AUC", 1 - self.held_out_loss(raw, targets), False

    def probe_error(self, raw: Tensor, targets: Tensor) -> float:
        return self.held_out_loss(raw, targets) + 0.01

    def decision(self) -> SideBySide:
        return SideBySide()

    def calibrate(self, evidence: Evidence) -> Calibration:
        errors = torch.tensor([self.held_out_loss(raw, evidence.targets) for raw in evidence.raw])
        weights = 1 / (errors + 0.05)
        return Calibration(weights / weights.sum(), self.decision())
