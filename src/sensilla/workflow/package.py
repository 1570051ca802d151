"""A calibrated model into a model file."""

import numpy as np
import safetensors.torch

from sensilla.data.examples import SIGNAL
from sensilla.data.recordings import Reading
from sensilla.export.onnx import check_parity, to_onnx
from sensilla.runtime.modelfile import GRAPH, MEMORY, WEIGHTS, GraphSpec, Manifest, ModelFile
from sensilla.runtime.predictor import Predictor
from sensilla.training import hardware
from sensilla.training.memory import Memory
from sensilla.version import VERSION
from sensilla.workflow.calibrate import Calibrated
from sensilla.workflow.prepare import Prepared


@hardware.threads(1)
def package(
    prepared: Prepared,
    calibrated: Calibrated,
    reading: Reading,
    memory: Memory | None = None,
    graph: bytes | None = None,
) -> tuple[Predictor, float]:
    """The model, ready to run, and how far its graph is from the trained network."""
    spec, ensemble, cut = prepared.spec, calibrated.ensemble, prepared.training.windows
    names = calibrated.output_names
    weights = {name: tensor.contiguous().clone() for name, tensor in ensemble.state_dict().items()}
    contents = {
        GRAPH: graph or to_onnx(ensemble, spec.shape, names),
        WEIGHTS: safetensors.torch.save(weights),
    } | ({MEMORY: memory.saved()} if memory else {})
    learned = {
        "group": None if prepared.trained_on.group in prepared.training.target.columns else prepared.trained_on.group,
        "case_length": None if spec.hop else spec.window,
    }
    manifest = Manifest(
        written_by=f"sensilla {VERSION}",
        task=prepared.task_name,
        inputs={SIGNAL: spec},
        outputs=prepared.task.model_dump(),
        reading=reading.remembered().model_copy(update=learned),
        members=calibrated.members,
        trained_on=prepared.trained_on,
        graphs=[GraphSpec()],
        assets=[name for name in contents if name != GRAPH],
    )
    predictor = Predictor(ModelFile(manifest, contents))
    sample = cut.gather(np.linspace(0, len(cut) - 1, min(32, cut.batch_size(2**16) + 2)).astype(int))
    return predictor, check_parity(ensemble, predictor.graph, sample)
