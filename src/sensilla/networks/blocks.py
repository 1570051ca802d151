"""Pieces that the families share.

Series run as images one pixel high, with channels last: on a CPU that trains far faster than `Conv1d`.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

NEIGHBOURS = [(slice(1, None), slice(None, -1)), (slice(None, -1), slice(1, None))]


def as_image(signal: Tensor) -> Tensor:
    """[batch, channel, time] -> [batch, channel, 1, time]."""
    return signal.unsqueeze(2).contiguous(memory_format=torch.channels_last)


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, padding), bias=False)
    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return layer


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


def power_of_two(limit: float) -> int:
    """The largest that is within the limit, and at least 1. Such strides divide the usual hops."""
    return 2 ** int(math.log2(max(1.0, limit)))
