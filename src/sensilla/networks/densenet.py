"""Densely connected networks."""

from torch import nn

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import Depth, Kernel, Width
from sensilla.networks.kit import Branches, Chain, Kit

BLOCKS = 3


@NETWORKS.register("densenet", supports=("differentiable",))
class DenseNet(Chain):
    """Three blocks in which each layer sees all those before it.

    DenseNet-BC, of Huang et al., "Densely Connected Convolutional Networks", 2017. `width` is the growth rate.
    """

    def __init__(self, shape: Shape, width: Width = 16, depth: Depth = 3, kernel: Kernel = 5) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers, inputs = [stem, kit.conv(inputs, 2 * width, 7), kit.halving()], 2 * width
        for block in range(BLOCKS):
            if block:
                layers, inputs = [*layers, kit.preactivated(inputs, inputs // 2, 1), kit.halving()], inputs // 2
            for _ in range(depth):
                new = kit.preactivated(inputs, 4 * width, 1) + kit.preactivated(4 * width, width, kernel)
                layers, inputs = [*layers, Branches([nn.Identity(), new])], inputs + width
        self.join(kit, [*layers, nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)], inputs)
