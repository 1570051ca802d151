"""Rounding a member to int8."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from sensilla.networks.compact import LEVELS, Int8, Layer, Norm, on_grid, replace_layers
from sensilla.objectives.model import Member
from sensilla.training.job import in_batches

MOST_VALUES = 2**17  # of a layer's inputs, by which its step is chosen
CLIPPINGS = 5  # how many finer steps are tried than the one that clips nothing


@torch.no_grad()
def rounding(member: Member, sample: Tensor) -> None:
    """Wraps each layer in one that rounds. The head keeps float inputs, as pools differ widely in size."""
    fold_norms(member.eval())
    inputs = seen_by(member, sample)

    def wrapped(layer: nn.Module) -> Int8 | None:
        if not isinstance(layer, Layer) or layer not in inputs:
            return None
        step = 0.0 if layer is member.head else float(_step(inputs[layer].view(1, -1)))
        return Int8(layer, _step(layer.weight.flatten(1)), step)

    replace_layers(member, wrapped)


def rounders(member: nn.Module) -> Iterator[Int8]:
    return (own for own in member.modules() if isinstance(own, Int8))


def fold_norms(member: nn.Module) -> None:
    for chain in [own for own in member.modules() if isinstance(own, nn.Sequential)]:
        for place, (layer, norm) in enumerate(itertools.pairwise(list(chain))):
            holder, last = chain, place
            while isinstance(layer, nn.Sequential):  # the last of a factorised layer's pieces
                holder, last, layer = layer, -1, layer[-1]
            if isinstance(layer, nn.Conv1d | nn.Conv2d) and isinstance(norm, Norm):
                holder[last], chain[place + 1] = fuse_conv_bn_eval(layer, norm), nn.Identity()


def seen_by(member: Member, sample: Tensor) -> dict[nn.Module, Tensor]:
    """Some of the values that each layer takes."""
    seen: dict[nn.Module, list[Tensor]] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].flatten()
        seen.setdefault(layer, []).append(values[:: (len(values) * 16 // MOST_VALUES) | 1].clone())

    hooks = [own.register_forward_pre_hook(note) for own in member.modules() if isinstance(own, Layer)]
    in_batches(member, sample)
    for hook in hooks:
        hook.remove()
    return {layer: torch.cat(values) for layer, values in seen.items()}


def _step(rows: Tensor) -> Tensor:
    """For each row, the power of two whose grid loses the least."""
    widest = (rows.abs().amax(dim=1).clamp(min=1e-4) / LEVELS).log2().ceil()
    steps = 2 ** (widest - torch.arange(CLIPPINGS, device=rows.device).unsqueeze(1))
    errors = torch.stack([(on_grid(rows, own[:, None], -LEVELS, LEVELS) - rows).square().sum(dim=1) for own in steps])
    return steps.gather(0, errors.argmin(dim=0, keepdim=True))[0]
