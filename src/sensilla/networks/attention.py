"""Attention over maps, moments and sensors."""

from torch import Tensor, nn

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import Kernel, Width, conv
from sensilla.networks.kit import Chain, Kit

REDUCTION = 16


class Excitation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(4, width // REDUCTION)
        self.gate = nn.Sequential(nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width))

    def forward(self, image: Tensor) -> Tensor:
        return image * self.gate(image.flatten(2).mT.mean(dim=1)).sigmoid()[..., None, None]


class Attention(nn.Module):
    """Additive attention (Bahdanau, Cho and Bengio, 2015) over an axis of an image. Its weights average to one."""

    def __init__(self, scorer: nn.Module, axis: int) -> None:
        super().__init__()
        self.scorer, self.axis = scorer, axis

    @classmethod
    def over_time(cls, width: int) -> "Attention":
        return cls(nn.Sequential(conv(width, 32, 1, bias=True), nn.Tanh(), conv(32, 1, 1)), 3)

    def forward(self, image: Tensor) -> Tensor:
        return image * (self.scorer(image).softmax(self.axis) * image.shape[self.axis])


def _body(kit: Kit, width: int, kernel: int) -> list[nn.Module]:
    stem, inputs = kit.stem()
    layers = [stem, kit.unit(inputs, width, kernel), kit.halving(), kit.unit(width, 2 * width, 5), kit.halving()]
    return [*layers, kit.unit(2 * width, 4 * width, 5)]


@NETWORKS.register("temporal_attention", supports=("differentiable",))
class Temporal(Chain):
    """Convolutions whose moments are weighed by how much they tell.

    Raffel and Ellis, "Feed-Forward Networks with Attention Can Solve Some Long-Term Memory Problems", 2016.
    """

    forms = ("window",)

    def __init__(self, shape: Shape, width: Width = 32, kernel: Kernel = 7) -> None:
        super().__init__()
        self.join(kit := Kit(shape), [*_body(kit, width, kernel), Attention.over_time(4 * width)], 4 * width)


@NETWORKS.register("spatial_attention", supports=("differentiable",))
class Spatial(Chain):
    """Convolutions that first weigh the sensors against each other, at every moment.

    The input attention of Qin et al., "A Dual-Stage Attention-Based Recurrent Neural Network", 2017, scored
    from the nearby samples and not from a recurrent state.
    """

    def __init__(self, shape: Shape, width: Width = 32, kernel: Kernel = 7) -> None:
        super().__init__()
        kit, sensors = Kit(shape), shape.channels
        scorer = nn.Sequential(kit.conv(sensors, width, kernel, bias=True), nn.Tanh(), conv(width, sensors, 1))
        self.join(kit, [Attention(scorer, 1), *_body(kit, width, kernel)], 4 * width)
