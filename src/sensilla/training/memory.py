"""What a model keeps of its training data, so that it can learn more without it.

The features are summed up as small clusters, as in CluStream (Aggarwal et al., 2003), and as the principal axes of the
spread within those. It holds no example: a cluster of fewer than three is left out.
"""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from sensilla.objectives.model import Ensemble
from sensilla.training.job import Job
from sensilla.training.sketch import principal_axes

EXAMPLES, AXES = 640, 48
CLUSTERS, MOST_CLUSTERS, USUAL_SIZE, FEWEST = 42, 96, 12, 3
HALF_PRECISION = ("centres", "axes", "rest")


@dataclass(frozen=True)
class Memory:
    mean: Tensor  # [feature]. The rest is in standardised features
    scale: Tensor
    centres: Tensor  # [cluster, feature]
    counts: Tensor  # [cluster]: how many examples each stands for
    kinds: Tensor  # [cluster]: its class, or 0
    axes: Tensor  # [axis, feature]
    rest: Tensor  # [feature]: the deviation that the axes leave

    @classmethod
    def empty(cls, features: Tensor) -> "Memory":
        mean, scale, none = features.mean(dim=0), features.std(dim=0, correction=0) + 1e-2, features[:0]
        return cls(mean, scale, none, torch.zeros(0), torch.zeros(0, dtype=torch.long), none, 0 * mean)

    @classmethod
    def of(cls, ensemble: Ensemble, job: Job, rng: np.random.Generator) -> "Memory":
        """From a sample of the job's examples, half of them augmented."""
        index = rng.permutation(job.spread(max(EXAMPLES, 2 * FEWEST * job.objective.width), rng))
        halves = zip(np.array_split(index, 2), (None, rng), strict=True)
        features = torch.cat([job.mapped(ensemble.features, half, own) for half, own in halves])
        memory = cls.empty(features)
        return memory.absorbing(memory.standard(features), job.objective.kinds(job.targets[index]), len(job.fold), rng)

    @classmethod
    def load(cls, content: bytes) -> "Memory":
        return cls(
            **{k: own.float() if k in HALF_PRECISION else own for k, own in safetensors.torch.load(content).items()}
        )

    def saved(self) -> bytes:
        halved = {name: getattr(self, name).clamp(-6e4, 6e4).half() for name in HALF_PRECISION}
        return safetensors.torch.save({name: own.contiguous().clone() for name, own in (vars(self) | halved).items()})

    def standard(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def only(self, kept: Tensor) -> "Memory":
        return replace(self, centres=self.centres[kept], counts=self.counts[kept], kinds=self.kinds[kept])

    def absorbing(self, rows: Tensor, kinds: Tensor, total: float, rng: np.random.Generator) -> "Memory":
        """With clusters for these standardised rows, each of another example. They stand for `total` examples."""
        cluster, present = torch.zeros_like(kinds), kinds.unique()
        for kind in present:
            own = rows[kinds == kind]
            count = max(1, min(len(own) // USUAL_SIZE, CLUSTERS // len(present)))
            cluster[kinds == kind] = cluster.max() + 1 + clustered(own, count, rng)
        _, cluster, sizes = cluster.unique(return_inverse=True, return_counts=True)
        centres, share = means(rows, cluster), total / (total + float(self.counts.sum()))
        spread = torch.cat([self.axes * (1 - share) ** 0.5, (rows - centres[cluster]) * (share / len(rows)) ** 0.5])
        axes = principal_axes(spread, AXES)
        rest = (1 - share) * self.rest.square() + spread.square().sum(dim=0) - axes.square().sum(dim=0)
        kept, of_cluster = sizes >= FEWEST, torch.zeros_like(sizes).scatter_(0, cluster, kinds)
        return replace(
            self,
            centres=torch.cat([self.centres, centres[kept]]),
            counts=torch.cat([self.counts, sizes[kept] * total / len(rows)]),
            kinds=torch.cat([self.kinds, of_cluster[kept]]),
            axes=axes if kept.any() else self.axes,
            rest=rest.clamp(min=0).sqrt(),
        )._merged()

    def _merged(self) -> "Memory":
        """While there are too many, the two of one kind whose merging adds least spread become one (Ward, 1963)."""
        memory = self
        while len(counts := memory.counts.clone()) > max(MOST_CLUSTERS, 2 * len(memory.kinds.unique())):
            cost = torch.cdist(memory.centres, memory.centres).square() / (1 / counts + 1 / counts.unsqueeze(1))
            cost[memory.kinds != memory.kinds.unsqueeze(1)] = torch.inf
            one, other = divmod(int(cost.fill_diagonal_(torch.inf).argmin()), len(counts))
            counts[one], centres = counts[one] + counts[other], memory.centres.clone()
            centres[one].lerp_(centres[other], counts[other] / counts[one])
            memory = replace(memory, centres=centres, counts=counts).only(torch.arange(len(counts)) != other)
        return memory


def means(rows: Tensor, cluster: Tensor) -> Tensor:
    sizes = torch.bincount(cluster).clamp(min=1).unsqueeze(1)
    return rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, cluster, rows) / sizes


def clustered(rows: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Each row's cluster, by a few rounds of k-means. Importing scikit-learn's would cost more than this does."""
    centres = rows[rng.choice(len(rows), count, replace=False)]
    for _ in range(8):
        cluster = torch.cdist(rows, centres).argmin(dim=1).unique(return_inverse=True)[1]
        centres = means(rows, cluster)
    return cluster
