"""InceptionTime."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Shape, Track
from sensilla.networks.blocks import MaxOfThree, as_image, conv, halved_kernels

MODULES_PER_SHORTCUT = 3


class InceptionModule(nn.Module):
    def __init__(self, inputs: int, filters: int, kernel: int) -> None:
        super().__init__()
        self.bottleneck = conv(inputs, filters, 1) if inputs > 1 else nn.Identity()
        self.convs = nn.ModuleList(
            conv(filters if inputs > 1 else 1, filters, size, padding=size // 2) for size in halved_kernels(kernel)
        )
        self.pooled = nn.Sequential(MaxOfThree(), conv(inputs, filters, 1))
        self.norm, self.activation = nn.BatchNorm2d(4 * filters), nn.ReLU(inplace=True)

    def forward(self, image: Tensor) -> Tensor:
        narrow = self.bottleneck(image)
        joined = torch.cat([*(layer(narrow) for layer in self.convs), self.pooled(image)], dim=1)
        return self.activation(self.norm(joined))


@NETWORKS.register("inception", supports=("differentiable",))
class Inception(Encoder):
    """InceptionTime: deep, padded convolutions at three scales.

    Ismail Fawaz et al., "InceptionTime: Finding AlexNet for Time Series Classification", 2020.
    This is one network of the paper's five.
    """

    forms = ("window", "table", "forecast", "around")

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
        self.activation, self.tracks = nn.ReLU(inplace=True), [Track(4 * filters, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        image = skipped = as_image(signal)
        for number, module in enumerate(self.stack, 1):
            image = module(image)
            if number % MODULES_PER_SHORTCUT == 0:
                image = skipped = self.activation(image + self.shortcuts[number // MODULES_PER_SHORTCUT - 1](skipped))
        return [image]
