"""Pieces that the families share.

Series run as images one pixel high, with channels last: on a CPU that trains far faster than `Conv1d`.
"""

import math

import torch
from torch import Tensor, nn


def as_image(signal: Tensor) -> Tensor:
    """[batch, channel, time] -> [batch, channel, 1, time]."""
    return signal.unsqueeze(2).contiguous(memory_format=torch.channels_last)


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, padding), bias=False)
    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return layer


def power_of_two(limit: float) -> int:
    """The largest that is within the limit, and at least 1. Such strides divide the usual hops."""
    return 2 ** int(math.log2(max(1.0, limit)))
