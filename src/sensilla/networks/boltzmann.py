"""Restricted Boltzmann machines and deep belief networks."""

import itertools
from functools import partial

import torch
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Lesson, Shape, Track
from sensilla.networks.autoencoder import Coder
from sensilla.networks.blocks import Depth, Width


class Machine(nn.Module):
    """Binary hidden units, over visible ones that are binary too, or normal with a variance of one."""

    def __init__(self, visible: int, hidden: int, is_binary: bool) -> None:
        super().__init__()
        self.weight, self.is_binary = nn.Parameter(torch.randn(visible, hidden) / visible**0.5), is_binary
        self.visible_bias, self.hidden_bias = nn.Parameter(torch.zeros(visible)), nn.Parameter(torch.zeros(hidden))

    def forward(self, visible: Tensor) -> Tensor:
        return (visible @ self.weight + self.hidden_bias).sigmoid()

    def down(self, hidden: Tensor) -> Tensor:
        values = hidden @ self.weight.T + self.visible_bias
        return values.sigmoid() if self.is_binary else values

    def free_energy(self, visible: Tensor) -> Tensor:
        own = -visible * self.visible_bias if self.is_binary else (visible - self.visible_bias).square() / 2
        return own.sum(dim=1) - nn.functional.softplus(visible @ self.weight + self.hidden_bias).sum(dim=1)


@NETWORKS.register("dbn", supports=("differentiable",))
class DBN(Coder):
    """A deep belief network: Boltzmann machines that learn in turn, and are then tuned as one network.

    Hinton and Salakhutdinov, "Reducing the Dimensionality of Data with Neural Networks", 2006.
    """

    def __init__(self, shape: Shape, width: Width = 256, depth: Depth = 2) -> None:
        super().__init__(shape)
        sizes = [shape.channels * shape.window, *(max(1, width // 2**level) for level in range(depth))]
        sizes[-1] = min(sizes[-1], max(1, sizes[0] // 2)) if self.is_whole else sizes[-1]
        self.machines = [Machine(*pair, bool(level)) for level, pair in enumerate(itertools.pairwise(sizes))]
        self.up = nn.Sequential(*self.machines)
        self.tracks = [Track(shape.channels if self.is_whole else sizes[-1], ("mean",))]

    def code(self, signal: Tensor) -> Tensor:
        return 4 * self.up(signal.flatten(1)) - 2  # of about the spread that a head expects

    def rebuilt(self, signal: Tensor) -> Tensor:
        values = self.up(signal.flatten(1))
        for machine in self.machines[::-1]:
            values = machine.down(values)
        return values.view(signal.shape)

    def lessons(self) -> list[Lesson]:
        return [partial(self._divergence, level) for level in range(len(self.machines))]

    def _divergence(self, level: int, signal: Tensor) -> Tensor:
        """Its gradient is that of contrastive divergence with one step (Hinton, 2002)."""
        machine = self.machines[level]
        with torch.no_grad():
            seen = self.up[:level](signal.flatten(1))
            hidden = machine(seen)
            dreamt = machine.down((self.chance.uniform(hidden) < hidden).to(hidden.dtype))
        return (machine.free_energy(seen) - machine.free_energy(dreamt)).mean() / seen.shape[1]


@NETWORKS.register("rbm", supports=("differentiable",))
class RBM(DBN):
    """A restricted Boltzmann machine (Smolensky, 1986), which is then tuned for the task."""

    def __init__(self, shape: Shape, width: Width = 256) -> None:
        super().__init__(shape, width, depth=1)
