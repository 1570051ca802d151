"""Letting held-out data choose the augmentations.

Rotation hurts where posture is the signal, gain where loudness is, and speed where pitch is.
"""

from dataclasses import replace

import numpy as np
import torch

from sensilla.objectives.model import Member
from sensilla.training.augment import Augmentation
from sensilla.training.job import HeldOut, Job, Turn, in_batches
from sensilla.training.ridge import Design, Sums

NETWORKS = {"kernels": {"count": 192}, "spectral": {}}
STRENGTHS = (1.0, 0.25)
ALLOWANCE, PENALTY = 1.2, 0.03


@torch.no_grad()
def harmless(members: list[Member], job: Job, held: HeldOut, turn: Turn) -> Augmentation:
    """Each kind at the greatest strength whose held-out error, in a quick ridge model, is near the lowest.

    The error is squared, since accuracy and log loss are both perfect on easy validation data.
    """
    assert job.augmentation
    usual = job.augmentation
    if turn.deadline.passed:
        return Augmentation()
    most = int(np.clip(job.windows.batch_size(2**19), 128, 1200))
    design = Design.of(lambda scaled: torch.cat([member.features(scaled) for member in members], dim=1), job, turn.rng)
    index, clean = job.spread(most, turn.rng), Sums.empty(design, job)
    clean.add(design, job, index, weight=0.5)
    rows, targets = in_batches(design, held.inputs[:most]), held.targets[:most]

    def error(strengths: dict[str, float]) -> float:
        sums, varied = Sums.empty(design, job), replace(job, augmentation=usual.at(strengths))
        sums.add(design, varied, index, turn.rng)
        return job.objective.probe_error((clean + sums).held_out(PENALTY, rows, held.fold[:most]), targets)

    plain, chosen = error({}), {}
    for kind, full in usual.strengths.items():
        errors = {share * full: error({kind: share * full}) for share in STRENGTHS if not turn.deadline.passed}
        bar = ALLOWANCE * min([plain, *errors.values()])
        chosen[kind] = max((strength for strength, own in errors.items() if own <= bar), default=0.0)
    return usual.at(chosen)
