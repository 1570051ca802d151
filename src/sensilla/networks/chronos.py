"""Chronos, a pretrained forecaster."""

import torch
from torch import Tensor

from sensilla.errors import SensillaError, first_line
from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track


@NETWORKS.register("chronos", supports=("pretrained",))
class Chronos(Encoder):
    """Pretrained Chronos-Bolt, with no training. `model` is a folder, or a name to fetch from Hugging Face.

    Ansari et al., "Chronos: Learning the Language of Time Series", 2024. Past its horizon, it goes on from
    its median.
    """

    forms, each_channel, takes_known = ("forecast",), True, False
    recipe = Recipe(learner="none")

    def __init__(self, shape: Shape, model: str = "amazon/chronos-bolt-tiny") -> None:
        super().__init__()
        try:
            from chronos.chronos_bolt import ChronosBoltModelForForecasting
        except ModuleNotFoundError as error:
            raise SensillaError(
                '--network chronos needs its extra: pip install ".[chronos]" in Sensilla\'s folder.'
            ) from error
        try:
            self.model = ChronosBoltModelForForecasting.from_pretrained(
                model, use_safetensors=True, attn_implementation="eager"
            )
        except (OSError, ValueError, AssertionError, TypeError) as error:
            raise SensillaError(
                f"--network chronos: {model} cannot be loaded as a Chronos-Bolt model: {first_line(error)}"
            ) from error
        self.shape, self.tracks = shape, [Track(shape.horizon, ("mean",))]
        self.median = self.model.chronos_config.quantiles.index(0.5)

    def forward(self, signal: Tensor) -> list[Tensor]:
        series = signal[:, 0, : self.shape.window]
        while series.shape[1] < self.shape.window + self.shape.horizon:
            ahead = self.model(series[:, -self.shape.window :]).quantile_preds[:, self.median]
            series = torch.cat([series, ahead], dim=1)
        return [series[:, self.shape.window :][:, : self.shape.horizon].unsqueeze(2)]
