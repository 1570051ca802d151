"""Residual networks."""

from typing import Annotated

from pydantic import Field
from torch import nn

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.attention import Excitation
from sensilla.networks.blocks import Depth, Dropout, Kernel, Share, Width
from sensilla.networks.kit import Chain, Kit, Residual


@NETWORKS.register("resnet", supports=("differentiable",))
class ResNet(Chain):
    """Blocks of three convolutions, each with a shortcut.

    Wang, Yan and Oates, "Time Series Classification from Scratch with Deep Neural Networks", 2017.
    """

    def __init__(self, shape: Shape, width: Width = 64, depth: Depth = 3, kernel: Kernel = 7) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers = [stem]
        for own in [width] + [2 * width] * (depth - 1):
            body = [kit.unit(inputs, own, kernel), kit.unit(own, own, 5), kit.normed(own, own, 3), *self.after(own)]
            shortcut = kit.normed(inputs, own, 1) if inputs != own else nn.BatchNorm2d(own)
            layers, inputs = [*layers, Residual(*body, shortcut=shortcut), nn.ReLU(inplace=True)], own
        self.join(kit, layers, inputs)

    def after(self, width: int) -> list[nn.Module]:
        return []


@NETWORKS.register("se_resnet", supports=("differentiable",))
class SEResNet(ResNet):
    """ResNet in which each block weighs its maps by a summary of the whole window.

    Hu, Shen and Sun, "Squeeze-and-Excitation Networks", 2018.
    """

    forms = ("window", "forecast", "around")

    def after(self, width: int) -> list[nn.Module]:
        return [Excitation(width)]


@NETWORKS.register("wide_resnet", supports=("differentiable",))
class WideResNet(Chain):
    """Three stages of few, wide blocks that normalise first, with dropout inside.

    Zagoruyko and Komodakis, "Wide Residual Networks", 2016. `depth` counts the blocks of a stage.
    """

    def __init__(
        self, shape: Shape, width: Width = 32, depth: Depth = 1, kernel: Kernel = 5, dropout: Share = 0.1
    ) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers, inputs = [stem, kit.conv(inputs, 16, kernel)], 16
        for own in (width, 2 * width, 4 * width):
            layers += [kit.halving()] if own > width else []
            for _ in range(depth):
                body = kit.preactivated(inputs, own, kernel), Dropout(dropout), kit.preactivated(own, own, kernel)
                layers.append(Residual(*body, shortcut=kit.conv(inputs, own, 1) if inputs != own else None))
                inputs = own
        self.join(kit, [*layers, nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)], inputs)


@NETWORKS.register("resnext", supports=("differentiable",))
class ResNeXt(Chain):
    """Three stages of bottleneck blocks, each split into parallel paths.

    Xie et al., "Aggregated Residual Transformations for Deep Neural Networks", 2017. `width` is that of a path.
    """

    def __init__(
        self,
        shape: Shape,
        width: Width = 8,
        cardinality: Annotated[int, Field(ge=1, le=64)] = 4,
        depth: Depth = 1,
        kernel: Kernel = 7,
    ) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers, inputs = [stem, kit.unit(inputs, width * cardinality, kernel)], width * cardinality
        for own in (inputs, 2 * inputs, 4 * inputs):
            layers.append(kit.halving())
            for _ in range(depth):
                paths = kit.unit(own, own, kernel, groups=cardinality)
                body = kit.unit(inputs, own, 1), paths, kit.normed(own, 2 * own, 1)
                shortcut = kit.normed(inputs, 2 * own, 1) if inputs != 2 * own else None
                layers, inputs = [*layers, Residual(*body, shortcut=shortcut), nn.ReLU(inplace=True)], 2 * own
        self.join(kit, layers, inputs)
