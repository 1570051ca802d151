"""Power in frequency bands."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import power_of_two

MOST_BANDS = 768  # over all channels
FLOOR = 1e-5


@NETWORKS.register("spectral", supports=("differentiable", "streams"))
class Spectral(Encoder):
    """Log power in frequency bands with a ridge head: suits vibration.

    Welch's method (1967), written as a convolution, which runs far faster than ONNX's STFT.
    The mean of the log beside the log of the mean tells steady tones from bursts.
    """

    recipe = Recipe(learner="ridge", cross_fit=True)
    basis: Tensor

    def __init__(self, shape: Shape, frame: Annotated[int, Field(ge=2, le=4096)] = 256) -> None:
        super().__init__()
        frame = power_of_two(min(frame, shape.window * 0.7, max(4, 2 * MOST_BANDS / shape.channels)))
        self.bands, self.hop = max(1, frame // 2), max(1, frame // 4)
        taper = torch.hann_window(frame + 2, periodic=False)[1:-1]
        angles = 2 * math.pi / frame * torch.arange(1, self.bands + 1).unsqueeze(1) * torch.arange(frame)
        basis = torch.cat([angles.cos(), angles.sin()]) * taper
        basis -= basis.sum(dim=1, keepdim=True) * taper / taper.sum()  # the level must not leak into the low bands
        self.register_buffer("basis", (basis / taper.norm()).unsqueeze(1))
        width = shape.channels * self.bands
        self.tracks = [
            Track(width, ("log_mean",), self.hop, frame),
            Track(width, ("mean",), self.hop, frame),
            Track(shape.channels, ("mean",), 1, 1),
        ]

    def forward(self, signal: Tensor) -> list[Tensor]:
        channels, time = signal.shape[1:]
        parts = nn.functional.conv1d(signal.reshape(-1, 1, time), self.basis, stride=self.hop)
        real, imaginary = (parts * parts).chunk(2, dim=1)
        power = (real + imaginary + FLOOR).reshape(-1, channels * self.bands, parts.shape[2])
        return [power, power.log(), signal]
