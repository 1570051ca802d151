"""InceptionTime."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Shape, Track
from sensilla.networks.blocks import MaxOfThree, as_image, conv

MODULES_PER_SHORTCUT = 3


class InceptionModule(nn.Module):
    def __init__(self, inputs: int, filters: int, kernel: int) -> None:
        super().__init__()
        self.bottleneck = conv(inputs, filters, 1) if inputs > 1 else nn.Identity()
        halves = [(kernel + 1) // 2**level for level in range(3)]
        sizes = [max(1, size - 1 + size % 2) for size in halves]
        self.convs = nn.ModuleList(
            conv(filters if inputs > 1 else 1, filters, size, padding=size // 2) for size in sizes
        )
        self.pooled = nn.Sequential(MaxOfThree(), conv(inputs, filters, 1))
        self.norm = nn.BatchNorm2d(4 * filters)

    def forward(self, image: Tensor) -> Tensor:
        narrow = self.bottleneck(image)
        return self.norm(torch.cat([*(layer(narrow) for layer in self.convs), self.pooled(image)], dim=1)).relu_()


@NETWORKS.register("inception", supports=("differentiable",))
class Inception(Encoder):
    """InceptionTime: deep, padded convolutions at three scales.

    Ismail Fawaz et al., "InceptionTime: Finding AlexNet for Time Series Classification", 2020.
    This is one network of the paper's five.
    """

    def __init__(
        self,
        shape: Shape,
        filters: Annotated[int, Field(ge=1, le=512)] = 32,
        depth: Annotated[int, Field(ge=1, le=48)] = 6,
        kernel: Annotated[int, Field(ge=1, le=511)] = 39,
    ) -> None:
        super().__init__()
        inputs = [shape.channels] + [4 * filters] * (depth - 1)
        self.stack = nn.ModuleList(InceptionModule(width, filters, kernel) for width in inputs)
        self.shortcuts = nn.ModuleList(
            nn.Sequential(
                conv(width, 4 * filters, 1) if width != 4 * filters else nn.Identity(), nn.BatchNorm2d(4 * filters)
            )
            for width in inputs[: depth - MODULES_PER_SHORTCUT + 1 : MODULES_PER_SHORTCUT]
            if depth >= MODULES_PER_SHORTCUT
        )
        self.tracks = [Track(4 * filters, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        image = skipped = as_image(signal)
        for number, module in enumerate(self.stack, 1):
            image = module(image)
            if number % MODULES_PER_SHORTCUT == 0:
                image = skipped = (image + self.shortcuts[number // MODULES_PER_SHORTCUT - 1](skipped)).relu_()
        return [image]
