"""U-Net."""

from dataclasses import replace

from torch import Tensor, nn

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import Depth, Kernel, Width, stretched
from sensilla.networks.kit import FEWEST_STEPS, Branches, Chain, Kit


class Below(nn.Sequential):
    """Its layers run at half the rate."""

    def forward(self, image: Tensor) -> Tensor:
        return stretched(super().forward(nn.functional.max_pool2d(image, (1, 2))), image.shape[3])


@NETWORKS.register("unet", supports=("differentiable",))
class UNet(Chain):
    """Goes down to coarse steps and up again, and joins each level on the way.

    Ronneberger, Fischer and Brox, "U-Net", 2015, along one axis as in U-Time (Perslev et al., 2019).
    """

    forms = ("window", "forecast", "around")

    def __init__(self, shape: Shape, width: Width = 24, depth: Depth = 3, kernel: Kernel = 5) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        self.join(kit, [stem, _level(replace(shape, window=kit.length), inputs, width, depth, kernel)], width)


def _level(shape: Shape, inputs: int, width: int, depth: int, kernel: int) -> nn.Sequential:
    kit = Kit(shape)
    down = kit.unit(inputs, width, kernel) + kit.unit(width, width, kernel)
    if not depth or shape.window < 2 * FEWEST_STEPS:
        return down
    inner = _level(replace(shape, window=shape.window // 2), width, 2 * width, depth - 1, kernel)
    joined = Branches([nn.Identity(), Below(inner, kit.conv(2 * width, width, 1))])
    return down.append(joined) + kit.unit(2 * width, width, kernel) + kit.unit(width, width, kernel)
