"""`export`: a model for another runtime, with its description and test vectors. Only TFLite needs torch."""

import io
import json
from typing import Any

import numpy as np
import onnx

from sensilla.data.examples import SIGNAL
from sensilla.data.spec import WindowSpec
from sensilla.export.folder import Export, render
from sensilla.export.vectors import Vectors
from sensilla.runtime.predictor import Predictor


def description(predictor: Predictor, spec: WindowSpec) -> dict[str, Any]:
    """All that a caller must know to feed the model and to read its answers."""
    manifest, blank = predictor.file.manifest, {SIGNAL: np.zeros((1, *spec.shape), np.float32)}

    def tensors(arrays: Any) -> list[dict[str, Any]]:
        return [{"name": name, "type": own.dtype.name, "shape": list(own.shape[1:])} for name, own in arrays.items()]

    return {
        "written_by": manifest.written_by,
        "task": manifest.task,
        **predictor.task.model_dump(),
        "signal": spec.model_dump(),
        "before_the_model": manifest.reading.model_dump(include={"missing", "define"}),
        "inputs": tensors(blank),
        "outputs": tensors(predictor.graph(blank)),
        "tolerance": predictor.graph.tolerance,
    }


def as_npz(arrays: dict[str, Any]) -> bytes:
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def export_onnx(predictor: Predictor, vectors: Vectors, name: str) -> Export:
    about, model = description(predictor, vectors.spec), onnx.load_from_string(predictor.graph.content)
    onnx.helper.set_model_props(model, {"sensilla": json.dumps(about)})
    onnx.checker.check_model(model := onnx.shape_inference.infer_shapes(model))
    graph, inputs = model.SerializeToString(), {SIGNAL: vectors.windows}
    files = {
        f"{name}.onnx": graph,
        f"{name}.onnx.npz": as_npz({**inputs, **predictor.graph(inputs), "is_close": vectors.is_close}),
        f"triton/{name}/config.pbtxt": render("config.pbtxt", about | {"name": name}),
        f"triton/{name}/1/model.onnx": graph,
    }
    return Export(files, {"size": len(graph), "vectors": len(vectors.samples)})
