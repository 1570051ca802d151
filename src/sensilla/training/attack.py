"""Small changes to an input that do a model the most harm."""

from collections.abc import Callable

import torch
from torch import Tensor


def climbed(harm: Callable[[Tensor], Tensor], inputs: Tensor, reach: Tensor | float, steps: int) -> Tensor:
    """The inputs, each value moved by at most its reach.

    One step is FGSM (Goodfellow et al., 2015), and more are PGD (Madry et al., 2018).
    """
    change, stride = torch.zeros_like(inputs), min(1, 2.5 / steps)
    for _ in range(steps):
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(harm(inputs + change.requires_grad_() * reach), change)
        change = (change.detach() + stride * slope.nan_to_num().sign()).clamp(-1, 1)
    return inputs + change * reach
