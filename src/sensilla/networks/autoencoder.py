"""Autoencoders. Where a task wants features and not a rebuilt window, they first learn to rebuild, without labels."""

import itertools
from functools import partial
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from sensilla.networks import NETWORKS, Encoder, Form, Lesson, Recipe, Shape, Track
from sensilla.networks.blocks import Chance, Depth, Kernel, Share, Width, as_image, stretched
from sensilla.networks.kit import Kit

Weight = Annotated[float, Field(ge=0, le=1000)]


class Coder(Encoder):
    forms: tuple[Form, ...] = ("whole", "window", "table")
    recipe = Recipe(learning_rate=3e-3, epochs=40, steps=(400, 1000), is_mixed=False, is_threaded=False)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.is_whole, self.chance = shape.form == "whole", Chance()

    def code(self, signal: Tensor) -> Tensor:
        """[batch, width], or a map."""
        raise NotImplementedError

    def rebuilt(self, signal: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, signal: Tensor) -> list[Tensor]:
        if self.is_whole:
            return [self.rebuilt(signal)]
        return [code if (code := self.code(signal)).ndim > 2 else code.unsqueeze(2)]

    def lessons(self) -> list[Lesson]:
        return [] if self.is_whole else [lambda signal: mse_loss(self.rebuilt(signal), signal)]


