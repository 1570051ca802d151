"""Multi-layer perceptrons."""

import torch
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track, Variants
from sensilla.networks.blocks import Depth, Dropout, Share, Width, recent_means, spread_of

SPANS, BINS = 8, 8


def _layers(inputs: int, width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), Dropout(dropout), nn.Linear(width, width), nn.SiLU())


class OnSamples(Encoder):
    """On the samples themselves, as the baseline of Wang, Yan and Oates (2017)."""

    forms = ("pattern",)
    recipe = Recipe(learning_rate=3e-3, weight_decay=0.3, epochs=100, steps=(400, 2500))

    def __init__(self, shape: Shape, width: Width = 256, depth: Depth = 3, dropout: Share = 0.1) -> None:
        super().__init__()
        self.layers, self.tracks = nn.Sequential(nn.Flatten()), [Track(width, ("mean",))]
        for inputs in [shape.channels * shape.window] + [width] * (depth - 1):
            self.layers.extend([Dropout(dropout), nn.Linear(inputs, width), nn.ReLU(inplace=True)])

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.layers(signal).unsqueeze(2)]


class OnTrends(Encoder):
    """On each channel's means over spans that lengthen into the past."""

    forms = ("window",)
    recipe = Recipe(
        cross_fit=True,
        learning_rate=5e-3,
        weight_decay=0.3,
        batch=128,
        epochs=60,
        steps=(400, 1500),
        copies=2,
        is_mixed=False,
    )
    spans: Tensor

    def __init__(self, shape: Shape, width: Width = 64, dropout: Share = 0.1) -> None:
        super().__init__()
        self.register_buffer("spans", recent_means(shape.window, SPANS))
        self.layers = _layers(shape.channels * self.spans.shape[1], width, dropout)
        self.tracks = [Track(width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.layers((signal @ self.spans).flatten(1)).unsqueeze(2)]


class OnRows(Encoder):
    """On each column's place among its quantiles, which tames heavy tails (Gorishniy et al., 2022)."""

    forms = ("table",)
    recipe = Recipe(
        cross_fit=True, learning_rate=4e-3, weight_decay=0.1, batch=256, epochs=30, steps=(300, 1000), copies=2
    )
    edges: Tensor
    slopes: Tensor

    def __init__(self, shape: Shape, width: Width = 128, dropout: Share = 0.1) -> None:
        super().__init__()
        self.register_buffer("edges", torch.zeros(shape.channels, BINS))
        self.register_buffer("slopes", torch.zeros(shape.channels, BINS))
        self.layers, self.tracks = _layers(shape.channels * BINS, width, dropout), [Track(width, ("mean",))]

    def adapt(self, sample: Tensor) -> None:
        for place, column in enumerate(sample[..., 0].T):
            # Half by rows and half by distinct values, since one value, such as zero, may fill most rows.
            levels = torch.linspace(0, 1, BINS // 2 + 1)
            edges = torch.cat(
                [column.quantile(levels), column.unique().quantile(levels, interpolation="nearest")]
            ).unique()
            self.edges[place, : len(edges) - 1] = edges[:-1]
            self.slopes[place, : len(edges) - 1] = 1 / edges.diff().clamp(min=1e-5)

    def forward(self, signal: Tensor) -> list[Tensor]:
        places = ((signal - self.edges) * self.slopes).clamp(0, 1) - 0.5 * (self.slopes > 0)
        # The last place is never a bin. It holds the value itself, which goes on beyond the range of training.
        return [self.layers(torch.cat([places[..., :-1], signal.asinh()], dim=2).flatten(1)).unsqueeze(2)]


class OnPast(Encoder):
    """On one channel's past, in units of its spread, and on what is known of the future."""

    forms, each_channel = ("forecast",), True
    recipe = Recipe(
        cross_fit=True, learning_rate=1e-3, weight_decay=2.0, batch=256, epochs=40, steps=(400, 800), copies=2
    )
    around: Tensor

    def __init__(self, shape: Shape, width: Width = 256, dropout: Share = 0.5) -> None:
        super().__init__()
        self.shape, known = shape, shape.known - shape.calendar
        self.register_buffer(
            "around", torch.block_diag(recent_means(shape.window, SPANS), recent_means(shape.horizon, 96).flip(0))
        )
        inputs = shape.window + known * self.around.shape[1] + shape.calendar
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.GELU(), Dropout(dropout))
        self.tracks = [Track(width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        past, shape = signal[:, 0, : self.shape.window], self.shape
        spread = spread_of(past)
        parts = [past / spread]
        if shape.known > shape.calendar:
            parts.append((signal[:, 1 : shape.channels - shape.calendar] @ self.around).flatten(1))
        if shape.calendar:
            parts.append(signal[:, -shape.calendar :, shape.window - 1])
        return [(self.layers(torch.cat(parts, dim=1)) * spread).unsqueeze(2)]


NETWORKS.add(
    "mlp",
    Variants((OnSamples, OnTrends, OnRows, OnPast)),
    "A small perceptron on the samples, on recent levels, on a table's row, or on a channel's own past.",
    supports=("differentiable",),
)
