"""Who else works on the same member."""

import numpy as np
from torch import Tensor, nn


class Team:
    """One process alone. `sensilla.cluster` has the team of several."""

    size, rank = 1, 0

    def joined(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the team."""
        return module

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def agreed(self, value: float) -> float:
        """The first one's value, since all must stop at the same step."""
        return value

    def own(self, rng: np.random.Generator, step: int) -> np.random.Generator:
        """A generator that draws other batches than the rest of the team does."""
        return np.random.default_rng([int(rng.integers(2**62)), self.rank, step]) if self.rank else rng


ALONE = Team()
