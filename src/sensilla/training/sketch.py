"""A quick linear model on fixed features, with which a strategy can weigh or label examples many times over."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sensilla.networks.blueprints import blueprint
from sensilla.objectives.model import Member
from sensilla.training.job import Job
from sensilla.training.ridge import BIAS_FEATURE

NETWORKS = {"kernels": {"count": 384}, "spectral": {}}
SAMPLE, DIRECTIONS, PENALTY = 1536, 384, 0.03


@dataclass(frozen=True)
class Sketch:
    members: list[Member]
    mean: Tensor
    directions: Tensor  # [feature, direction], the greatest first

    @classmethod
    def of(cls, job: Job, rng: np.random.Generator, directions: int = DIRECTIONS) -> "Sketch":
        """The features' scales and main directions are those of this job's examples."""
        networks = NETWORKS if job.windows.length > 1 else {"linear": {}}
        members = [job.member(blueprint(name, own, ("window", "table")), rng).eval() for name, own in networks.items()]
        rows = cls(members, torch.zeros(()), torch.zeros(()))._features(job, job.spread(SAMPLE, rng), None)
        mean, scale = rows.mean(dim=0), rows.std(dim=0, correction=0) + 1e-2
        axes = principal_axes((rows - mean) / scale, directions)
        return cls(members, mean, functional.normalize(axes).T / scale.unsqueeze(1))

    def _features(self, job: Job, index: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        return job.mapped(lambda inputs: torch.cat([own.features(inputs) for own in self.members], dim=1), index, rng)

    def rows(self, job: Job, rng: np.random.Generator | None = None) -> Tensor:
        """[example, direction], with a last column for the intercept. A generator augments the examples."""
        chunks = job.chunks(np.arange(len(job.fold)))
        rows = torch.cat([(self._features(job, own, rng) - self.mean) @ self.directions for own in chunks])
        return functional.pad(rows, (0, 1), value=BIAS_FEATURE)


def principal_axes(rows: Tensor, most: int) -> Tensor:
    """[axis, feature]: so few rows with nearly the same sums of squares and products, the greatest first."""
    is_wide = len(rows) < rows.shape[1]
    sizes, vectors = torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = torch.nonzero(sizes > 1e-5 * sizes[-1])[:, 0].flip(0)[:most]
    return vectors[:, kept].T @ rows if is_wide else (vectors[:, kept] * sizes[kept].sqrt()).T


def solved(rows: Tensor, wanted: Tensor, weights: Tensor, penalty: float = PENALTY) -> Tensor:
    """[feature, output]: ridge regression, through the smaller of its two sets of equations."""
    root = (weights[weights > 0] / penalty).sqrt().unsqueeze(1)
    rows, wanted, is_wide = rows[weights > 0] * root, wanted[weights > 0] * root, len(root) < rows.shape[1]
    gram = (rows @ rows.T if is_wide else rows.T @ rows).double()
    gram.diagonal().mul_(1 + 1e-6).add_(1)  # a little more than the rounding of its sums
    if is_wide:
        return rows.T @ torch.linalg.solve(gram, wanted.double()).float()
    return torch.linalg.solve(gram, (rows.T @ wanted).double()).float()
