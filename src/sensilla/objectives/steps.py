"""Members that give an output for every step of a window."""

import torch
from torch import Tensor, nn

from sensilla.networks import Shape
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives.model import Member


class EachStep(Member):
    """Raw outputs are [example, step * output]. Step `t` of a `next` network sees only the steps before `t`."""

    def __init__(self, network: Blueprint, shape: Shape, outputs: int) -> None:
        super().__init__(network.build(shape), outputs)
        self.is_ahead = network.form == "next"

    def features(self, inputs: Tensor) -> Tensor:
        return steps_of(self.encoder, delayed(inputs) if self.is_ahead else inputs)


class BlindSpot(Member):
    """Each step from the steps before it and from those after it, but never from itself (Batson and Royer, 2019)."""

    def __init__(self, network: Blueprint, shape: Shape, outputs: int) -> None:
        super().__init__(network.build(shape), outputs)
        self.backwards = network.build(shape)
        self.head = nn.Linear(2 * self.head.in_features, outputs)

    def features(self, inputs: Tensor) -> Tensor:
        after = steps_of(self.backwards, delayed(inputs.flip(2))).flip(1)
        return torch.cat([steps_of(self.encoder, delayed(inputs)), after], dim=2)


class Masked(Member):
    """The same for a network that sees all steps at once: each from a pass where its neighbours stand in for it."""

    PASSES = 3

    def __init__(self, network: Blueprint, shape: Shape, outputs: int) -> None:
        super().__init__(network.build(shape), outputs)
        hidden = torch.arange(shape.window) % self.PASSES == torch.arange(self.PASSES).unsqueeze(1)
        self.hidden = nn.Buffer(hidden.float(), persistent=False)

    def features(self, inputs: Tensor) -> Tensor:
        padded = nn.functional.pad(inputs, (1, 1), "reflect").unsqueeze(1)
        hidden, between = self.hidden.unsqueeze(1), (padded[..., :-2] + padded[..., 2:]) / 2
        passes = (inputs.unsqueeze(1) * (1 - hidden) + between * hidden).flatten(end_dim=1)
        return (steps_of(self.encoder, passes).unflatten(0, (-1, self.PASSES)) * hidden.mT).sum(dim=1)


def steps_of(encoder: nn.Module, inputs: Tensor) -> Tensor:
    """[example, step, feature]."""
    return next(iter(encoder(inputs))).flatten(2).mT


def delayed(inputs: Tensor) -> Tensor:
    return nn.functional.pad(inputs[..., :-1], (1, 0))


def by_channel(raw: Tensor, channels: int) -> Tensor:
    """[example, step * channel] -> [example, channel, step]."""
    return raw.unflatten(1, (-1, channels)).mT


def interpolated(scaled: Tensor) -> tuple[Tensor, Tensor]:
    """Each NaN on the line between the readings around it, and how many steps it lies from the nearer one."""
    length, is_known = scaled.shape[2], ~scaled.isnan()
    steps = torch.arange(1, length + 1, device=scaled.device, dtype=torch.float32)
    last = torch.stack([is_known, is_known.flip(2)]) * steps
    if torch.compiler.is_exporting():  # ONNX has no running maximum
        for doubling in range((length - 1).bit_length()):
            last = torch.maximum(last, nn.functional.pad(last[..., : -(2**doubling)], (2**doubling, 0)))
    else:
        last = last.cummax(dim=3).values
    before, after = last[0], length + 1 - last[1].flip(2)
    before, after = torch.where(before > 0, before, after), torch.where(after <= length, after, before)
    readings = nn.functional.pad(torch.where(is_known, scaled, 0.0), (1, 1))  # a channel with no reading gets its mean
    left, right = readings.gather(2, before.long()), readings.gather(2, after.long())
    line = left + (right - left) * ((steps - before) / (after - before).clamp(min=1)).clamp(0, 1)
    return line, torch.minimum((steps - before).abs(), (after - steps).abs())
