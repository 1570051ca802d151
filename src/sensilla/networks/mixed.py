"""An encoder that was made for other channels."""

from collections.abc import Iterable

from torch import Tensor, nn

from sensilla.networks import Encoder


class Mixed(Encoder):
    """Each of the inner encoder's channels is a learned mixture of those at hand."""

    def __init__(self, channels: int, mixtures: int, inner: Encoder) -> None:
        super().__init__()
        self.mixing, self.inner = nn.Conv1d(channels, mixtures, 1, bias=False), inner
        self.recipe, self.tracks = inner.recipe, inner.tracks

    def forward(self, signal: Tensor) -> Iterable[Tensor]:
        return self.inner(self.mixing(signal))
