"""Plain convolutional networks with padding."""

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import Kernel, Width
from sensilla.networks.kit import Chain, Kit

MOST_IN_HEADS = 512


@NETWORKS.register("fcn", supports=("differentiable",))
class FCN(Chain):
    """The fully convolutional baseline: three wide convolutions and a mean.

    Wang, Yan and Oates, "Time Series Classification from Scratch with Deep Neural Networks", 2017.
    """

    def __init__(self, shape: Shape, width: Width = 128, kernel: Kernel = 7) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers = [kit.unit(inputs, width, kernel), kit.unit(width, 2 * width, 5), kit.unit(2 * width, width, 3)]
        self.join(kit, [stem, *layers], width)


@NETWORKS.register("multihead", supports=("differentiable",))
class MultiHead(Chain):
    """A convolutional head of its own for each channel, and one layer that joins them.

    Canizo et al., "Multi-head CNN-RNN for multi-time series anomaly detection", 2019, without the recurrent end.
    """

    def __init__(self, shape: Shape, width: Width = 16, kernel: Kernel = 7) -> None:
        super().__init__()
        kit, heads = Kit(shape), shape.channels
        total = heads * max(1, min(width * max(1, 3 // heads), MOST_IN_HEADS // heads))
        layers = [kit.unit(heads, total, kernel, groups=heads)]
        for _ in range(2):
            layers += [kit.halving(), kit.unit(total, total, kernel, groups=heads)]  # type: ignore[list-item]
        self.join(kit, [*layers, kit.unit(total, 8 * width, 1)], 8 * width, ("mean", "max"))
