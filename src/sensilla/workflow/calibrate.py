"""Weighing the families and calibrating their sum, on held-out examples with every group counting alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sensilla.data.runs import codes
from sensilla.objectives.model import Ensemble
from sensilla.runtime.modelfile import MemberSpec
from sensilla.training import hardware
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.train import Trained


@dataclass(frozen=True)
class Calibrated:
    ensemble: Ensemble
    members: list[MemberSpec]
    families: list[dict[str, Any]]  # for the report


@hardware.threads(1)
def calibrate(prepared: Prepared, trained: Trained) -> Calibrated:
    raw = torch.stack([family.raw for family in trained.families])
    known = raw.isfinite().all(dim=2).all(dim=0)
    raw, targets, facts = raw[:, known], trained.held.targets.cpu()[known], prepared.training.facts
    group = (
        codes(facts["group"])[trained.held.index[known.numpy()]]
        if "group" in facts.columns
        else np.zeros(len(targets), int)
    )
    objective = trained.job.objective
    weights, decision = objective.calibrate(raw, targets, torch.from_numpy(1 / np.bincount(group)[group]).float())

    members, member_weights, specs = [], [], []
    for family, weight in zip(trained.families, weights.tolist(), strict=True):
        settings = {
            key: value for key, value in family.blueprint.settings.items() if not isinstance(value, torch.nn.Module)
        }
        members += family.members
        member_weights += [weight / len(family.members)] * len(family.members)
        specs += [MemberSpec(network=family.blueprint.name, settings=settings)] * len(family.members)
    influence = weights * (raw - raw.mean(dim=2, keepdim=True)).flatten(1).square().mean(dim=1).sqrt() + 1e-12
    families = [
        {
            "network": family.blueprint.name,
            "members": len(family.members),
            "share": float(share),
            "valid_loss": objective.held_out_loss(own, targets),
        }
        for family, own, share in zip(trained.families, raw, influence / influence.sum(), strict=True)
    ]
    return Calibrated(
        Ensemble(trained.job.scaling.cpu(), members, torch.tensor(member_weights), decision).eval(), specs, families
    )
