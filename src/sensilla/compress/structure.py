"""Taking a share of a member's weights away: whole channels, or the rank of its layers."""

import copy
import math
import warnings
from collections.abc import Callable

import torch
import torch_pruning
from torch import Tensor, nn

from sensilla.errors import SensillaError, first_line
from sensilla.networks.compact import Layer, TensorTrain, replace_layers, resized, shaped_like
from sensilla.objectives.model import Member


def prune(member: Member, share: float, sample: Tensor) -> None:
    """Removes the channels with the smallest weights, with all that depends on them (Fang et al., 2023)."""
    if any(isinstance(own, TensorTrain) for own in member.modules()):
        raise SensillaError("a tensor train cannot be pruned. Prune the original model, or use --distill.")
    channels = 1 - math.sqrt(1 - share)  # most layers lose both inputs and outputs
    whole = copy.deepcopy(member)
    try:
        importance = torch_pruning.importance.GroupMagnitudeImportance()
        with warnings.catch_warnings(action="ignore"):  # of parameters outside layers, for which the checks below stand
            torch_pruning.pruner.BasePruner(
                member.eval(), sample[:2], importance, pruning_ratio=channels, ignored_layers=[member.head]
            ).step()
        member(sample[:2])
        shaped_like(whole, member.state_dict()).load_state_dict(member.state_dict())  # or it could not be opened again
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError) as error:
        raise SensillaError(f"this network cannot be pruned ({first_line(error)}). Use --distill.") from error


def low_rank(member: Member, share: float, sample: Tensor) -> None:
    """Each layer as two thinner ones, by its singular values (Denton et al., 2014)."""

    def factorised(layer: Layer) -> nn.Module:
        outputs, inputs = layer.weight.flatten(1).shape
        after, before = _split(layer.weight.flatten(1), (1 - share) * outputs * inputs / (outputs + inputs))
        first = resized(layer, before.view(-1, *layer.weight.shape[1:]), None)
        return nn.Sequential(first, _pointwise(layer, after, layer.bias))

    _factorise(member, factorised)


def tensor_train(member: Member, share: float, sample: Tensor) -> None:
    """A convolution as three cores, for its inputs, taps and outputs; a matrix as two (Oseledets, 2011)."""

    def of_convolution(layer: Layer) -> nn.Module:
        weight, kernel = layer.weight.flatten(2), layer.weight.shape[2:]
        outputs, inputs, taps = weight.shape
        # Both ranks are one share of their axes, chosen so that the cores add up to the size that is wanted.
        outer, whole = inputs**2 + outputs**2, weight.numel()
        kept = (math.sqrt(outer**2 + 4 * whole * (1 - share) * whole) - outer) / (2 * whole)
        last, rest = _split(weight.flatten(1), kept * outputs)
        if inputs < 2 * taps:  # too few to gain from a core of their own
            return nn.Sequential(
                resized(layer, rest.view(-1, inputs, *kernel), None), _pointwise(layer, last, layer.bias)
            )
        middle, first = _split(rest.view(-1, inputs, taps).mT.flatten(0, 1), kept * inputs)
        middle = middle.view(len(rest), taps, -1).mT.unflatten(2, kernel).contiguous()
        return nn.Sequential(
            _pointwise(layer, first, None), resized(layer, middle, None), _pointwise(layer, last, layer.bias)
        )

    def of_matrix(layer: nn.Linear) -> nn.Module:
        (c, d), (a, b) = _factors(layer.out_features), _factors(layer.in_features)
        paired = layer.weight.reshape(c, d, a, b).transpose(1, 2).reshape(c * a, d * b)
        second, first = _split(paired, (1 - share) * paired.numel() / sum(paired.shape))
        cores = resized(layer, first.reshape(-1, b), None), resized(layer, second.reshape(c, -1), None)
        return TensorTrain(
            *cores, layer.weight.new_zeros(c * d) if layer.bias is None else layer.bias.data, b, len(first)
        )

    _factorise(member, lambda layer: of_matrix(layer) if isinstance(layer, nn.Linear) else of_convolution(layer))


@torch.no_grad()
def _factorise(member: Member, factorised: Callable[[Layer], nn.Module]) -> None:
    def change(layer: nn.Module) -> nn.Module | None:
        if not isinstance(layer, Layer):
            return None
        is_plain = isinstance(layer, nn.Linear) or (layer.groups == 1 and max(layer.kernel_size) > 1)
        # A small layer saves little, and is often the first, on which all depends.
        is_worth = is_plain and layer.weight.numel() >= count(member) / 20
        return new if is_worth and count(new := factorised(layer)) < count(layer) else layer

    replace_layers(member.encoder, change)


def count(module: nn.Module) -> int:
    return sum(own.numel() for own in module.parameters())


def _split(matrix: Tensor, rank: float) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is nearest to this one."""
    left, strengths, right = torch.linalg.svd(matrix, full_matrices=False)
    roots = strengths[: max(1, int(rank))].sqrt()
    return (left[:, : len(roots)] * roots).contiguous(), (roots[:, None] * right[: len(roots)]).contiguous()


def _pointwise(like: Layer, matrix: Tensor, bias: Tensor | None) -> Layer:
    return resized(like, matrix.view(*matrix.shape, *[1] * (like.weight.ndim - 2)), bias)


def _factors(number: int) -> tuple[int, int]:
    low = max(own for own in range(1, math.isqrt(number) + 1) if number % own == 0)
    return low, number // low
