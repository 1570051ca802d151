"""Letting held-out data choose the augmentations.

Rotation hurts where posture is the signal, gain where loudness is, and speed where pitch is.
"""

from dataclasses import replace

import numpy as np
import torch

from sensilla.objectives.model import Member
from sensilla.training.augment import Augmentation
from sensilla.training.job import HeldOut, Job, Turn, in_batches
from sensilla.training.ridge import PENALTIES, Design, Sums, spread

NETWORKS = {"kernels": {"count": 192}, "spectral": {}}
STRENGTHS = (1.0, 0.25)
ALLOWANCE = 1.2


@torch.no_grad()
def harmless(members: list[Member], job: Job, held: HeldOut, turn: Turn) -> Augmentation:
    """Each kind at the greatest strength whose held-out error, in a quick ridge model, is near the lowest.

    The error is squared, since accuracy and log loss are both perfect on easy validation data.
    """
    if turn.deadline.passed:
        return Augmentation()
    most = int(np.clip(job.windows.batch_size(2**19), 128, 1200))
    design = Design.of(lambda scaled: torch.cat([member.features(scaled) for member in members], dim=1), job, turn.rng)
    index, clean = spread(job, most, turn.rng), Sums.empty(design, job)
    clean.add(in_batches(design, job.scaled(index)), job, index, weight=0.5)
    rows, wanted = in_batches(design, held.scaled[:most]), job.objective.linear_targets(held.targets[:most])

    def error(strengths: dict[str, float]) -> float:
        sums, varied = Sums.empty(design, job), replace(job, augmentation=job.augmentation.at(strengths))
        sums.add(in_batches(design, varied.scaled(index, turn.rng)), job, index)
        return float(((clean + sums).held_out(PENALTIES[1], rows, held.fold[:most]) - wanted).square().mean())

    plain, chosen = error({}), {}
    for kind, full in job.augmentation.strengths.items():
        errors = {share * full: error({kind: share * full}) for share in STRENGTHS if not turn.deadline.passed}
        bar = ALLOWANCE * min([plain, *errors.values()])
        chosen[kind] = max((strength for strength, own in errors.items() if own <= bar), default=0.0)
    return job.augmentation.at(chosen)
