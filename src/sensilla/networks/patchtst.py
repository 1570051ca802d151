"""PatchTST."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import Depth, Dropout, Share, patches, spread_of
from sensilla.networks.transformer import HeadsWidth, Layer


@NETWORKS.register("patchtst", supports=("differentiable",))
class PatchTST(Encoder):
    """A transformer over patches of one channel's past.

    Nie et al., "A Time Series is Worth 64 Words: Long-term Forecasting with Transformers", 2023.
    """

    forms, each_channel, takes_known = ("forecast",), True, False
    recipe = Recipe(learning_rate=2e-3, batch=128, epochs=30, steps=(300, 1200), copies=2)

    def __init__(
        self,
        shape: Shape,
        width: HeadsWidth = 16,
        depth: Depth = 3,
        patch: Annotated[int, Field(ge=2, le=1024)] = 16,
        dropout: Share = 0.3,
    ) -> None:
        super().__init__()
        self.context, patch = shape.window, min(patch, max(2, shape.window // 4))
        self.steps = nn.Buffer(
            patches(shape.window, patch, max(patch // 2, min(patch, shape.window // 32))), persistent=False
        )
        self.embed, self.places = nn.Linear(patch, width), nn.Parameter(0.02 * torch.randn(len(self.steps), width))
        self.layers = nn.Sequential(Dropout(dropout), *(Layer(width, dropout) for _ in range(depth)))
        self.tracks = [Track(len(self.steps) * width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        past = signal[:, 0, : self.context]
        spread = spread_of(past)
        tokens = self.layers(self.embed((past / spread)[:, self.steps]) + self.places)
        return [(tokens.flatten(1) * spread).unsqueeze(2)]
