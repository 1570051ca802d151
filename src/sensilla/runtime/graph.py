"""Running a window graph in ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import onnxruntime

from sensilla.data.runs import Floats
from sensilla.data.windows import Windows
from sensilla.machine import cores
from sensilla.tasks import Outputs

TOLERANCE, INT8_TOLERANCE = 2e-3, 2e-2
BATCH_VALUES = 2**13  # small batches keep every feature map in the processor's cache


def session(content: bytes, is_optimised: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Threads take whole batches instead: ONNX Runtime's own spin, and collapse on a busy machine.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Its fused int8 kernels saturate on processors without VNNI. In floats, our int8 sums are exact everywhere.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class Graph:
    def __init__(self, content: bytes) -> None:
        self.content, self.session = content, session(content)
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.shapes = {item.name: item.shape[1:] for item in self.session.get_inputs()}

    @cached_property
    def tolerance(self) -> float:
        """How far two runtimes may differ, as a share of an output or of 1. In int8 a tie can move a whole level."""
        return INT8_TOLERANCE if b"DequantizeLinear" in self.content else TOLERANCE

    def __call__(self, batch: dict[str, Floats]) -> Outputs:
        feed = {name: np.ascontiguousarray(values, np.float32) for name, values in batch.items()}
        return dict(zip(self.outputs, self.session.run(self.outputs, feed), strict=True))

    def run(self, inputs: dict[str, Windows]) -> Outputs:
        """The outputs for every example, gathered and run a batch at a time."""
        total = len(next(iter(inputs.values())))
        size = min(part.batch_size(BATCH_VALUES) for part in inputs.values())

        def run_batch(start: int) -> Outputs:
            return self({name: part.gather(slice(start, start + size)) for name, part in inputs.items()})

        def run_range(starts: range) -> Outputs:
            return joined([run_batch(start) for start in starts])

        if total <= size:
            return run_batch(0)
        if len(starts := range(0, total, size)) <= 16:
            return run_range(starts)
        with ThreadPoolExecutor(cores()) as pool:
            return joined(list(pool.map(run_range, (starts[at : at + 16] for at in range(0, len(starts), 16)))))


def joined(batches: list[Outputs]) -> Outputs:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
