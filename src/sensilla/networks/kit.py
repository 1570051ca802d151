"""Padded layers that fit the form which is asked for, so that one description of a network serves every task."""

import torch
from torch import Tensor, nn

from sensilla.errors import SensillaError
from sensilla.networks import Encoder, Form, Pool, Recipe, Shape, Track
from sensilla.networks.blocks import as_image, conv, patches, power_of_two, recent_means

USUAL_STEPS, FEWEST_STEPS = 128, 4
SPANS_BEHIND, SPANS_AHEAD = 6, 2


class Kit:
    """For a window, `halving` shortens the map. Where every step needs an output, it dilates what follows instead."""

    def __init__(self, shape: Shape, is_causal: bool = False) -> None:
        self.shape, self.length, self.dilation = shape, shape.window, 1
        self.is_causal, self.keeps_steps = is_causal or shape.form == "next", shape.form in ("next", "around")

    def stem(self, width: int = 32) -> tuple[nn.Module, int]:
        """Brings a long window down to the length that the papers had in mind. Also gives the width that follows."""
        if self.keeps_steps or (stride := power_of_two(self.length / USUAL_STEPS)) == 1:
            return nn.Identity(), self.shape.channels
        self.length = (self.length - 1) // stride + 1
        layer = conv(self.shape.channels, width, 4 * stride + 1, stride, 2 * stride)
        return nn.Sequential(layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True)), width

    def patches(self, size: int, most: int) -> tuple[nn.Module, int]:
        """Makes each step of `size` samples, or of as few as give `most` steps. Also gives the width that follows."""
        self.refuse("patch", size > 1 and self.keeps_steps)
        size = 1 if self.keeps_steps else min(size or -(-self.length // most), self.length)
        layer = Patches(self.length, size)
        self.length = len(layer.steps)
        return layer if size > 1 else nn.Identity(), size * self.shape.channels

    def refuse(self, setting: str, is_wrong: bool) -> None:
        if is_wrong:
            needs = "each step from the steps before it" if self.is_causal else "its steps kept apart"
            raise SensillaError(f"{setting} does not suit this task, which needs {needs}.")

    def conv(
        self, inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1, bias: bool = False
    ) -> nn.Module:
        """It keeps the length. Taps that could only ever meet padding are left out."""
        dilation *= self.dilation
        kernel = min(kernel, (self.length - 1) // dilation * (1 if self.is_causal else 2) + 1)
        reach = (kernel - 1) * dilation
        if not reach or not (self.is_causal or reach % 2):
            return conv(inputs, outputs, kernel, 1, reach // 2, dilation if reach else 1, bias, groups)
        before = reach if self.is_causal else reach // 2
        padding = nn.ZeroPad2d((before, reach - before, 0, 0))
        return nn.Sequential(padding, conv(inputs, outputs, kernel, 1, 0, dilation, bias, groups))

    def normed(self, inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Sequential:
        return nn.Sequential(self.conv(inputs, outputs, kernel, dilation, groups), nn.BatchNorm2d(outputs))

    def unit(self, inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Sequential:
        return self.normed(inputs, outputs, kernel, dilation, groups).append(nn.ReLU(inplace=True))

    def preactivated(self, inputs: int, outputs: int, kernel: int) -> nn.Sequential:
        return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), self.conv(inputs, outputs, kernel))

    def halving(self) -> nn.Module:
        if self.length // self.dilation < 2 * FEWEST_STEPS:
            return nn.Identity()
        if self.keeps_steps:
            self.dilation *= 2
            return nn.Identity()
        self.length //= 2
        return nn.AvgPool2d((1, 2))


class Patches(nn.Module):
    def __init__(self, length: int, size: int) -> None:
        super().__init__()
        self.steps = nn.Buffer(patches(length, size, size), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return image.flatten(2).mT[:, self.steps].flatten(2).mT.unsqueeze(2)


class Residual(nn.Module):
    def __init__(self, *body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, image: Tensor) -> Tensor:
        return self.body(image) + self.shortcut(image)


class Branches(nn.ModuleList):
    """Each takes the same input, and their outputs are joined."""

    def forward(self, image: Tensor) -> Tensor:
        return torch.cat([branch(image) for branch in self], dim=1)


class Spans(nn.Module):
    """Means that are finest around the present. A forecast must know when things happened, which pooling forgets."""

    def __init__(self, steps: int, share_ahead: float) -> None:
        super().__init__()
        ahead = min(steps - 1, round(steps * share_ahead))
        future = [recent_means(ahead, SPANS_AHEAD).flip(0)] if ahead else []
        self.spans = nn.Buffer(torch.block_diag(recent_means(steps - ahead, SPANS_BEHIND), *future), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return (image.flatten(2) @ self.spans).flatten(1).unsqueeze(2)


class Chain(Encoder):
    """An encoder that is one chain of a kit's layers."""

    forms: tuple[Form, ...] = ("window", "forecast", "next", "around")
    recipe = Recipe(learning_rate=5e-3, steps=(200, 1000))

    def join(self, kit: Kit, layers: list[nn.Module], width: int, pools: tuple[Pool, ...] = ("mean",)) -> None:
        self.layers = nn.Sequential(*layers)
        if kit.shape.form == "forecast":
            self.layers.append(ending := Spans(kit.length, kit.shape.ahead / kit.shape.window))
            width *= ending.spans.shape[1]
        self.tracks = [Track(width, pools if kit.shape.form == "window" else ("mean",))]

    def forward(self, signal: Tensor) -> list[Tensor]:
        return [self.layers(as_image(signal))]
