"""The part of a graph in which each step depends only on nearby samples, and the pools that end it.

Such a value is the same in every window that holds its samples, so it need be worked out only once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Ints
from sensilla.runtime.sharing.trace import MOVES, Node, Trace

ELEMENTWISE = {"Abs", "Add", "And", "Cast", "Clip", "DequantizeLinear", "Div", "Equal", "Erf", "Exp", "Greater"}
ELEMENTWISE |= {"GreaterOrEqual", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Min", "Mul", "Neg", "Not"}
ELEMENTWISE |= {"Or", "Pow", "QuantizeLinear", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh"}
ELEMENTWISE |= {"Asinh", "Cos", "Sin", "Where"}
POOLS = {"ReduceMean", "ReduceMax"}


@dataclass(frozen=True, eq=False)
class Series:
    """A row of `width` values for each step. Step `i` of a window sees `field` samples from `i * stride`.

    It is the signal itself, a convolution, an elementwise operation, or with `picks`, some columns of its operands.
    """

    width: int
    steps: int
    stride: int = 1
    field: int = 1
    node: Node | None = None
    operands: Sequence["Series | NDArray[Any] | None"] = ()
    picks: Ints | None = None
    taps: range | None = None  # a convolution's, in samples from the start of its step

    @property
    def sources(self) -> list["Series"]:
        return [own for own in self.operands if isinstance(own, Series)]

    def spacing(self, hop: int) -> int:
        """Where windows begin off its stride, the steps between are needed too."""
        return math.gcd(self.stride, hop)


@dataclass(frozen=True)
class Pool:
    name: str
    series: Series
    is_mean: bool


@dataclass(frozen=True)
class Plan:
    series: list[Series]  # each after its operands
    pools: list[Pool]
    rest: list[Node]  # from the pools, and perhaps the whole window, to the outputs

    @classmethod
    def of(cls, trace: Trace) -> "Plan":
        """With no pools where no convolution can be shared."""
        _, channels, window = trace.values[SIGNAL].shape
        local, pools = {SIGNAL: Series(channels, window)}, []
        for node in trace.nodes:
            used = trace.varying.intersection(node.inputs)
            if node.op == "Where" and node.inputs[0] not in used and (chosen := _chosen(trace, node)) in local:
                local[node.outputs[0]] = local[chosen]
            elif node.outputs[0] not in trace.varying or not used <= local.keys():
                continue
            elif node.op in POOLS and _is_over_time(trace, node):
                pools.append(Pool(node.outputs[0], local[node.inputs[0]], node.op == "ReduceMean"))
            else:
                local |= dict(zip(node.outputs, _followed(trace, node, local), strict=False))
        rest = _needed(trace, {pool.name for pool in pools})
        used = {*trace.outputs, *(name for node in rest for name in node.inputs)}
        pools = [pool for pool in pools if pool.name in used]
        wanted = {pool.series for pool in pools}
        for own in reversed(local.values()):
            wanted.update(own.sources if own in wanted else [])
        if not any(own.taps for own in wanted):
            return cls.whole(trace)
        return cls([own for own in dict.fromkeys(local.values()) if own in wanted], pools, rest)

    @classmethod
    def whole(cls, trace: Trace) -> "Plan":
        return cls([], [], _needed(trace, set()))

    @property
    def needs_window(self) -> bool:
        return any(SIGNAL in node.inputs and node.op != "Shape" for node in self.rest)


def _needed(trace: Trace, given: set[str]) -> list[Node]:
    wanted, nodes = set(trace.outputs), []
    for node in reversed(trace.nodes):
        if wanted.intersection(node.outputs) - given:
            wanted.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


def _chosen(trace: Trace, node: Node) -> str | None:
    """The side that a constant condition always takes."""
    condition = trace.values[node.inputs[0]]
    name = node.inputs[1] if condition.all() else None if condition.any() else node.inputs[2]
    return name if name and trace.values[name].shape == trace.values[node.outputs[0]].shape else None


def _is_over_time(trace: Trace, node: Node) -> bool:
    values = trace.values[node.inputs[0]]
    is_alone = trace.values[node.outputs[0]].size * values.shape[-1] == values.size
    return is_alone and values.ndim - 1 in trace.reduced_axes(node)


def _followed(trace: Trace, node: Node, local: dict[str, Series]) -> Iterator[Series]:
    """The node's outputs, as far as they are local."""
    sources = [local[name] for name in node.inputs if name in local]
    first, shape = sources[0], trace.values[node.outputs[0]].shape
    if len({(own.steps, own.stride, own.field) for own in sources}) > 1 or not shape:
        return
    if node.op == "Conv" and node.inputs[0] in local and len(sources) == 1:
        yield from _convolved(trace, node, first)
    elif node.op in MOVES and trace.varying.intersection(node.inputs) <= set(node.moved):
        yield from _picked(trace, node, local, first)
    elif node.op in ELEMENTWISE and shape[-1] == first.steps:
        width = math.prod(shape[:-1])
        operands = [local.get(name) or _row(trace.values[name], shape) if name else None for name in node.inputs]
        is_local = all(own is not None for own, name in zip(operands, node.inputs, strict=True) if name)
        if is_local and all(own.width == width for own in sources):
            yield Series(width, first.steps, first.stride, first.field, node, operands)


def _row(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any] | None:
    """A constant that is the same at every step."""
    if values.size == 1:
        return values.reshape(())
    rows = np.broadcast_to(values, shape).reshape(-1, shape[-1])
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


def _convolved(trace: Trace, node: Node, source: Series) -> Iterator[Series]:
    given, weight, result = (trace.values[name] for name in (*node.inputs[:2], node.outputs[0]))
    is_padded = any(node.attributes.get("pads", [])) or node.attributes.get("auto_pad", b"").startswith(b"SAME")
    if not is_padded and node.attributes.get("group", 1) == 1 and math.prod(given.shape[2:-1]) == 1:
        stride, dilation = (source.stride * node.attributes.get(name, [1])[-1] for name in ("strides", "dilations"))
        taps, steps = range(0, weight.shape[-1] * dilation, dilation), result.shape[-1]
        yield Series(result.size // steps, steps, stride, source.field + taps[-1], node, [source], taps=taps)


def _picked(trace: Trace, node: Node, local: dict[str, Series], like: Series) -> Iterator[Series]:
    given = [trace.values[name] for name in node.moved]
    if any(own.shape[-1] != like.steps for own in given):
        return
    operands = [local.get(name) or _row(own, own.shape) for name, own in zip(node.moved, given, strict=True)]
    for numbers in trace.sources(node):
        if numbers.shape[-1:] != (like.steps,) or any(own is None for own in operands):
            return
        numbers = numbers.reshape(-1, like.steps)
        picks = numbers[:, 0] // like.steps
        if (numbers != picks[:, None] * like.steps + np.arange(like.steps)).any():
            return
        is_same = len(operands) == 1 and np.array_equal(picks, np.arange(like.width))
        yield like if is_same else replace(like, width=len(picks), node=node, operands=operands, picks=picks, taps=None)
