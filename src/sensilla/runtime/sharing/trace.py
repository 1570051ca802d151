"""One run of a window graph, which shows the shape of every value and the content of every constant."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Ints
from sensilla.runtime.graph import session

# Each output value is a copy of one in the first input, or for Concat, in any.
MOVES = {"Concat", "Expand", "Flatten", "Gather", "GatherND", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
MOVES |= {"Tile", "Transpose", "Unsqueeze"}
KEEP_FINITE = MOVES | {"Add", "Clip", "Mul", "Sub", "Where"}


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, proto: onnx.NodeProto) -> "Node":
        attributes = {own.name: helper.get_attribute_value(own) for own in proto.attribute}
        return cls(proto, proto.op_type, list(proto.input), list(proto.output), attributes)

    @property
    def moved(self) -> list[str]:
        return self.inputs if self.op == "Concat" else self.inputs[:1]


class Trace:
    """For a batch of one. With `is_whole`, the window is known to hold no NaN, and tests for it are constants."""

    def __init__(self, content: bytes, shape: tuple[int, int], is_whole: bool = False) -> None:
        self.model = onnx.load_from_string(content)
        graph = self.model.graph
        self.nodes, self.outputs = [Node.of(own) for own in graph.node], [own.name for own in graph.output]
        self.values = {own.name: numpy_helper.to_array(own) for own in graph.initializer}
        self.values[SIGNAL] = np.zeros((1, *shape), np.float32)
        self.makers = {name: node for node in self.nodes for name in node.outputs if name}
        self.values |= self._run([own.proto for own in self.nodes], self.values, list(self.makers))
        self.varying, finite = {SIGNAL}, {SIGNAL} if is_whole else set()
        for node in self.nodes:
            used = self.varying.intersection(node.inputs)
            if used and node.op != "Shape" and not (node.op == "IsNaN" and used <= finite):
                self.varying.update(node.outputs)
                finite.update(node.outputs if node.op in KEEP_FINITE and used <= finite else [])

    def sources(self, node: Node) -> list[Ints]:
        """Where each output value of one of the `MOVES` comes from, counting on through its inputs."""
        feed, count = {name: self.values[name] for name in node.inputs if name}, 0
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        for place, name in enumerate(node.moved):
            proto.input[place], own = f"moved {place}", self.values[name]
            feed[f"moved {place}"], count = count + np.arange(own.size).reshape(own.shape), count + own.size
        return list(self._run([proto], feed, node.outputs).values())

    def reduced_axes(self, node: Node) -> list[int]:
        rank = self.values[node.inputs[0]].ndim
        axes = self.values[node.inputs[1]] if any(node.inputs[1:]) else [node.attributes.get("axis", 0)]
        is_every = node.op.startswith("Reduce") and not any(node.inputs[1:])
        return list(range(rank)) if is_every else sorted(int(axis) % rank for axis in np.ravel(axes))

    def _run(
        self, nodes: list[onnx.NodeProto], feed: dict[str, NDArray[Any]], wanted: list[str]
    ) -> dict[str, NDArray[Any]]:
        model = self.like(nodes, {name: own.dtype for name, own in feed.items()}, wanted)
        return dict(zip(wanted, session(model, is_optimised=False).run(wanted, feed), strict=True))

    def like(
        self,
        nodes: list[onnx.NodeProto],
        inputs: dict[str, Any],
        outputs: list[str],
        constants: list[onnx.TensorProto] | None = None,
    ) -> bytes:
        """Another graph of the same operator set. `inputs` gives each one's type."""
        taken = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), None)
            for name, kind in inputs.items()
        ]
        graph = helper.make_graph(nodes, "part", taken, [onnx.ValueInfoProto(name=own) for own in outputs], constants)
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
        return model.SerializeToString()
