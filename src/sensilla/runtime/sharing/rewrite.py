"""A window graph as two: one that goes on by whole hops and carries state, and one from its pools to the answer.

In the first, every value is [stream * step, width]. A convolution gathers its taps and is one matrix product over
all the streams, which is far quicker than many short convolutions.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Ints
from sensilla.runtime.sharing.local import Plan, Pool, Series
from sensilla.runtime.sharing.trace import Trace

SAMPLES, HOPS = "samples", "hops"  # [stream, hops * hop, channel], and the numbers from 0 as [hops, 1, 1]


@dataclass(frozen=True)
class Merge:
    """Inputs of the second graph: the sum, the maximum or both of a block's values so many hops ago."""

    block: str
    ages: range
    inputs: dict[str, np.ufunc]


@dataclass(frozen=True)
class Rewritten:
    step: bytes  # gives each block [stream * hop, width], and then each state with the new steps after it
    answer: bytes
    states: dict[str, np.ndarray]  # blank, for one stream
    blocks: dict[str, int]  # their widths
    merges: list[Merge]


class Builder:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.known: dict[tuple[Any, ...], str] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input is a value's name, None for one left out, or a constant. The same work is done only once."""
        names = [own if isinstance(own, str) else "" if own is None else self._constant(own) for own in inputs]
        if (key := (op, *names, name, str(attributes))) not in self.known:
            self.known[key] = name or f"{self.prefix} {len(self.known)}"
            self.nodes.append(helper.make_node(op, names, [self.known[key]], **attributes))
        return self.known[key]

    def merged(self, op: str, parts: Sequence[str], **attributes: Any) -> str:
        return self(op, *parts, **attributes) if len(parts) > 1 else parts[0]

    def _constant(self, given: Any) -> str:
        values = np.array(given)
        if (key := (values.dtype, values.shape, values.tobytes())) not in self.known:
            self.known[key] = f"{self.prefix} {len(self.known)}"
            self.constants.append(numpy_helper.from_array(values, self.known[key]))
        return self.known[key]


def rewritten(trace: Trace, plan: Plan, hop: int) -> Rewritten:
    step, answer = Builder("step"), Builder("answer")
    names, states, next_states = _series(step, trace, plan, hop)
    groups: dict[tuple[range, bool], list[tuple[Pool, str]]] = defaultdict(list)
    for pool in plan.pools:
        for offsets, ages in _patterns(pool.series, hop):
            groups[ages, pool.is_mean].append((pool, _block(step, names[pool.series], hop, pool, offsets)))

    merges: dict[tuple[str, range], Merge] = {}
    blocks, parts = {}, defaultdict(list)
    for (ages, is_sum), members in groups.items():
        widths = [pool.series.width for pool, _ in members]
        blocks[block := step.merged("Concat", [name for _, name in members], axis=1)] = sum(widths)
        merge = merges.setdefault((block, ages), Merge(block, ages, {}))
        merge.inputs[merged := f"{block} {ages} {is_sum}"] = np.add if is_sum else np.maximum
        shares = np.repeat([1 / pool.series.steps for pool, _ in members], widths).astype(np.float32)
        values = answer("Mul", merged, shares) if is_sum else merged
        for (pool, _), high in zip(members, np.cumsum(widths), strict=True):
            parts[pool.name].append(answer("Slice", values, [high - pool.series.width], [high], [1]))
    for pool in plan.pools:
        whole = answer.merged("Sum" if pool.is_mean else "Max", parts[pool.name])
        answer("Reshape", whole, [-1, *trace.values[pool.name].shape[1:]], name=pool.name)

    used = {name for node in plan.rest for name in node.inputs}
    taken = dict.fromkeys(
        [name for own in merges.values() for name in own.inputs] + [SIGNAL] * (SIGNAL in used), np.float32
    )
    constants = answer.constants + [own for own in trace.model.graph.initializer if own.name in used]
    inputs = {SAMPLES: np.float32, HOPS: np.int64} | {name: own.dtype for name, own in states.items()}
    return Rewritten(
        trace.like(step.nodes, inputs, [*blocks, *next_states], step.constants),
        trace.like(answer.nodes + [node.proto for node in plan.rest], taken, trace.outputs, constants),
        states,
        blocks,
        list(merges.values()),
    )


