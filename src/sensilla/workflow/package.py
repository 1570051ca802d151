"""A calibrated model into a model file, and back."""

import numpy as np
import safetensors.torch
import torch
from torch import nn

from sensilla.data.examples import SIGNAL
from sensilla.data.recordings import Reading
from sensilla.errors import SensillaError, listing
from sensilla.export.onnx import check_parity, to_onnx
from sensilla.networks import NETWORKS
from sensilla.networks.blueprints import blueprint
from sensilla.networks.compact import shaped_like
from sensilla.objectives import OBJECTIVES
from sensilla.objectives.model import Ensemble
from sensilla.runtime.modelfile import GRAPH, WEIGHTS, GraphSpec, Manifest, ModelFile
from sensilla.runtime.predictor import Predictor
from sensilla.training import hardware
from sensilla.version import VERSION
from sensilla.workflow.calibrate import Calibrated
from sensilla.workflow.prepare import Prepared

# A model remembers how to parse, never which rows were chosen or where their labels lay.
FORGOTTEN = {"where", "query", "labels", "label_columns", "label_unit", "ignore", "inherited", "own_definitions"}


@hardware.threads(1)
def package(prepared: Prepared, calibrated: Calibrated, reading: Reading) -> tuple[Predictor, float]:
    """The model, ready to run, and how far its graph is from the trained network."""
    spec, ensemble, cut = prepared.spec, calibrated.ensemble, prepared.training.windows
    names = calibrated.output_names
    weights = {name: tensor.contiguous().clone() for name, tensor in ensemble.state_dict().items()}
    contents = {
        GRAPH: to_onnx(ensemble, spec.shape, names),
        WEIGHTS: safetensors.torch.save(weights),
    }
    learned = {
        "group": None if prepared.trained_on.group in prepared.training.target.columns else prepared.trained_on.group,
        "case_length": None if spec.hop else spec.window,
    }
    manifest = Manifest(
        written_by=f"sensilla {VERSION}",
        task=prepared.task_name,
        inputs={SIGNAL: spec},
        outputs=prepared.task.model_dump(),
        reading=Reading.model_validate(reading.model_dump(exclude=FORGOTTEN) | learned),
        members=calibrated.members,
        trained_on=prepared.trained_on,
        graphs=[GraphSpec()],
        assets=[WEIGHTS],
    )
    predictor = Predictor(ModelFile(manifest, contents))
    sample = cut.gather(np.linspace(0, len(cut) - 1, min(32, cut.batch_size(2**16) + 2)).astype(int))
    return predictor, check_parity(ensemble, predictor.graph, sample)


def restore(predictor: Predictor) -> Ensemble:
    """The torch model again, from the members' specs and the saved weights."""
    manifest, spec = predictor.file.manifest, predictor.spec
    objective = OBJECTIVES[manifest.task].value(predictor.task, spec)
    if foreign := {own.network for own in manifest.members} - {part.name for part in NETWORKS}:
        raise SensillaError(
            f"a model file holds no code, so its network {listing(foreign)} must be registered to be changed."
        )
    weights = safetensors.torch.load(predictor.file.contents[WEIGHTS])
    members = [objective.member(blueprint(own.network, own.settings, (own.form,))) for own in manifest.members]
    saved = {key.removeprefix("members."): own for key, own in weights.items() if key.startswith("members.")}
    shaped_like(nn.ModuleList(members), saved)
    ensemble = Ensemble(objective.scaling(), objective.front, members, torch.zeros(len(members)), objective.decision())
    ensemble.load_state_dict(weights)
    return ensemble.eval()
