"""Weighing the families and calibrating their sum, on held-out examples with every group counting alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sensilla.data.runs import codes
from sensilla.errors import SensillaError
from sensilla.objectives import Evidence, Objective
from sensilla.objectives.model import Ensemble
from sensilla.runtime.modelfile import MemberSpec
from sensilla.training import hardware
from sensilla.training.gradient import DIVERGED
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.train import Trained


@dataclass(frozen=True)
class Calibrated:
    ensemble: Ensemble
    members: list[MemberSpec]
    output_names: tuple[str, ...]
    families: list[dict[str, Any]]  # for the report
    notes: list[str]
    basis: tuple[Objective, Evidence, torch.Tensor] | None = None  # what it rests on, with the families' weights


@hardware.threads(1)
def calibrate(prepared: Prepared, trained: Trained) -> Calibrated:
    held, objective, facts = trained.held, trained.job.objective, prepared.training.facts
    raw = torch.stack([family.raw for family in trained.families])
    known = np.flatnonzero(raw.isfinite().all(dim=2).all(dim=0))
    known = known[np.argsort(held.index[known])]
    if (bags := trained.job.bags) is not None:
        scores = (raw[:, known] / raw[:, known].std(dim=(1, 2), keepdim=True)).sum(dim=0)
        known = known[prepared.task.telling(bags[held.index[known]], scores.numpy())]
    index = held.index[known]
    group = codes(facts["group"])[index] if "group" in facts.columns else np.zeros(len(index), int)
    evidence = Evidence(
        raw[:, known],
        held.inputs.cpu()[known],
        held.targets.cpu()[known],
        torch.from_numpy(1 / np.bincount(group)[group]).float(),
        prepared.training[index],
        trained.job.scaling.cpu(),
    )
    calibration = objective.calibrate(evidence)

    if not (calibration.weights > 0).any():
        raise SensillaError(DIVERGED)
    members, member_weights, specs, families = [], [], [], []
    shares = objective.shares(calibration.weights, evidence.raw).tolist()
    for family, weight, share, own in zip(
        trained.families, calibration.weights.tolist(), shares, evidence.raw, strict=True
    ):
        plan, kept = family.blueprint, family.members if weight > 0 else []
        members += kept
        member_weights += [weight / len(family.members)] * len(kept)
        specs += [MemberSpec(network=plan.name, settings=plan.saved_settings, form=plan.form, mixes=plan.mixes)] * len(
            kept
        )
        loss = objective.held_out_loss(own, evidence.targets)
        families.append({"network": plan.label, "members": len(kept), "share": share, "valid_loss": loss})
    ensemble = Ensemble(
        evidence.scaling, objective.front.cpu(), members, torch.tensor(member_weights), calibration.decision
    )
    basis = objective, evidence, calibration.weights
    return Calibrated(ensemble.eval(), specs, objective.output_names, families, calibration.notes, basis)
