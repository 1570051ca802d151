"""Pieces that the families share.

Series run as images one pixel high, with channels last: on a CPU that trains far faster than `Conv1d`.
"""

import itertools
import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

Width = Annotated[int, Field(ge=1, le=4096)]
Depth = Annotated[int, Field(ge=1, le=24)]
Kernel = Annotated[int, Field(ge=1, le=511)]
Patch = Annotated[int, Field(ge=0, le=4096)]
Share = Annotated[float, Field(ge=0, le=0.9)]
NEIGHBOURS = [(slice(1, None), slice(None, -1)), (slice(None, -1), slice(1, None))]


def as_image(signal: Tensor) -> Tensor:
    """[batch, channel, time] -> [batch, channel, 1, time]."""
    return signal.unsqueeze(2).contiguous(memory_format=torch.channels_last)


def conv(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    bias: bool = False,
    groups: int = 1,
) -> nn.Conv2d:
    kind = Depthwise if groups == inputs > 1 else nn.Conv2d
    layer = kind(inputs, outputs, (1, kernel), (1, stride), (0, padding), (1, dilation), groups, bias)
    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return layer


class Depthwise(nn.Conv2d):
    """Always in float32: in bfloat16, oneDNN never finishes compiling a wide kernel."""

    def forward(self, image: Tensor) -> Tensor:
        with torch.autocast(image.device.type, enabled=False):
            return super().forward(image.float()).to(image.dtype)


def bears_bfloat16(module: nn.Module) -> bool:
    convolutions = (own for own in module.modules() if isinstance(own, nn.Conv1d | nn.Conv2d))
    return all(isinstance(own, Depthwise) or not own.groups == own.in_channels > 1 for own in convolutions)


class MaxOfThree(nn.MaxPool2d):
    """The largest of each sample and its neighbours. Torch's own took a third of InceptionTime's time on a CPU."""

    def __init__(self) -> None:
        super().__init__((1, 3), 1, (0, 1))

    def forward(self, image: Tensor) -> Tensor:
        return _ShiftedMax.apply(image) if self.training and image.is_cpu else super().forward(image)


class _ShiftedMax(torch.autograd.Function):
    """Keeps no indices, so tied neighbours each get the gradient. Most ties are a ReLU's zeros, which drop it."""

    @staticmethod
    def forward(context: Any, image: Tensor) -> Tensor:
        pooled = image.clone()
        for own, neighbour in NEIGHBOURS:
            torch.maximum(pooled[..., own], image[..., neighbour], out=pooled[..., own])
        context.save_for_backward(image, pooled)
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        image, pooled = context.saved_tensors
        won = torch.empty_like(image)  # as numbers, since masks of booleans are not vectorised
        result = torch.eq(image, pooled, out=won) * gradient
        for own, neighbour in NEIGHBOURS:
            torch.eq(image[..., neighbour], pooled[..., own], out=won[..., own])
            result[..., neighbour].addcmul_(won[..., own], gradient[..., own])
        return result


class Chance(nn.Module):
    """A generator of its own: members train side by side, and would draw from torch's in any order."""

    def __init__(self) -> None:
        super().__init__()
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))

    def uniform(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self.rng.random(like.shape, np.float32)).to(like.device)

    def normal(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self.rng.standard_normal(like.shape, np.float32)).to(like.device)


class Dropout(Chance):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.share):
            return values
        draws = np.frombuffer(self.rng.bytes(values.numel()), np.uint8)
        kept = torch.from_numpy(draws >= round(256 * self.share)).to(values.device)
        kept = kept.view(values.shape) if values.ndim < 4 else kept.view(values.movedim(1, 3).shape).movedim(3, 1)
        return values * kept * (256 / (256 - round(256 * self.share)))


def stretched(image: Tensor, length: int) -> Tensor:
    """Each step repeated, to this length."""
    return image.movedim(1, 3)[:, :, torch.arange(length, device=image.device) * image.shape[3] // length].movedim(3, 1)


def halved_kernels(kernel: int) -> list[int]:
    """Three odd sizes, each about half the last."""
    halves = [(kernel + 1) // 2**level for level in range(3)]
    return [max(1, size - 1 + size % 2) for size in halves]


def recent_means(length: int, most: int) -> Tensor:
    """[step, span]: means over spans that lengthen into the past, from the last sample alone."""
    growth = next(own for own in np.geomspace(1e-3, length + 1, 200) if len(_edges(length, own)) <= max(1, most) + 1)
    age, edges = torch.arange(length).flip(0), _edges(length, growth)
    return torch.stack([((low <= age) & (age < high)) / (high - low) for low, high in itertools.pairwise(edges)], dim=1)


def _edges(length: int, growth: float) -> list[int]:
    edges = [0]
    while edges[-1] < length:
        edges.append(min(length, edges[-1] + max(1, int(growth * (edges[-1] + 0.99)))))
    return edges


def patches(length: int, size: int, stride: int) -> Tensor:
    """[patch, sample]: the steps of each patch. The last ends with the last step, and the first repeats its opening."""
    return (torch.arange(length - size, -stride, -stride).flip(0).unsqueeze(1) + torch.arange(size)).clamp(min=0)


def spread_of(past: Tensor) -> Tensor:
    """Of a centred past. Dividing by it, and multiplying the features again, is RevIN (Kim et al., 2022)."""
    return (past.square().mean(dim=-1, keepdim=True) + 1e-4).sqrt()


def power_of_two(limit: float) -> int:
    """The largest that is within the limit, and at least 1. Such strides divide the usual hops."""
    return 2 ** int(math.log2(max(1.0, limit)))
