"""A small convolutional network with no padding, so that it can stream."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Encoder, Recipe, Shape, Track
from sensilla.networks.blocks import as_image, conv, power_of_two


@NETWORKS.register("cnn", supports=("differentiable", "streams"))
class CNN(Encoder):
    """Three strided, unpadded convolutions: trains in seconds.

    The first layer's kernel and stride grow with the window, as in WDCNN (Zhang et al., 2017),
    so the later layers cost the same at any length.
    """

    recipe = Recipe(cross_fit=True, learning_rate=0.015, epochs=100, steps=(150, 600), copies=2)

    def __init__(self, shape: Shape, width: Annotated[int, Field(ge=1, le=1024)] = 32) -> None:
        super().__init__()
        first = power_of_two(shape.window / 48)
        layers: list[nn.Module] = []
        inputs, length, stride, field = shape.channels, shape.window, 1, 1
        for outputs, kernel, step in [(width, max(5, 3 * first - 1), first), (2 * width, 5, 2), (4 * width, 3, 2)]:
            kernel, step = min(kernel, (length + 1) // 2), step if length >= 16 else 1
            layers += [conv(inputs, outputs, kernel, step), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            inputs, length = outputs, (length - kernel) // step + 1
            field, stride = field + (kernel - 1) * stride, stride * step
        self.layers = nn.Sequential(*layers)
        self.tracks = [Track(inputs, ("mean", "max"), stride, field)]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.layers(as_image(signal))]
