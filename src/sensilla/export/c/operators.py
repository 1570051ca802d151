"""ONNX operators as C, for a batch of one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sensilla.export.c.dense import dense
from sensilla.export.c.values import Code, Value, c_type, literal
from sensilla.runtime.sharing.trace import MOVES, Node, Trace

SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "And": "&&", "Or": "||", "Equal": "=="}
SIGNS |= {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<="}
TEXTS = {name: f"({{}} {sign} {{}})" for name, sign in SIGNS.items()}
TEXTS |= {name: f"{name.lower()}f({{}})" for name in ("Asinh", "Cos", "Erf", "Exp", "Log", "Sin", "Sqrt", "Tanh")}
TEXTS |= {"Abs": "fabsf({})", "IsNaN": "is_nan({})", "Max": "larger({}, {})", "Min": "smaller({}, {})", "Neg": "(-{})"}
TEXTS |= {"Not": "(!{})", "Pow": "powf({}, {})", "Reciprocal": "(1.0f / {})", "Relu": "larger({}, 0.0f)"}
TEXTS |= {"Sigmoid": "(1.0f / (1.0f + expf(-{})))", "Softplus": "softplus({})", "Where": "({} ? {} : {})"}
POWERS = {"(2.0f)": "squared({})", "(2)": "squared({})"}
FOLDS = {"Sum": ("0", "{} + {}"), "Max": ("-INFINITY", "larger({}, {})"), "Min": ("INFINITY", "smaller({}, {})")}


class UnsupportedError(Exception):
    """Its text names what has no C."""


def elementwise(code: Code, trace: Trace, node: Node, parts: Sequence[Value | None]) -> Value:
    given, kind = [own for own in parts if own], c_type(trace.values[node.outputs[0]].dtype)
    first = given[0]
    if node.op in ("QuantizeLinear", "DequantizeLinear"):
        return _rounding(code, trace, node, first)
    if node.op == "Clip":
        for bound, limit in zip(parts[1:], (TEXTS["Max"], TEXTS["Min"]), strict=False):
            first = code.combined(limit, kind, first, bound) if bound else first
        return first
    if node.op == "Relu" and first.exact:
        exact = code.combined("positive({})", first.exact[0].kind, first.exact[0]), first.exact[1]
        return replace(code.combined(TEXTS["Relu"], kind, first), exact=exact)
    if node.op == "Pow" and given[1].text in POWERS:
        return code.combined(POWERS[given[1].text], kind, first)
    special = {"Cast": f"(({kind}){{}})", "LeakyRelu": f"leaky({{}}, {literal(node.attributes.get('alpha', 0.01))})"}
    if (text := special.get(node.op) or TEXTS.get(node.op)) is None or text.count("{}") != len(given):
        raise UnsupportedError(node.op)
    return code.combined(text, kind, *given)


def _rounding(code: Code, trace: Trace, node: Node, value: Value) -> Value:
    step, *zero = (trace.values[name] for name in node.inputs[1:])
    if step.size > 1 or math.frexp(float(step))[0] != 0.5 or not zero or zero[0].any() or zero[0].dtype != np.int8:
        raise UnsupportedError(node.op)
    power = round(math.log2(step))
    if node.op == "DequantizeLinear":
        powers = code.constant(np.full(value.shape, power, np.int8))
        return replace(code.combined(f"((float){{}} * {literal(float(step))})", "float", value), exact=(value, powers))
    if value.exact:
        return code.combined(f"shifted({{}}, {power} - {{}})", "int8_t", *value.exact)
    return code.combined(f"rounded({{}} * {literal(1 / float(step))})", "int8_t", value)


def stored(code: Code, value: Value) -> Value:
    """Integers are kept as they are, since they are the smaller."""
    if value.exact and value.exact[0].kind == "int8_t" and value.text.startswith("((float)"):
        levels = code.stored(value.exact[0])
        return replace(value, parts=(levels,), exact=(levels, value.exact[1]))
    return code.stored(value)


def operation(code: Code, trace: Trace, node: Node, parts: Sequence[Value | None]) -> list[Value]:
    given, shape = [own for own in parts if own], trace.values[node.outputs[0]].shape
    if node.op in MOVES:
        return _moved(code, trace, node, given)
    if node.op in ("Conv", "Gemm", "MatMul"):
        return [(_convolved if node.op == "Conv" else _multiplied)(code, trace, node, given).reshaped(shape)]
    if node.op == "Pad" and node.attributes.get("mode", b"constant") == b"constant" and not any(node.inputs[3:]):
        fill = given[2] if len(given) > 2 else code.constant(np.zeros((), np.float32))
        return [padded(code, given[0], trace.values[node.inputs[1]].reshape(2, -1), fill)]
    if node.op.startswith("Reduce") or node.op in ("ArgMax", "CumSum", "Softmax"):
        return [_along(code, trace, node, given[0]).reshaped(shape)]
    return [elementwise(code, trace, node, parts)]


def _moved(code: Code, trace: Trace, node: Node, given: list[Value]) -> list[Value]:
    if trace.varying.intersection(node.inputs) <= set(node.moved):
        whole = joined(code, given) if node.op == "Concat" else given[0]
        return [code.moved(whole, numbers) for numbers in trace.sources(node)]
    # One of several constants, as chosen by the machine's number.
    if not node.op.startswith("Gather") or given[1].size > 1 or node.attributes.get("axis", 0) or given[0].parts:
        raise UnsupportedError(f"{node.op} with computed places")
    table, shape = trace.values[node.inputs[0]], trace.values[node.outputs[0]].shape
    if node.inputs[0] in trace.varying:
        raise UnsupportedError(f"{node.op} with computed places")
    which = code.at(code.stored(given[1]), ["0"] * len(given[1].shape))
    return [Value.of(f"{code.array(table)}[{table[0].size} * {which} + {{}}]", given[0].kind, shape)]


def joined(code: Code, parts: Sequence[Value]) -> Value:
    """End to end."""
    if len(parts) == 1:
        return parts[0]
    whole, low = code.new(parts[0].kind, [sum(own.size for own in parts)]), 0
    for part in parts:
        code.assign(whole.picked(low + part.numbers), part)
        low += part.size
    return whole


def padded(code: Code, value: Value, pads: np.ndarray, fill: Value) -> Value:
    """`pads` is [before and after, axis]."""
    if (pads < 0).any():
        raise UnsupportedError("Pad that crops")
    whole = code.new(value.kind, np.add(value.shape, pads.sum(axis=0)).tolist())
    code.assign(whole, fill.picked(np.zeros(whole.shape, int)))
    inside = tuple(slice(low, low + size) for low, size in zip(pads[0], value.shape, strict=True))
    code.assign(whole.picked(whole.numbers[inside]), value)
    return whole


def _convolved(code: Code, trace: Trace, node: Node, given: list[Value]) -> Value:
    weight, *bias = (trace.values[name] for name in node.inputs[1:] if name)
    stride, dilation = (node.attributes.get(name, [1])[-1] for name in ("strides", "dilations"))
    value, steps = given[0], trace.values[node.outputs[0]].shape[-1]
    is_plain = node.attributes.get("group", 1) == 1 and node.attributes.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not is_plain or math.prod(value.shape[2:-1]) > 1 or trace.varying.intersection(node.inputs[1:]):
        raise UnsupportedError("a grouped or two-dimensional Conv")
    value = stored(code, value.reshaped([*value.shape[:2], -1]))
    if any(pads := node.attributes.get("pads", [0, 0])):
        around = np.array([[0, 0, pads[len(pads) // 2 - 1]], [0, 0, pads[-1]]])
        value = padded(code, value, around, code.constant(np.zeros((), np.float32)))
    taps = value.numbers[..., np.arange(steps)[:, None] * stride + np.arange(weight.shape[-1]) * dilation]
    rows = value.picked(taps.swapaxes(1, 2).reshape(len(taps), steps, -1))
    result = dense(code, rows, weight.reshape(len(weight), -1), bias[0] if bias else None)
    return result.picked(result.numbers.swapaxes(1, 2))


def _multiplied(code: Code, trace: Trace, node: Node, given: list[Value]) -> Value:
    left, right, *bias = given
    settings = {"alpha": 1.0, "beta": 1.0, "transA": 0}
    if any(node.attributes.get(name, usual) != usual for name, usual in settings.items()):
        raise UnsupportedError("a scaled Gemm")
    weight, is_turned = trace.values[node.inputs[1]], node.attributes.get("transB", 0)
    if weight.ndim == 2 and not trace.varying.intersection(node.inputs[1:]):
        added = np.broadcast_to(trace.values[node.inputs[2]], trace.values[node.outputs[0]].shape)[0] if bias else None
        return dense(code, left, weight if is_turned else weight.T, added)
    if bias or min(len(left.shape), len(right.shape)) < 2:
        raise UnsupportedError(f"{node.op} of this kind")
    columns = right.numbers if is_turned else right.numbers.swapaxes(-1, -2)
    numbers = np.broadcast_arrays(left.numbers[..., None, :], columns[..., None, :, :])
    products = code.combined(TEXTS["Mul"], "float", code.moved(left, numbers[0]), code.moved(right, numbers[1]))
    return _folded(code, products, "Sum", 1)


def _along(code: Code, trace: Trace, node: Node, value: Value) -> Value:
    """An operator over some axes, which are put last."""
    rank, name = len(value.shape), node.op.removeprefix("Reduce")
    axes = [node.attributes.get("axis", -1) % rank] if name == "Softmax" else trace.reduced_axes(node)
    order = [axis for axis in range(rank) if axis not in axes] + axes
    value, count = value.picked(value.numbers.transpose(order)), len(axes)
    if name in FOLDS:
        return _folded(code, value, name, count)
    if name == "Mean":
        sums = _folded(code, value, "Sum", count)
        return code.combined(f"({{}} / {literal(value.size / sums.size)})", "float", sums)
    if name == "L2":
        return code.combined(
            "sqrtf({})", "float", _folded(code, code.combined("squared({})", "float", value), "Sum", count)
        )
    if name == "ArgMax" and not node.attributes.get("select_last_index"):
        return _largest(code, value)
    if name == "CumSum" and not any(node.attributes.values()):
        result = _folded(code, value, "Sum", 1, is_running=True)
    elif name in ("Softmax", "LogSumExp"):
        most = _folded(code, value := code.stored(value), "Max", count)
        powers = code.stored(code.combined("expf({} - {})", "float", value, most))
        if name == "LogSumExp":
            return code.combined("({} + logf({}))", "float", most, _folded(code, powers, "Sum", count))
        result = code.combined(TEXTS["Div"], "float", powers, _folded(code, powers, "Sum", count))
    else:
        raise UnsupportedError(node.op)
    return result.picked(result.numbers.transpose(np.argsort(order)))


def _folded(code: Code, value: Value, name: str, count: int, is_running: bool = False) -> Value:
    """Over the last axes, which are kept with a length of one."""
    (start, text), outer = FOLDS[name], value.shape[:-count]
    result = code.new(value.kind, value.shape if is_running else [*outer, *[1] * count])
    with code.each(outer) as kept, code.block(""):
        code.add(f"float total = {start};")
        with code.each(value.shape[-count:]) as inner:
            code.add(f"total = {text.format('total', code.at(value, kept + inner))};")
            if is_running:
                code.add(f"{code.at(result, kept + inner)} = total;")
        if not is_running:
            code.add(f"{code.at(result, kept + ['0'] * count)} = total;")
    return result


def _largest(code: Code, value: Value) -> Value:
    result = code.new("int32_t", value.shape[:-1])
    with code.each(value.shape[:-1]) as kept, code.block(""):
        code.add("float most = -INFINITY;")
        code.add(f"{code.at(result, kept)} = 0;")
        with code.each(value.shape[-1:]) as inner, code.block(f"if ({code.at(value, kept + inner)} > most)"):
            code.add(f"most = {code.at(value, kept + inner)};")
            code.add(f"{code.at(result, kept)} = {inner[0]};")
    return result
