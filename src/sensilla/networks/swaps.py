"""Another activation or normalisation, for any network that has such layers."""

from collections.abc import Callable

from torch import Tensor, nn

from sensilla.errors import SensillaError
from sensilla.networks.compact import Norm, replace_layers

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
SQUASHING = (nn.Tanh, nn.Sigmoid)  # a network that has these needs their range


class StepNorm(nn.LayerNorm):
    """Over the maps at each step, so that no step sees another."""

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.movedim(1, -1)).movedim(-1, 1)


def _in_groups(size: int) -> Callable[[Norm], nn.Module]:
    def made(norm: Norm) -> nn.Module:
        width = norm.num_features
        if isinstance(norm, nn.BatchNorm1d):  # it has no time to average over
            return StepNorm(width)
        return nn.GroupNorm(width // next(own for own in range(min(size, width), 0, -1) if width % own == 0), width)

    return made


NORMS: dict[str, Callable[[Norm], nn.Module]] = {
    "batch": lambda norm: norm,
    "layer": lambda norm: StepNorm(norm.num_features),
    "group": _in_groups(8),
    "instance": _in_groups(1),
    "none": lambda norm: nn.Identity(),
}


def swap_activations(encoder: nn.Module, name: str) -> None:
    kinds = tuple(own for own in ACTIVATIONS.values() if own not in SQUASHING)
    if not any(isinstance(own, kinds) for own in encoder.modules()):
        raise SensillaError("it has no activation to change.")
    replace_layers(encoder, lambda own: ACTIVATIONS[name]() if isinstance(own, kinds) else None)


def swap_norms(encoder: nn.Module, name: str, is_causal: bool) -> None:
    if not any(isinstance(own, Norm) for own in encoder.modules()):
        raise SensillaError("it has no normalisation to change.")
    if is_causal and name in ("group", "instance"):
        raise SensillaError(f"norm={name} would show each step the one that it must predict. Use batch, layer or none.")
    replace_layers(encoder, lambda own: NORMS[name](own) if isinstance(own, Norm) else None)
