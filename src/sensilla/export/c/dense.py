"""Products with constant weights, where nearly all of the time goes."""

from dataclasses import replace

import numpy as np

from sensilla.data.runs import Floats
from sensilla.export.c.values import Code, Value

BLOCK = 8  # outputs that a kernel sums at once, in registers
LEVELS = 127


def dense(code: Code, rows: Value, weight: Floats, bias: Floats | None) -> Value:
    """[..., input] times [output, input]. It is in integers where the weights and the rows both are."""
    outputs, bias = len(weight), np.zeros(len(weight), np.float32) if bias is None else bias.ravel()
    powers = np.ceil(np.log2(np.maximum(np.abs(weight).max(axis=1), 1e-4) / LEVELS)).astype(np.int8)
    scales = np.ldexp(np.float32(1), powers)
    levels = weight / scales[:, None]
    if not np.array_equal(levels, levels.round()):
        return _sums(code, "dense_float", rows, weight, bias.astype(np.float32))
    if rows.exact and rows.exact[0].kind == "int8_t":
        powers = powers + np.int8(rows.exact[1].text.strip("()"))
        whole = np.ldexp(bias.astype(np.float64), -powers)
        if np.array_equal(whole, whole.round()) and np.abs(whole).max() < 2**30:
            sums = _sums(code, "dense_int8", rows.exact[0], levels.astype(np.int8), whole.astype(np.int32))
            value = code.combined("((float){} * {})", "float", sums, code.constant(np.ldexp(np.float32(1), powers)))
            return replace(value, exact=(sums, code.combined("{1}", "int8_t", sums, code.constant(powers)).parts[1]))
    sums = _sums(code, "dense_mixed", rows, levels.astype(np.int8), (bias / scales).astype(np.float32))
    return code.combined("({} * {})", "float", sums, code.constant(scales.reshape(outputs)))


def _sums(code: Code, kernel: str, rows: Value, weight: Floats, bias: Floats) -> Value:
    (outputs, inputs), whole = weight.shape, len(weight) // BLOCK * BLOCK
    interleaved = np.append(weight[:whole].reshape(-1, BLOCK, inputs).swapaxes(1, 2), weight[whole:])
    row, sums = (
        code.new(rows.kind, [inputs]),
        code.new("int32_t" if rows.kind == "int8_t" else "float", [*rows.shape[:-1], outputs]),
    )
    with code.each(rows.shape[:-1]) as outer:
        with code.each([inputs]) as inner:
            code.add(f"{code.at(row, inner)} = {code.at(rows, outer + inner)};")
        first = code.at(sums.picked(sums.numbers[..., 0]), outer)
        weights = f"{code.array(interleaved)}, {code.array(bias)}"
        code.add(f"{kernel}(&{row.text.format(0)}, {inputs}, {weights}, &{first}, {outputs});")
    return sums
