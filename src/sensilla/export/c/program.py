"""A graph as the two halves of a C function: the work of each sample, and the work of each decision."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from sensilla.data.examples import SIGNAL
from sensilla.data.spec import WindowSpec
from sensilla.export.c import operators
from sensilla.export.c.dense import dense
from sensilla.export.c.values import Code, Value, c_type
from sensilla.runtime.sharing.local import Plan, Pool, Series
from sensilla.runtime.sharing.trace import Trace


@dataclass
class Program:
    trace: Trace
    spec: WindowSpec
    hop: int
    code: Code = field(default_factory=Code)
    state: dict[str, tuple[str, int]] = field(default_factory=dict)  # the arrays that last, with type and length
    keeps_window: bool = False

    @property
    def open_windows(self) -> int:
        return -(-self.spec.window // self.hop)

    def write(self) -> None:
        plan, code = Plan.of(self.trace), self.code
        plan = Plan.whole(self.trace) if self.spec.pads or self.spec.per else plan
        self.keeps_window = plan.needs_window
        sample = Value.of("state->held[{}]", "float", [len(self.spec.channels)])
        values = {SIGNAL: self._window(sample)} if plan.needs_window else {}
        self._steps(plan, sample)
        code.add("if (!is_due) return false;")
        if plan.pools:
            code.add(f"const int32_t slot = (now - {self.spec.window - 1}) / {self.hop} % {self.open_windows};")
        for number, pool in enumerate(plan.pools):
            text = f"state->pool{number}[slot * {pool.series.width} + {{}}]"
            total = Value.of(text, "float", self.trace.values[pool.name].shape)
            values[pool.name] = (
                code.combined(f"({{}} / {pool.series.steps}.0f)", "float", total) if pool.is_mean else total
            )
        self._decision(plan, values)

    def _window(self, sample: Value) -> Value:
        ring = self._ring("window", sample, self.spec.window)
        channels = ring.picked(ring.numbers.T[np.newaxis])
        if not self.spec.per:
            return channels
        both = np.arange(np.prod(self.spec.shape)).reshape(1, *self.spec.shape)
        is_reading = self.code.constant(np.arange(self.spec.shape[0])[:, None] < len(self.spec.channels))
        readings = channels.picked(np.minimum(both, both[:, -2:-1]))
        return self.code.combined("({} ? {} : (float)state->machine)", "float", is_reading, readings)

    def _ring(self, name: str, row: Value, depth: int) -> Value:
        """Adds a row to the last `depth`, and gives them all, from the oldest."""
        size = depth * row.size
        self.state |= {name: (row.kind, size), f"{name}_head": ("int32_t", 0)}
        self.code.assign(Value.of(f"state->{name}[state->{name}_head + {{}}]", row.kind, row.shape), row)
        self.code.add(f"state->{name}_head = wrapped(state->{name}_head + {row.size}, {size});")
        return Value.of(f"state->{name}[wrapped(state->{name}_head + {{}}, {size})]", row.kind, [depth, row.size])

    def _steps(self, plan: Plan, sample: Value) -> None:
        """Each local value gets its next step once that step's last sample has come."""
        rows: dict[Series, Value] = {}
        pasts: dict[Series, Value] = {}
        uses = Counter([own for series in plan.series for own in series.sources if not series.taps])
        uses.update(pool.series for pool in plan.pools)

        def timing(series: Series) -> tuple[int, int]:
            return series.field - 1, series.spacing(self.hop)

        for (first, spacing), together in itertools.groupby(sorted(plan.series, key=timing), timing):
            with self.code.block(f"if (now >= {first} && (now - {first}) % {spacing} == 0)"):
                for series in together:
                    reaches = [own.taps[-1] for own in plan.series if own.taps and own.sources[0] is series]
                    row = self._row(series, rows, pasts) if series.node else sample
                    rows[series] = row = operators.stored(self.code, row) if uses[series] + bool(reaches) > 1 else row
                    if reaches:
                        pasts[series] = self._past(row, max(reaches) // spacing + 1)
                    for number, pool in enumerate(plan.pools):
                        if pool.series is series:
                            self._pool(f"pool{number}", pool, row)

    def _row(self, series: Series, rows: dict[Series, Value], pasts: dict[Series, Value]) -> Value:
        node, code, trace = series.node, self.code, self.trace
        assert node
        if series.taps:
            past, (weight, *bias) = pasts[series.sources[0]], (trace.values[own] for own in node.inputs[1:] if own)
            ages = (series.taps[-1] - np.array(series.taps)) // series.sources[0].spacing(self.hop)
            taps = past.numbers[-1 - ages].reshape(len(ages), -1, weight.shape[1]).swapaxes(0, 1)
            matrix = weight.reshape(*weight.shape[:2], -1).swapaxes(1, 2).reshape(len(weight), -1)
            taken = past.picked(taps.reshape(len(taps), -1))
            return dense(code, taken, matrix, bias[0] if bias else None).reshaped([-1])
        parts = [
            rows[own] if isinstance(own, Series) else None if own is None else code.constant(own)
            for own in series.operands
        ]
        if series.picks is None:
            return operators.elementwise(code, trace, node, parts)
        widths = (trace.values[name].size // series.steps for name in node.moved)
        whole = [own.picked(np.resize(own.numbers, width)) for own, width in zip(parts, widths, strict=True) if own]
        return code.moved(operators.joined(code, whole), series.picks)

    def _past(self, row: Value, depth: int) -> Value:
        name = f"past{len(self.state) // 2}"
        if not (row.exact and row.exact[0].kind == "int8_t"):
            return self._ring(name, row, depth)
        levels = self._ring(name, row.exact[0], depth)
        return replace(
            row, shape=levels.shape, parts=(levels,), exact=(levels, replace(row.exact[1], shape=levels.shape))
        )

    def _pool(self, name: str, pool: Pool, row: Value) -> None:
        """Adds the step to each open window that holds it. `offset` is the step's place in that window."""
        series, code = pool.series, self.code
        self.state[name], begins = ("float", self.open_windows * series.width), f"(now - {series.field - 1})"
        holds = f"offset <= {(series.steps - 1) * series.stride} && offset <= {begins}"
        with code.block(f"for (int32_t offset = {begins} % {self.hop}; {holds}; offset += {self.hop})"):
            code.add(f"if (offset % {series.stride}) continue;")
            slot = f"({begins} - offset) / {self.hop} % {self.open_windows}"
            code.add(f"float *const pool = state->{name} + {slot} * {series.width};")
            total, merged = Value.of("pool[{}]", "float", row.shape), operators.TEXTS["Add" if pool.is_mean else "Max"]
            with code.block("if (offset)"):
                code.assign(total, code.combined(merged, "float", total, row))
            with code.block("else"):
                code.assign(total, row)

    def _decision(self, plan: Plan, values: dict[str, Value]) -> None:
        code, trace = self.code, self.trace
        nodes = [node for node in plan.rest if node.outputs[0] in trace.varying]
        uses = Counter([*trace.outputs, *(name for node in nodes for name in node.inputs)])

        def value(name: str) -> Value:
            return values.get(name) or code.constant(trace.values[name])

        for node in nodes:
            results = operators.operation(code, trace, node, [value(name) if name else None for name in node.inputs])
            for name, result in zip(node.outputs, results, strict=True):
                values[name] = operators.stored(code, result) if uses[name] > 1 else result
        for name, (kind, length) in self.answer.items():
            text = f"answer->{name}[{{}}]" if length else f"answer->{name}"
            code.assign(Value.of(text, kind, value(name).shape), value(name))

    @property
    def answer(self) -> dict[str, tuple[str, int]]:
        """Each output's type and length, which is 0 for one that is no array."""
        outputs = {name: self.trace.values[name] for name in self.trace.outputs}
        return {name: (c_type(own.dtype), own.size * (own.ndim > 1)) for name, own in outputs.items()}
