"""Recurrent networks."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sensilla.networks import NETWORKS, Recipe, Shape
from sensilla.networks.attention import Attention
from sensilla.networks.blocks import Depth, Kernel, Patch, Width
from sensilla.networks.kit import Chain, Kit

MOST_STEPS = 32
# For each kind: ONNX's operator, and which of torch's gates it takes in turn.
OPERATORS = {"RNN_TANH": ("RNN", [0]), "GRU": ("GRU", [1, 0, 2]), "LSTM": ("LSTM", [0, 3, 1, 2])}


class Recurrence(nn.Module):
    """One layer, from an image to an image."""

    def __init__(self, kind: type[nn.RNN | nn.GRU | nn.LSTM], inputs: int, hidden: int, is_two_way: bool) -> None:
        super().__init__()
        self.cell = kind(inputs, hidden, bidirectional=is_two_way)
        for name, own in self.cell.named_parameters():
            if name.startswith("weight_hh"):  # so that a state neither fades nor swells at first
                for gate in own.data.split(hidden):
                    nn.init.orthogonal_(gate)
            elif name.startswith("bias_hh"):  # the second gate, where there is one, keeps the state
                own.data[hidden : 2 * hidden] = 1.0

    def forward(self, image: Tensor) -> Tensor:
        steps = image.flatten(2).permute(2, 0, 1)
        states = self._operator(steps) if torch.onnx.is_in_onnx_export() else self.cell(steps)[0]
        return states.permute(1, 2, 0).unsqueeze(2)

    def _operator(self, steps: Tensor) -> Tensor:
        """Torch's exporter traces every step, which takes half a minute on a long window."""
        (name, gates), hidden = OPERATORS[self.cell.mode], self.cell.hidden_size
        ways = ["", "_reverse"][: 1 + self.cell.bidirectional]

        def ordered(kind: str) -> Tensor:
            parts = [getattr(self.cell, f"{kind}_l0{way}").split(hidden) for way in ways]
            return torch.stack([torch.cat([own[gate] for gate in gates]) for own in parts])

        biases = torch.cat([ordered("bias_ih"), ordered("bias_hh")], dim=1)
        states = torch.onnx.ops.symbolic(
            name,
            [steps, ordered("weight_ih"), ordered("weight_hh"), biases],
            {"hidden_size": hidden, "direction": "bidirectional" if len(ways) > 1 else "forward"}
            | ({"linear_before_reset": 1} if name == "GRU" else {}),
            dtype=steps.dtype,
            shape=[steps.shape[0], len(ways), steps.shape[1], hidden],
        )
        return states.transpose(1, 2).flatten(2)


class Recurrent(Chain):
    """A step takes `patch` samples: by default as few as give 32 steps. A window's states are averaged."""

    kind: ClassVar[type[nn.RNN | nn.GRU | nn.LSTM]]
    recipe = Recipe(learning_rate=8e-3, epochs=60, steps=(300, 1500), is_mixed=False, clip=1.0, is_threaded=False)

    def __init__(
        self,
        shape: Shape,
        hidden: Width = 64,
        depth: Depth = 1,
        bidirectional: bool = False,
        attention: bool = False,
        patch: Patch = 0,
    ) -> None:
        super().__init__()
        kit = Kit(shape)
        kit.refuse("bidirectional", bidirectional and kit.is_causal)
        kit.refuse("attention", attention and shape.form != "window")
        entry, inputs = kit.patches(patch, MOST_STEPS)
        layers, is_two_way = [entry], bidirectional or shape.form == "around"
        for _ in range(depth):
            layers, inputs = [*layers, Recurrence(self.kind, inputs, hidden, is_two_way)], hidden * (1 + is_two_way)
        self.join(kit, layers + ([Attention.over_time(inputs)] if attention else []), inputs)


@NETWORKS.register("rnn", supports=("differentiable",))
class RNN(Recurrent):
    """A plain recurrent network (Elman, 1990)."""

    kind = nn.RNN


@NETWORKS.register("lstm", supports=("differentiable",))
class LSTM(Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

    kind = nn.LSTM


@NETWORKS.register("gru", supports=("differentiable",))
class GRU(Recurrent):
    """Gated recurrent units (Cho et al., 2014)."""

    kind = nn.GRU


@NETWORKS.register("cnn_lstm", supports=("differentiable",))
class CNNLSTM(Chain):
    """Four convolutions, read in order by an LSTM.

    DeepConvLSTM, of Ordóñez and Roggen, "Deep Convolutional and LSTM Recurrent Neural Networks for Multimodal
    Wearable Activity Recognition", 2016, with pooling. One LSTM layer does as well as their two (Bock et al., 2021).
    """

    recipe = Recipe(learning_rate=5e-3, steps=(200, 1000), clip=1.0)

    def __init__(
        self, shape: Shape, width: Width = 64, hidden: Width = 128, depth: Depth = 1, kernel: Kernel = 5
    ) -> None:
        super().__init__()
        stem, inputs = (kit := Kit(shape)).stem()
        layers, is_two_way = [stem], shape.form == "around"
        for level in range(4):
            layers += [kit.unit(inputs, width, kernel), kit.halving() if level < 2 else nn.Identity()]
            inputs = width
        for _ in range(depth):
            layers, inputs = [*layers, Recurrence(nn.LSTM, inputs, hidden, is_two_way)], hidden * (1 + is_two_way)
        self.join(kit, layers, inputs)
