"""Transformers over the steps of all channels."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Recipe, Shape
from sensilla.networks.blocks import Depth, Dropout, Patch, Share, conv
from sensilla.networks.kit import Chain, Kit

HEADS, MOST_TOKENS = 4, 16
HeadsWidth = Annotated[int, Field(ge=HEADS, le=1024, multiple_of=HEADS)]


class Layer(nn.Module):
    """With batch normalisation, which does better than layer normalisation on series (Zerveas et al., 2021)."""

    def __init__(self, width: int, dropout: float, is_causal: bool = False) -> None:
        super().__init__()
        self.project, self.merge, self.is_causal = nn.Linear(width, 3 * width), nn.Linear(width, width), is_causal
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms, self.dropout = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(2)), Dropout(dropout)

    def _attended(self, tokens: Tensor) -> Tensor:
        query, key, value = self.project(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        scores = query @ key.mT * query.shape[-1] ** -0.5
        if self.is_causal:
            scores = scores + scores.new_full(scores.shape[2:], -1e30).triu(1)
        return self.merge((scores.softmax(dim=-1) @ value).transpose(1, 2).flatten(2))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = _normalised(self.norms[0], tokens + self.dropout(self._attended(tokens)))
        return _normalised(self.norms[1], tokens + self.dropout(self.feed(tokens)))


def _normalised(norm: nn.Module, tokens: Tensor) -> Tensor:
    return norm(tokens.flatten(end_dim=1)).view(tokens.shape)


class Tokens(nn.Module):
    """From an image to an image, with a learned code for each place."""

    def __init__(self, steps: int, width: int, layers: list[Layer]) -> None:
        super().__init__()
        self.places, self.layers = nn.Parameter(0.02 * torch.randn(steps, width)), nn.Sequential(*layers)

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image.flatten(2).mT + self.places).mT.unsqueeze(2)


@NETWORKS.register("transformer", supports=("differentiable",))
class Transformer(Chain):
    """Self-attention among the steps of a window. A step takes `patch` samples: by default as few as give 16 steps.

    Zerveas et al., "A Transformer-based Framework for Multivariate Time Series Representation Learning", 2021.
    """

    recipe = Recipe(learning_rate=4e-3, epochs=60, steps=(300, 1500))

    def __init__(
        self, shape: Shape, width: HeadsWidth = 64, depth: Depth = 2, patch: Patch = 0, dropout: Share = 0.1
    ) -> None:
        super().__init__()
        entry, inputs = (kit := Kit(shape)).patches(patch, MOST_TOKENS)
        embed = kit.conv(inputs, width, 5, bias=True) if kit.keeps_steps else conv(inputs, width, 1, bias=True)
        layers = [Layer(width, dropout, kit.is_causal) for _ in range(depth)]
        self.join(kit, [entry, embed, Tokens(kit.length, width, layers), nn.GELU()], width)
