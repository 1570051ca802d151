"""Highway networks."""

from torch import Tensor, nn

from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blocks import Depth, Kernel, Width
from sensilla.networks.kit import Chain, Kit

CARRY = 1.0  # the gates start mostly shut, so that the input is carried through


class Gated(nn.Module):
    def __init__(self, kit: Kit, width: int, kernel: int) -> None:
        super().__init__()
        self.transform, self.gate = kit.unit(width, width, kernel), kit.conv(width, width, kernel, bias=True)

    def forward(self, image: Tensor) -> Tensor:
        return image + (self.gate(image) - CARRY).sigmoid() * (self.transform(image) - image)


@NETWORKS.register("highway", supports=("differentiable",))
class Highway(Chain):
    """Layers whose gates choose between changing their input and carrying it on. On a table they are dense.

    Srivastava, Greff and Schmidhuber, "Training Very Deep Networks", 2015.
    """

    forms = (*Chain.forms, "table")

    def __init__(self, shape: Shape, width: Width = 64, depth: Depth = 4, kernel: Kernel = 5) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers = [stem, kit.unit(inputs, width, kernel)]
        for level in range(depth):
            layers += [kit.halving() if level % 2 == 0 else nn.Identity(), Gated(kit, width, kernel)]
        self.join(kit, layers, width, ("mean", "max"))
