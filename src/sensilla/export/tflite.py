"""Torch to TFLite. The encoders run in int8. Scaling and the decision stay in floats, inside the file."""

import io
import os
import tempfile
import threading
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Floats
from sensilla.errors import SensillaError, first_line
from sensilla.export.onnx import quiet
from sensilla.networks.compact import thaw
from sensilla.objectives.model import Ensemble
from sensilla.runtime.graph import Graph, joined
from sensilla.tasks import Outputs

LAYERS = r"torch\.nn\.modules\.(conv|linear|activation)\."  # the converter names a tensor after its modules


class Named(nn.Module):
    def __init__(self, ensemble: Ensemble, names: list[str]) -> None:
        super().__init__()
        self.ensemble, self.names = ensemble, names
        thaw(ensemble)
        for member in ensemble.members:  # the converter takes the maximum of an image over the wrong axes
            member.get_submodule("encoder").register_forward_hook(lambda *seen: [own.flatten(2) for own in seen[2]])

    def forward(self, signal: Tensor) -> dict[str, Tensor]:
        outputs = zip(self.names, self.ensemble(signal), strict=True)
        return {name: own.int() if own.dtype == torch.int64 else own for name, own in outputs}  # as Micro needs


class LiteGraph(Graph):
    """The file in LiteRT's interpreter, a window at a time."""

    def __init__(self, content: bytes, like: Graph) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self.content, self.outputs, self.shapes, self.lock = content, like.outputs, like.shapes, threading.Lock()
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.runner = Interpreter(model_content=content, experimental_op_resolver_type=kernels).get_signature_runner()

    def __call__(self, batch: dict[str, Floats]) -> Outputs:
        with self.lock:
            outputs = joined([self.runner(signal=own[np.newaxis]) for own in batch[SIGNAL].astype(np.float32)])
        return {name: outputs[name] for name in self.outputs}


def converted(ensemble: Ensemble, graph: Graph, sample: Floats) -> LiteGraph:
    """`sample` holds the windows by which each tensor's range is set."""
    os.environ.update(LITERT_TORCH_SHOW_PROGRESS="n", TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    chatter = io.StringIO()
    with quiet(), redirect_stdout(chatter), redirect_stderr(chatter), tempfile.TemporaryDirectory() as folder:
        windows, path = np.ascontiguousarray(sample[:, np.newaxis]), Path(folder) / "float.tflite"
        try:
            import litert_torch

            model = Named(ensemble, graph.outputs).eval()
            litert_torch.convert(model, sample_kwargs={SIGNAL: torch.from_numpy(windows[0])}).export(str(path))
            return LiteGraph(_rounded(path.read_bytes(), windows), graph)
        except ImportError as error:
            raise SensillaError(
                '--to tflite needs its extra: pip install ".[tflite]" in Sensilla\'s folder.'
            ) from error
        except (RuntimeError, ValueError, NotImplementedError) as error:
            raise SensillaError(
                f"this model cannot be converted ({first_line(error)}). Try the uncompressed one, or --to c."
            ) from error


def _rounded(content: bytes, windows: Floats) -> bytes:
    from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe_manager

    def widest(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """Its own rule averages each window's extremes, and so clips half the windows."""
        return new | {"min": np.fmin(old["min"], new["min"]), "max": np.fmax(old["max"], new["max"])} if old else new

    recipe = recipe_manager.RecipeManager()
    recipe.add_static_config(LAYERS, qtyping.TFLOperationName.ALL_SUPPORTED, 8, 8)
    ranges = calibrator.Calibrator(bytearray(content), num_threads=1, qsv_update_func=widest)
    ranges.calibrate({"serving_default": [{SIGNAL: own} for own in windows]}, recipe)
    rounder = quantizer.Quantizer(bytearray(content), recipe.get_quantization_recipe())
    return bytes(rounder.quantize(ranges.get_model_qsvs()).quantized_model)
