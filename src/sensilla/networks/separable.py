"""Depthwise-separable networks, which filter each map alone and then mix the maps."""

from torch import nn

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import Depth, Kernel, MaxOfThree, Width, halved_kernels
from sensilla.networks.kit import Branches, Chain, Kit, Residual


@NETWORKS.register("mobilenet", supports=("differentiable",))
class MobileNet(Chain):
    """A plain stack of separable convolutions, with few weights.

    Howard et al., "MobileNets: Efficient Convolutional Neural Networks for Mobile Vision Applications", 2017.
    """

    def __init__(self, shape: Shape, width: Width = 32, depth: Depth = 4, kernel: Kernel = 7) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers, inputs = [stem, kit.unit(inputs, width, kernel)], width
        for level in range(depth):
            outputs = width * 2 ** min(3, 1 + level // 2)
            layers += [kit.halving()] if outputs > inputs else []
            layers += [kit.unit(inputs, inputs, kernel, groups=inputs), kit.unit(inputs, outputs, 1)]
            inputs = outputs
        self.join(kit, layers, inputs)


@NETWORKS.register("xception", supports=("differentiable",))
class Xception(Chain):
    """XceptionTime: separable convolutions at three scales, in four modules that double in width.

    Rahimian et al., "XceptionTime: Independent Time-Window Xceptiontime Architecture for Hand Gesture
    Classification", 2020.
    """

    forms = ("window", "forecast", "around")

    def __init__(self, shape: Shape, width: Width = 16, kernel: Kernel = 39) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers = [stem]
        for own in (width, 4 * width):
            modules = _module(kit, inputs, own, kernel), _module(kit, 4 * own, 2 * own, kernel)
            layers += [Residual(*modules, shortcut=kit.normed(inputs, 8 * own, 1)), nn.ReLU(inplace=True)]
            inputs = 8 * own
        narrowing = [kit.halving(), kit.unit(inputs, inputs // 2, 1), kit.unit(inputs // 2, inputs // 4, 1)]
        self.join(kit, layers + narrowing, inputs // 4)


def _module(kit: Kit, inputs: int, width: int, kernel: int) -> nn.Module:
    scales = Branches(
        nn.Sequential(kit.conv(width, width, size, groups=width), kit.conv(width, width, 1))
        for size in halved_kernels(kernel)
    )
    pooled = nn.Sequential(MaxOfThree(), kit.conv(inputs, width, 1))
    return Branches([nn.Sequential(kit.conv(inputs, width, 1), scales), pooled])
