"""Random convolution kernels, pooled."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import as_image, power_of_two

TAPS, DILATIONS = 9, 8
ZERO_MEAN_SHARE = 0.7  # the other kernels see the level, which is what tells postures apart
Count = Annotated[int, Field(ge=DILATIONS, le=4096)]
STEEPNESS = 10.0
FLOOR = 0.01  # keeps the square root away from zero, where it would magnify rounding


@NETWORKS.register("kernels", supports=("streams",))
class Kernels(Encoder):
    """Random dilated kernels with a ridge head: no training loop.

    After ROCKET and MiniRocket (Dempster et al., 2020, 2021). Each kernel gives how often its response
    passes a threshold, and by how much. A steep ramp stands in for the comparison, whose ties would fall
    differently in each runtime.
    """

    recipe = Recipe(learner="ridge", cross_fit=True)

    def __init__(self, shape: Shape, count: Count = 768) -> None:
        super().__init__()
        taps = min(TAPS, (shape.window + 1) // 2)
        widest = max(1, (shape.window * 0.6 - 1) // max(1, taps - 1))
        dilations = sorted({round(value) for value in np.geomspace(1, widest, DILATIONS)})
        width, stride = count // len(dilations), power_of_two(math.sqrt(shape.window / 32))
        self.banks = nn.ModuleList(_bank(shape.channels, width, taps, stride, dilation) for dilation in dilations)
        self.tracks = [
            Track(width, (pool,), stride, (taps - 1) * dilation + 1)
            for dilation in dilations
            for pool in ("mean", "root_mean")
        ]

    @torch.no_grad()
    def adapt(self, sample: Tensor) -> None:
        """Scales each kernel to its responses, and draws its threshold from among them."""
        for bank in self.banks:
            assert isinstance(bank, nn.Conv2d) and bank.bias is not None
            responses = bank(as_image(sample)).transpose(0, 1).flatten(1)
            gain = STEEPNESS / (responses.std(dim=1, correction=0) + 1e-3)
            drawn = responses.gather(1, torch.randint(responses.shape[1], (len(responses), 1))).squeeze(1)
            bank.weight *= gain.view(-1, 1, 1, 1)
            bank.bias.copy_(-drawn * gain)

    def responses(self, signal: Tensor) -> Iterator[Tensor]:
        """One map at a time, so that each is pooled while it is still in the processor's cache."""
        image = as_image(signal)
        return (bank(image) for bank in self.banks)

    def forward(self, signal: Tensor) -> Iterator[Tensor]:
        for response in self.responses(signal):
            yield nn.functional.hardtanh(response)
            yield response.clamp(min=FLOOR)


def _bank(channels: int, width: int, taps: int, stride: int, dilation: int) -> nn.Conv2d:
    weight = torch.randn(width, channels, 1, taps)
    if taps > 2:
        weight -= weight.mean(dim=3, keepdim=True) * (torch.rand(width, 1, 1, 1) < ZERO_MEAN_SHARE)
    used = (2 ** (torch.rand(width, 1) * math.log2(min(channels, 3) + 1))).long()
    weight *= (torch.rand(width, channels).argsort(dim=1) < used).view(width, channels, 1, 1)
    bank = nn.Conv2d(channels, width, (1, taps), (1, stride), dilation=(1, dilation))
    bank.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
    bank.bias = nn.Parameter(torch.zeros(width))
    return bank.requires_grad_(False)
