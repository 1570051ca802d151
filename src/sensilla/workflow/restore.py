"""A model file into torch again."""

from dataclasses import replace

import safetensors.torch
import torch
from torch import nn

from sensilla.errors import SensillaError
from sensilla.networks import NETWORKS
from sensilla.networks.blueprints import Blueprint, blueprint
from sensilla.networks.compact import shaped_like
from sensilla.objectives import OBJECTIVES
from sensilla.objectives.model import Ensemble
from sensilla.runtime.modelfile import MEMORY, WEIGHTS, MemberSpec
from sensilla.runtime.predictor import Predictor
from sensilla.training.memory import Memory


def restore(predictor: Predictor) -> Ensemble:
    """The torch model again, from the members' specs and the saved weights."""
    manifest, spec = predictor.file.manifest, predictor.spec
    objective = OBJECTIVES[manifest.task].value(predictor.task, spec)
    weights = safetensors.torch.load(predictor.file.contents[WEIGHTS])
    members = [objective.member(blueprint_of(own)) for own in manifest.members]
    saved = {key.removeprefix("members."): own for key, own in weights.items() if key.startswith("members.")}
    shaped_like(nn.ModuleList(members), saved)
    ensemble = Ensemble(objective.scaling(), objective.front, members, torch.zeros(len(members)), objective.decision())
    ensemble.load_state_dict(weights)
    return ensemble.eval()


def blueprint_of(member: MemberSpec) -> Blueprint:
    if member.network not in {part.name for part in NETWORKS}:
        raise SensillaError(
            f"a model file holds no code, so its network {member.network} must be registered to be changed."
        )
    return replace(blueprint(member.network, member.settings, (member.form,)), mixes=member.mixes)


def remembered(predictor: Predictor) -> Memory | None:
    content = predictor.file.contents.get(MEMORY)
    return None if content is None else Memory.load(content)
