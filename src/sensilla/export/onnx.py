"""A model as one ONNX graph, checked against the network that it came from."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Floats
from sensilla.errors import SensillaError, first_line
from sensilla.runtime.graph import Graph

OPSET = 18


def to_onnx(model: nn.Module, shape: tuple[int, int], output_names: Sequence[str]) -> bytes:
    """The graph for inputs [batch, *shape]."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        with quiet(), torch.no_grad():
            program = torch.onnx.export(
                model.eval(),
                (torch.zeros(2, *shape),),
                input_names=[SIGNAL],
                output_names=list(output_names),
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise SensillaError(f"the network cannot be written as ONNX: {first_line(error.__cause__ or error)}") from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # the exporter records absolute source paths
    graph = program.model_proto
    del graph.graph.value_info[:]  # any runtime can infer these, and in a small model they outweigh the weights
    return graph.SerializeToString()


def with_values(content: bytes, values: Mapping[str, torch.Tensor]) -> bytes | None:
    """The graph with new values for these of its constants, if it has them all. That spares the exporter's seconds."""
    import onnx

    model = onnx.load_from_string(content)
    found = [own for own in model.graph.initializer if own.name in values and values[own.name].shape == tuple(own.dims)]
    for own in found:
        own.CopyFrom(onnx.numpy_helper.from_array(values[own.name].numpy(), own.name))
    return model.SerializeToString() if len(found) == len(values) else None


def check_parity(model: nn.Module, graph: Graph, sample: Floats) -> float:
    """The largest difference between the two on real windows, alone and in a batch. Too large is an error."""
    worst = 0.0
    for batch in (sample[:1], sample):
        with torch.no_grad():
            expected = model(torch.from_numpy(np.ascontiguousarray(batch)))
        for wanted, got in zip(expected, graph({SIGNAL: batch}).values(), strict=True):
            if wanted.is_floating_point():  # decisions follow from these, and may flip on a tie
                worst = np.maximum(worst, (np.abs(got - wanted.numpy()) / np.maximum(1, np.abs(got))).max())
    if not worst <= graph.tolerance:
        raise SensillaError(f"the ONNX graph differs from the trained network by {worst:.2g}, so no model was written.")
    return float(worst)


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter's remarks are about its own internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
