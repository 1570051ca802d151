"""Features that remember where in a case something happened."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.kernels import Count, Kernels


class Parts(nn.Module):
    """Means over overlapping parts of a map, whose weights taper so that a small shift changes little."""

    def __init__(self, steps: int, count: int) -> None:
        super().__init__()
        count = min(count, steps)
        tents = (1 - (torch.linspace(0, count - 1, steps).unsqueeze(1) - torch.arange(count)).abs()).clamp(min=0)
        self.weights, self.count = nn.Buffer(tents / tents.sum(dim=0), persistent=False), count

    def forward(self, values: Tensor) -> Tensor:
        return (values.flatten(2) @ self.weights).flatten(1).unsqueeze(2)


@NETWORKS.register("intervals")
class Intervals(Encoder):
    """How often random kernels respond in each part of the window, with a ridge head: suits aligned cases.

    It joins the kernels of MiniRocket (Dempster et al., 2021) to the fixed intervals of QUANT (Dempster et al., 2024).
    """

    forms, recipe = ("window",), Recipe(learner="ridge", cross_fit=True)

    def __init__(self, shape: Shape, count: Count = 256, parts: Annotated[int, Field(ge=1, le=16)] = 3) -> None:
        super().__init__()
        self.kernels = Kernels(shape, count)
        maps = self.kernels.tracks[::2]
        parted = [Parts((shape.window - (own.field or 1)) // (own.stride or 1) + 1, parts) for own in maps]
        self.parts = nn.ModuleList(parted)
        self.tracks = [Track(own.width * part.count, ("mean",)) for own, part in zip(maps, parted, strict=True)]

    def adapt(self, sample: Tensor) -> None:
        self.kernels.adapt(sample)

    def forward(self, signal: Tensor) -> list[Tensor]:
        responses = self.kernels.responses(signal)
        return [part(nn.functional.hardtanh(own)) for part, own in zip(self.parts, responses, strict=True)]
