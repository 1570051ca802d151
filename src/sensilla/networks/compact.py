"""Smaller stand-ins for convolutions and linear layers, and a network's return to the shape that its weights have."""

import copy
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

Layer = nn.Conv1d | nn.Conv2d | nn.Linear
Norm = nn.BatchNorm1d | nn.BatchNorm2d
LEVELS = 127


class Int8(nn.Module):
    """A layer with int8 weights and, given a `step`, int8 inputs. Until `freeze`, gradients pass through its rounding.

    Every scale is a power of two and the bias lies on the grid of the sums. So float and integer arithmetic give the
    same numbers, and so do all runtimes (Jain et al., "Trained Quantization Thresholds", 2020).
    """

    levels: Tensor
    scales: Tensor
    saved_step: Tensor

    def __init__(self, layer: Layer, scales: Tensor, step: float) -> None:
        super().__init__()
        self.layer, self.step, self.is_frozen = layer, step, False
        self.register_buffer("scales", scales)
        self.register_buffer("saved_step", torch.tensor(step))

    @property
    def bias(self) -> Tensor | None:
        return self.layer.bias

    def rounded(self) -> tuple[Tensor, Tensor | None]:
        scales, bias = self.scales.view(-1, *[1] * (len(self._shape) - 1)), self.layer.bias
        if self.is_frozen:
            return self.levels * scales, bias
        weight = on_grid(self.layer.weight, scales, -LEVELS, LEVELS)
        return weight, on_grid(
            bias, self.scales * self.step, -(2**23), 2**23
        ) if self.step and bias is not None else bias

    @property
    def _shape(self) -> torch.Size:
        return (self.levels if self.is_frozen else self.layer.weight).shape

    @torch.no_grad()
    def freeze(self) -> "Int8":
        weight, bias = self.rounded()
        self.register_buffer("levels", (weight.movedim(0, -1) / self.scales).movedim(-1, 0).to(torch.int8).contiguous())
        self.layer.register_parameter("weight", None)
        self.layer.register_parameter("bias", None if bias is None else nn.Parameter(bias))
        self.is_frozen = True
        return self

    def thawed(self) -> Layer:
        """A float layer with these weights."""
        return resized(self.layer, *self.rounded())

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            inputs = on_grid(inputs, self.step, -LEVELS - 1, LEVELS) if self.step else inputs
            return applied(self.layer, inputs, *self.rounded())
        if self.step:
            grid = self.saved_step, torch.zeros((), dtype=torch.int8)
            inputs = _operator("DequantizeLinear", _operator("QuantizeLinear", inputs, *grid, kind=torch.int8), *grid)
        return applied(self.layer, inputs, _operator("DequantizeLinear", self.levels, self.scales, axis=0), self.bias)


def _operator(name: str, *inputs: Tensor, kind: torch.dtype = torch.float32, **attributes: int) -> Tensor:
    return torch.onnx.ops.symbolic(name, inputs, {**attributes}, dtype=kind, shape=inputs[0].shape)


def on_grid(values: Tensor, step: Tensor | float, low: int, high: int) -> Tensor:
    levels = (values / step).clamp(low, high)
    return (levels + (levels.round() - levels).detach()) * step


def applied(layer: Layer, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if isinstance(layer, nn.Linear):
        return nn.functional.linear(inputs, weight, bias)
    return layer._conv_forward(inputs, weight, bias)


class TensorTrain(nn.Module):
    """A matrix from a × b inputs to c × d outputs, as two cores (Novikov et al., 2015)."""

    sizes: Tensor

    def __init__(self, first: nn.Module, second: nn.Module, bias: Tensor, b: int, rank: int) -> None:
        super().__init__()
        self.first, self.second, self.bias, self.b, self.rank = first, second, nn.Parameter(bias), b, rank
        self.register_buffer("sizes", torch.tensor([b, rank]))

    def forward(self, inputs: Tensor) -> Tensor:
        half = self.first(inputs.unflatten(-1, (-1, self.b))).unflatten(-1, (self.rank, -1))  # [..., a, rank, d]
        return self.second(half.flatten(-3, -2).mT).mT.flatten(-2) + self.bias


def resized(like: Layer, weight: Tensor, bias: Tensor | None) -> Layer:
    """A layer of the same kind with these weights. A piece without its kernel takes no stride or padding."""
    layer = copy.deepcopy(like)
    layer.weight = nn.Parameter(weight.detach().clone())
    layer.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach().clone()))
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = weight.shape
        return layer
    layer.groups = len(weight) if layer.groups == layer.out_channels > 1 else layer.groups
    layer.out_channels, layer.in_channels = len(weight), weight.shape[1] * layer.groups
    if weight.shape[2:] != layer.kernel_size:
        layer.kernel_size = layer.stride = layer.dilation = (1,) * len(layer.kernel_size)
        layer.padding = (0,) * len(layer.kernel_size)
    return layer


def replace_layers(module: nn.Module, change: Callable[[nn.Module], nn.Module | None]) -> None:
    """Puts `change(part)` in place of each part for which that is not None."""
    for name, part in module.named_children():
        if (new := change(part)) is None:
            replace_layers(part, change)
        else:
            setattr(module, name, new)


def thaw(module: nn.Module) -> None:
    replace_layers(module, lambda own: own.thawed() if isinstance(own, Int8) else None)


def shaped_like(module: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    """The module as it was when these weights were saved: pruned, factorised or in int8."""
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in weights.items():
        name, _, rest = key.partition(".")
        parts.setdefault(name, {})[rest] = tensor
    if isinstance(module, Norm):
        if not weights:  # folded into the layer before it
            return nn.Identity()
        return type(module)(len(weights["running_mean"]), module.eps, affine=module.affine)
    if not isinstance(module, Layer):
        for name, part in module.named_children():
            setattr(module, name, shaped_like(part, parts.get(name, {})))
        return module
    if "weight" in weights:
        return resized(module, weights["weight"], weights.get("bias"))
    if "levels" in weights:
        layer = resized(module, weights["levels"].float(), weights.get("layer.bias"))
        return Int8(layer, torch.ones(len(weights["scales"])), float(weights["saved_step"])).freeze()
    if "sizes" in weights:
        cores = shaped_like(module, parts["first"]), shaped_like(module, parts["second"])
        return TensorTrain(*cores, weights["bias"].clone(), *weights["sizes"].tolist())
    return nn.Sequential(*(shaped_like(module, parts[name]) for name in sorted(parts)))