def _series(add: Builder, trace: Trace, plan: Plan, hop: int) -> tuple[dict[Series, str], dict[str, Any], list[str]]:
    """The name of each series, the blank states, and the names of the next ones."""
    taps = {own: _taps(own, hop) for own in plan.series if own.taps}
    names: dict[Series, str] = {}
    extended: dict[Series, tuple[str, int]] = {}
    states: dict[str, Any] = {}
    next_states = []
    for series in plan.series:
        node = series.node
        operands = [names[own] if isinstance(own, Series) else own for own in series.operands]
        if node is None:
            name = add("Reshape", SAMPLES, [-1, series.width])
        elif series.taps:
            name = _convolution(add, trace, series, *extended[series.sources[0]], taps[series], hop)
        elif series.picks is not None:
            name = add("Gather", _side_by_side(add, trace, series, operands), series.picks, axis=1)
        else:
            name = add(node.op, *operands, **node.attributes)
        names[series] = name
        reaches = [-int(steps.min()) for own, steps in taps.items() if own.sources[0] is series]
        if reaches:
            name = add("Reshape", name, add("Concat", add("Shape", SAMPLES, end=1), [-1, series.width], axis=0))
            if kept := max(0, *reaches):
                states[state := f"state {len(states)}"] = np.zeros((1, kept, series.width), np.float32)
                name = add("Concat", state, name, axis=1)
                next_states.append(name)
            extended[series] = name, kept
    return names, states, next_states


def _taps(series: Series, hop: int) -> Ints:
    """[step, tap]: the source's steps that each step of a hop takes, counted from the first of that hop."""
    (source,) = series.sources
    ahead = (source.steps - 1) * source.stride - (series.steps - 1) * series.stride
    ages = ahead + np.arange(0, hop, series.spacing(hop))[::-1, None] - np.array(series.taps)
    return (hop - ages) // source.spacing(hop) - 1


def _convolution(add: Builder, trace: Trace, series: Series, source: str, kept: int, taps: Ints, hop: int) -> str:
    assert series.node
    weight, *bias = (trace.values[name] for name in series.node.inputs[1:] if name)
    (outputs, inputs), count = weight.shape[:2], taps.shape[1]
    steps = add("Add", add("Mul", HOPS, hop // series.sources[0].spacing(hop)), kept + taps)
    taken = add("Gather", source, add("Reshape", steps, [-1, count]), axis=1)
    if (copies := series.width // outputs) > 1:  # one filter, on each channel in turn
        taken = add("Transpose", add("Reshape", taken, [-1, count, copies, inputs]), perm=[0, 2, 1, 3])
    matrix = weight.reshape(outputs, inputs, count).T.reshape(-1, outputs)
    rows = add("Gemm", add("Reshape", taken, [-1, count * inputs]), matrix, *bias)
    return add("Reshape", rows, [-1, series.width]) if copies > 1 else rows


def _side_by_side(add: Builder, trace: Trace, series: Series, operands: list[Any]) -> str:
    assert series.node
    steps = add("Shape", next(own for own in operands if isinstance(own, str)), end=1)
    widths = (trace.values[name].size // series.steps for name in series.node.moved)
    whole = [
        own if isinstance(own, str) else add("Expand", own, add("Concat", steps, [width], axis=0))
        for own, width in zip(operands, widths, strict=True)
    ]
    return add.merged("Concat", whole, axis=1)


def _patterns(series: Series, hop: int) -> list[tuple[tuple[int, ...], range]]:
    """Which steps of a hop a window pools, and in how long past hops."""
    spacing = series.spacing(hop)
    each, period = hop // spacing, series.stride // spacing
    hops, ages = np.divmod(np.arange(series.steps) * period, each)
    found = defaultdict(list)
    for age in np.unique(hops).tolist():
        found[tuple(sorted((each - 1 - ages[hops == age]).tolist())), age % period].append(age)
    return [(offsets, range(own[0], own[-1] + 1, period)) for (offsets, _), own in found.items()]


def _block(add: Builder, name: str, hop: int, pool: Pool, offsets: tuple[int, ...]) -> str:
    """The pool of these steps of each hop."""
    if (each := hop // pool.series.spacing(hop)) == 1:
        return name
    steps = add("Reshape", name, [-1, each, pool.series.width])
    if len(offsets) == 1:
        return add("Gather", steps, offsets[0], axis=1)
    steps = add("Gather", steps, offsets, axis=1) if len(offsets) < each else steps
    return add("ReduceSum" if pool.is_mean else "ReduceMax", steps, [1], keepdims=0)
