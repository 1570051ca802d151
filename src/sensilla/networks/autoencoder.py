"""Autoencoders."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track


@NETWORKS.register("autoencoder", supports=("differentiable",))
class Autoencoder(Encoder):
    """Rebuilds a window or a row from a short code, which suits only what it was trained on.

    Sakurada and Yairi, "Anomaly Detection Using Autoencoders with Nonlinear Dimensionality Reduction", 2014.
    """

    forms = ("whole",)
    recipe = Recipe(cross_fit=True, learning_rate=3e-3, batch=64, epochs=40, steps=(300, 1000), copies=2)

    def __init__(
        self,
        shape: Shape,
        width: Annotated[int, Field(ge=1, le=4096)] = 128,
        code: Annotated[int, Field(ge=1, le=1024)] = 16,
    ) -> None:
        super().__init__()
        size, each = shape.channels * shape.window, min(width, 2 * shape.channels) if shape.window > 1 else width
        code = max(1, min(code, size // 3))
        self.layers = nn.Sequential(
            nn.Flatten(),
            *(nn.Linear(size, width), nn.SiLU(), nn.Linear(width, code)),
            *(nn.Linear(code, width), nn.SiLU(), nn.Linear(width, each * shape.window)),
            nn.Unflatten(1, (each, shape.window)),
        )
        self.tracks = [Track(each, ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.layers(signal)]
