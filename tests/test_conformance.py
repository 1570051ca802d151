import pytest
from torch import nn

from sensilla import conformance
from sensilla.networks import NETWORKS, Encoder, Track


@pytest.mark.parametrize("parts", list(conformance.combinations()), ids=lambda parts: "-".join(parts.values()))
def test_every_part_conforms(parts):
    conformance.check(**parts)


class Honest(Encoder):
    def __init__(self, shape):
        super().__init__()
        self.layer = nn.Conv1d(shape.channels, 32, 9)
        self.tracks = [Track(32, stride=1, field=9)]

    def forward(self, signal):
        return [self.layer(signal).relu()]


class Normalising(Honest):
    def forward(self, signal):
        return super().forward(signal - signal.mean(dim=2, keepdim=True))


class Deaf(Honest):
    def forward(self, signal):
        return super().forward(signal * 0)


class Detached(Honest):
    def forward(self, signal):
        return super().forward(signal.detach())


class Forgetful(Honest):
    def __init__(self, shape):
        super().__init__(shape)
        self.offsets = nn.init.normal_(self.layer.bias.detach().clone()).view(-1, 1)  # neither parameter nor buffer

    def forward(self, signal):
        return [(self.layer(signal) + self.offsets).relu()]


@pytest.mark.parametrize(
    ("family", "supports", "message"),
    [
        (Deaf, (), "does not learn"),
        (Normalising, ("streams",), "declares 'streams'"),
        (Detached, ("differentiable",), "declares 'differentiable'"),
        (Forgetful, (), "rebuilt from its saved weights"),
        (Honest, ("flies",), "declares 'flies'"),
    ],
)
def test_a_faulty_part_is_found_and_fails(monkeypatch, family, supports, message):
    list(NETWORKS)
    monkeypatch.setattr(NETWORKS, "parts", dict(NETWORKS.parts))
    NETWORKS.register("faulty", supports)(family)
    assert "faulty" in [parts["network"] for parts in conformance.combinations()]
    with pytest.raises(conformance.ConformanceError, match=message):
        conformance.check(network="faulty")
