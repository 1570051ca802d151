"""Temporal convolutional networks."""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import as_image, conv


@NETWORKS.register("tcn", supports=("differentiable",))
class TCN(Encoder):
    """Dilated convolutions with an output for every step.

    Bai, Kolter and Koltun, "An Empirical Evaluation of Generic Convolutional and Recurrent Networks", 2018. The
    dilation grows until a step sees a quarter of the window on each side that it may look to.
    """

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
        self.tracks = [Track(width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        image = self.entry(as_image(signal))
        for dilation, wide, narrow in zip(self.dilations, self.wide, self.narrow, strict=True):
            padded = nn.functional.pad(image, (2 * dilation, 0) if self.is_causal else (dilation, dilation))
            image = image + narrow(nn.functional.silu(wide(padded)))
        return [image]
