"""Linear models: fixed features, with the head solved by ridge regression."""

import torch
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track, Variants
from sensilla.networks.blocks import recent_means

MOST_FEATURES, MOST_LAGGED, HARMONICS = 1200, 256, 4


class Linear(Encoder):
    recipe = Recipe(learner="ridge", cross_fit=True)


class Trends(Linear):
    """Each channel's means over spans that lengthen into the past."""

    forms = ("window", "table")
    spans: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("spans", recent_means(shape.window, min(32, MOST_FEATURES // shape.channels)))
        self.tracks = [Track(shape.channels * self.spans.shape[1], ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [(signal @ self.spans).flatten(1).unsqueeze(2)]


class OwnPast(Linear):
    """One map from a channel's past to its future, as in NLinear (Zeng et al., 2023)."""

    forms, each_channel, takes_known = ("forecast",), True, False

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.context, self.tracks = shape.window, [Track(shape.window, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [signal[:, 0, : self.context].unsqueeze(2)]


class Lags(Linear):
    """A vector autoregression."""

    forms = ("next",)
    steps: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.lags = max(1, min(shape.window // 4, 32, MOST_LAGGED // shape.channels))
        self.register_buffer(
            "steps", torch.arange(self.lags).unsqueeze(1) + torch.arange(shape.window), persistent=False
        )
        self.tracks = [Track(shape.channels * self.lags, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [nn.functional.pad(signal, (self.lags - 1, 0))[..., self.steps].flatten(1, 2)]


NETWORKS.add(
    "linear",
    Variants((Trends, OwnPast, Lags)),
    "Ridge regression on recent levels, on a channel's own past, or on every channel's last steps.",
    supports=("differentiable",),
)


@NETWORKS.register("arx", supports=("differentiable",))
class ARX(Linear):
    """A linear forecast from the past of every channel, the known inputs and the calendar."""

    forms = ("forecast",)
    behind: Tensor
    ahead: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, known, self.measured = shape, shape.known - shape.calendar, shape.channels - shape.calendar
        self.register_buffer("behind", recent_means(shape.window, max(2, MOST_FEATURES // 2 // self.measured)))
        self.register_buffer("ahead", recent_means(shape.horizon, MOST_FEATURES // 2 // max(1, known)).flip(0))
        width = self.measured * self.behind.shape[1] + known * self.ahead.shape[1] + shape.calendar * HARMONICS
        self.tracks = [Track(width, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        shape, measured = self.shape, signal[:, : self.measured]
        parts = [(measured[..., : shape.window] @ self.behind).flatten(1)]
        if known := shape.known - shape.calendar:
            parts.append((measured[:, -known:, shape.window :] @ self.ahead).flatten(1))
        if shape.calendar:
            waves = [signal[:, self.measured :, shape.window - 1].chunk(2, dim=1)]
            for _ in range(HARMONICS - 1):
                (sine, cosine), (last_sine, last_cosine) = waves[0], waves[-1]
                waves.append((last_sine * cosine + last_cosine * sine, last_cosine * cosine - last_sine * sine))
            parts += [wave for pair in waves for wave in pair]
        return [torch.cat(parts, dim=1).unsqueeze(2)]