@NETWORKS.register("autoencoder", supports=("differentiable",))
class Autoencoder(Coder):
    """Rebuilds a window or a row from a short code, which suits only what it was trained on.

    Sakurada and Yairi, "Anomaly Detection Using Autoencoders with Nonlinear Dimensionality Reduction", 2014.
    """

    recipe = Recipe(cross_fit=True, learning_rate=3e-3, batch=64, epochs=40, steps=(300, 1000), copies=2)

    def __init__(self, shape: Shape, width: Width = 128, code: Width = 16) -> None:
        super().__init__(shape)
        size, each = shape.channels * shape.window, shape.channels
        if self.is_whole:  # the head has the last word, and a row is given more to choose from
            each = min(width, 2 * shape.channels) if shape.window > 1 else width
        self.size = code = max(1, min(code, size // 3 if self.is_whole else size))
        self.layers = nn.Sequential(
            nn.Flatten(),
            *(nn.Linear(size, width), nn.SiLU(), nn.Linear(width, code)),
            *(nn.Linear(code, width), nn.SiLU(), nn.Linear(width, each * shape.window)),
            nn.Unflatten(1, (each, shape.window)),
        )
        self.tracks = [Track(each if self.is_whole else code, ("mean",))]

    def code(self, signal: Tensor) -> Tensor:
        return self.layers[:4](signal)

    def rebuilt(self, signal: Tensor) -> Tensor:
        return self.layers[4:](self.trained_code(signal) if self.training else self.code(signal))

    def trained_code(self, signal: Tensor) -> Tensor:
        """The code while it learns to rebuild, which is where the variants differ."""
        return self.code(signal)


@NETWORKS.register("denoising_autoencoder", supports=("differentiable",))
class Denoising(Autoencoder):
    """Learns to rebuild a window from a copy with noise and holes (Vincent et al., 2008)."""

    recipe = Coder.recipe

    def __init__(
        self, shape: Shape, width: Width = 128, code: Width = 16, noise: Weight = 0.2, holes: Share = 0.1
    ) -> None:
        super().__init__(shape, width, code)
        self.noise, self.holes = noise, holes

    def trained_code(self, signal: Tensor) -> Tensor:
        kept = self.chance.uniform(signal) >= self.holes
        return self.code((signal + self.noise * self.chance.normal(signal)) * kept / (1 - self.holes))


@NETWORKS.register("sparse_autoencoder", supports=("differentiable",))
class Sparse(Autoencoder):
    """Has a long code, of which only the share `active` is on at a time (Ng, 2011)."""

    recipe = Coder.recipe

    def __init__(
        self,
        shape: Shape,
        width: Width = 128,
        code: Width = 64,
        active: Annotated[float, Field(gt=0, lt=1)] = 0.1,
        penalty: Weight = 0.1,
    ) -> None:
        super().__init__(shape, width, code)
        self.active, self.weight = active, penalty

    def code(self, signal: Tensor) -> Tensor:
        return super().code(signal).sigmoid()

    def trained_code(self, signal: Tensor) -> Tensor:
        code = self.code(signal)
        usual = code.mean(dim=0).clamp(1e-4, 1 - 1e-4)
        self.penalise(self.weight * -(self.active * usual.log() + (1 - self.active) * (1 - usual).log()).mean())
        return code


@NETWORKS.register("contractive_autoencoder", supports=("differentiable",))
class Contractive(Autoencoder):
    """Has a code that hardly moves when the input does (Rifai et al., 2011)."""

    recipe = Coder.recipe
    NUDGE = 0.01

    def __init__(self, shape: Shape, width: Width = 128, code: Width = 16, penalty: Weight = 0.1) -> None:
        super().__init__(shape, width, code)
        self.weight = penalty

    def trained_code(self, signal: Tensor) -> Tensor:
        """A random nudge gives an unbiased estimate of the Jacobian's squared norm."""
        code, nudged = self.code(signal), self.code(signal + self.NUDGE * self.chance.normal(signal))
        self.penalise(self.weight * ((nudged - code) / self.NUDGE).square().sum() / signal.numel())
        return code


@NETWORKS.register("variational_autoencoder", supports=("differentiable",))
class Variational(Autoencoder):
    """Has a code that is a distribution, drawn towards a standard normal one (Kingma and Welling, 2014).

    It predicts from the mean. `penalty` is twice the variance that it expects of the errors.
    """

    recipe = Coder.recipe

    def __init__(self, shape: Shape, width: Width = 128, code: Width = 16, penalty: Weight = 0.1) -> None:
        super().__init__(shape, width, code)
        self.log_variance, self.weight = nn.Linear(width, self.size), penalty

    def trained_code(self, signal: Tensor) -> Tensor:
        hidden = self.layers[:3](signal)
        mean, log_variance = self.layers[3](hidden), self.log_variance(hidden).clamp(max=8) - 2
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        self.penalise(self.weight * divergence / signal.numel())
        return mean + (log_variance / 2).exp() * self.chance.normal(mean)


@NETWORKS.register("stacked_autoencoder", supports=("differentiable",))
class Stacked(Coder):
    """Ever narrower layers, of which each first learns to rebuild the one below (Bengio et al., 2007)."""

    def __init__(self, shape: Shape, width: Width = 128, depth: Depth = 3) -> None:
        super().__init__(shape)
        size = shape.channels * shape.window
        width = min(width, max(2 ** (depth - 1), size * 2 ** (depth - 1) // 3)) if self.is_whole else width
        pairs = list(itertools.pairwise([size, *(max(1, width // 2**level) for level in range(depth))]))
        self.up = nn.Sequential(*(nn.Sequential(nn.Linear(low, high), nn.ELU()) for low, high in pairs))
        self.down = nn.ModuleList(
            nn.Sequential(nn.Linear(high, low), nn.ELU() if level else nn.Identity())
            for level, (low, high) in enumerate(pairs)
        )
        self.tracks = [Track(shape.channels if self.is_whole else pairs[-1][1], ("mean",))]

    def code(self, signal: Tensor) -> Tensor:
        return self.up(signal.flatten(1))

    def rebuilt(self, signal: Tensor) -> Tensor:
        return nn.Sequential(*self.down[::-1])(self.code(signal)).view(signal.shape)

    def lessons(self) -> list[Lesson]:
        return [partial(self._one_layer, level) for level in range(len(self.up))]

    def _one_layer(self, level: int, signal: Tensor) -> Tensor:
        below = self.up[:level](signal.flatten(1)).detach()
        return mse_loss(self.down[level](self.up[level](below)), below)


@NETWORKS.register("conv_autoencoder", supports=("differentiable",))
class Convolutional(Coder):
    """Rebuilds a window from maps at a quarter of its rate (Masci et al., 2011)."""

    forms = ("whole", "window")
    recipe = Recipe(learning_rate=5e-3, steps=(300, 1000))

    def __init__(self, shape: Shape, width: Width = 32, kernel: Kernel = 7) -> None:
        super().__init__(shape)
        kit, channels = Kit(shape), shape.channels
        self.wide = nn.Sequential(kit.unit(width, width, kernel), kit.conv(width, channels, kernel, bias=True))
        self.up = nn.Sequential(
            *(kit.unit(channels, width, kernel), kit.halving(), kit.unit(width, 2 * width, kernel), kit.halving()),
            kit.unit(2 * width, 2 * width, 3),
        )
        self.narrow = nn.Sequential(kit.conv(2 * width, channels, 1), kit.unit(channels, width, kernel))
        self.tracks = [Track(channels, ("mean",)) if self.is_whole else Track(2 * width)]

    def code(self, signal: Tensor) -> Tensor:
        return self.up(as_image(signal))

    def rebuilt(self, signal: Tensor) -> Tensor:
        return self.wide(stretched(self.narrow(self.code(signal)), signal.shape[2])).flatten(2)
