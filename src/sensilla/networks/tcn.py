"""Temporal convolutional networks.

Bai, Kolter and Koltun, "An Empirical Evaluation of Generic Convolutional and Recurrent Networks", 2018.
"""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track, Variants
from sensilla.networks.blocks import Kernel, as_image, conv
from sensilla.networks.kit import Chain, Kit, Residual


class OfWindow(Chain):
    """Residual blocks of two causal convolutions, without the paper's normalisation of the weights.

    The dilation doubles until the last step sees the whole window.
    """

    forms, recipe = ("window", "forecast"), Recipe(learning_rate=5e-3, steps=(200, 1000), clip=1.0)

    def __init__(self, shape: Shape, width: Annotated[int, Field(ge=1, le=1024)] = 48, kernel: Kernel = 7) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape, is_causal=True)).stem()
        layers = [stem]
        for level in range(math.ceil(math.log2(kit.length / (2 * max(1, kernel - 1)) + 1))):
            first, second = (kit.conv(own, width, kernel, 2**level, bias=True) for own in (inputs, width))
            body = first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True)
            shortcut = kit.conv(inputs, width, 1) if inputs != width else None
            layers, inputs = [*layers, Residual(*body, shortcut=shortcut), nn.ReLU(inplace=True)], width
        self.join(kit, layers, width)


class OfSteps(Encoder):
    """The dilation grows until a step sees a quarter of the window on each side that it may look to."""

    forms = ("next", "around")
    recipe = Recipe(learning_rate=6e-3, weight_decay=0.02, batch=32, epochs=30, steps=(300, 1200), copies=2)

    def __init__(self, shape: Shape, width: Annotated[int, Field(ge=1, le=1024)] = 48) -> None:
        super().__init__()
        self.is_causal = shape.form == "next"
        levels = math.ceil(math.log2(max(4, shape.window / (8 if self.is_causal else 4))))
        self.dilations = [2**level for level in range(levels)]
        self.entry = conv(shape.channels, width, 1)
        self.wide = nn.ModuleList(conv(width, width, 3, dilation=own, bias=True) for own in self.dilations)
        self.narrow = nn.ModuleList(conv(width, width, 1) for _ in self.dilations)
        self.activation, self.tracks = nn.SiLU(), [Track(width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        image = self.entry(as_image(signal))
        for dilation, wide, narrow in zip(self.dilations, self.wide, self.narrow, strict=True):
            padded = nn.functional.pad(image, (2 * dilation, 0) if self.is_causal else (dilation, dilation))
            image = image + narrow(self.activation(wide(padded)))
        return [image]


NETWORKS.add("tcn", Variants((OfWindow, OfSteps)), "Dilated convolutions that see far back.", ("differentiable",))
