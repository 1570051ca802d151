"""PatchTST."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import Dropout, patches, spread_of

HEADS = 4


class Layer(nn.Module):
    """With batch normalisation, which the paper finds better than layer normalisation for series."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms, self.dropout = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(2)), Dropout(dropout)

    def _attended(self, tokens: Tensor) -> Tensor:
        query, key, value = self.project(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * query.shape[-1] ** -0.5).softmax(dim=-1)
        return self.merge((weights @ value).transpose(1, 2).flatten(2))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = _normalised(self.norms[0], tokens + self.dropout(self._attended(tokens)))
        return _normalised(self.norms[1], tokens + self.dropout(self.feed(tokens)))


def _normalised(norm: nn.Module, tokens: Tensor) -> Tensor:
    return norm(tokens.flatten(end_dim=1)).view(tokens.shape)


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
        width: Annotated[int, Field(ge=HEADS, le=1024, multiple_of=HEADS)] = 16,
        depth: Annotated[int, Field(ge=1, le=24)] = 3,
        patch: Annotated[int, Field(ge=2, le=1024)] = 16,
        dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.3,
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
