"""Sequence to sequence."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import patches, spread_of

MOST_STEPS, MOST_STEPS_AHEAD = 24, 8


@NETWORKS.register("seq2seq", supports=("differentiable",))
class Seq2Seq(Encoder):
    """One GRU reads a channel's past, and another goes on from its state through the known future.

    Cho et al., "Learning Phrase Representations using RNN Encoder-Decoder", 2014. Each step takes a patch of samples.
    """

    forms, each_channel = ("forecast",), True
    recipe = Recipe(learning_rate=4e-3, batch=128, epochs=30, steps=(300, 1000), copies=2, is_mixed=False)

    def __init__(self, shape: Shape, hidden: Annotated[int, Field(ge=1, le=1024)] = 64) -> None:
        super().__init__()
        self.context, behind, ahead = (
            shape.window,
            -(-shape.window // MOST_STEPS),
            -(-shape.horizon // MOST_STEPS_AHEAD),
        )
        self.behind = nn.Buffer(patches(shape.window, behind, behind), persistent=False)
        self.ahead = nn.Buffer(shape.window + patches(shape.horizon, ahead, ahead), persistent=False)
        self.reader = nn.GRU(shape.channels * behind, hidden, batch_first=True)
        self.writer = nn.GRU(shape.channels * ahead, hidden, batch_first=True)
        self.tracks = [Track(hidden * len(self.ahead), ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        spread = spread_of(signal[:, 0, : self.context])
        signal = torch.cat([signal[:, :1] / spread.unsqueeze(2), signal[:, 1:]], dim=1)
        past, future = (signal[..., steps].transpose(1, 2).flatten(2) for steps in (self.behind, self.ahead))
        return [(self.writer(future, self.reader(past)[1])[0].flatten(1) * spread).unsqueeze(2)]
