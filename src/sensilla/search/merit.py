"""A model's score on validation data, in the terms that its task is known by."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensilla.objectives.anomaly import Detection
from sensilla.tasks.metrics import auc
from sensilla.training.job import in_batches
from sensilla.workflow.calibrate import Calibrated

MOST_SPOILT = 1024


@torch.no_grad()
def of(calibrated: Calibrated, uses_all_folds: bool) -> dict[str, Any]:
    assert calibrated.basis
    (objective, evidence, weights), decision = calibrated.basis, calibrated.ensemble.decision
    fold = evidence.examples.facts["fold"].to_numpy()
    kept = np.flatnonzero((fold == fold.max()) | uses_all_folds)
    raw, targets = decision.combined(list(evidence.raw[:, kept]), weights), evidence.targets[kept]
    loss = objective.held_out_loss(raw, targets)
    if isinstance(objective, Detection):  # a low error on normal running does not say that faults stand out
        windows = evidence.examples.windows.gather(kept[:: 1 + len(kept) // MOST_SPOILT])
        measure, score, is_error = "AUC on made faults", _detection(calibrated, torch.from_numpy(windows)), False
    else:
        measure, score, is_error = objective.merit(raw, targets, decision)
    return {"measure": measure, "score": score, "loss": loss, "error": score if is_error else 1 - score}


def _detection(calibrated: Calibrated, normal: Tensor) -> float:
    """How well it tells normal windows from copies in which one channel ends with a step, noise or a stuck reading."""
    rng, (count, channels, length) = np.random.default_rng(0), normal.shape
    channels = getattr(calibrated.ensemble.scaling, "channels", channels)
    rows, channel, start = np.arange(count), rng.integers(channels, size=count), length - max(1, length // 8)
    own = normal[rows, channel]
    spread = torch.from_numpy(np.nanstd(normal.numpy(), axis=(0, 2))[channel, None])
    noise = torch.from_numpy(rng.standard_normal(own.shape, np.float32))
    faults = torch.stack(
        [own + spread * noise[:, :1].sign(), own + spread * noise / 2, own[:, [start - 1]].expand_as(own)]
    )
    spoilt = normal.clone()
    spoilt[rows, channel, start:] = faults[rng.integers(2 + (length > 1), size=count), rows, start:]
    scores = in_batches(lambda batch: calibrated.ensemble(batch)[0], torch.cat([normal, spoilt]))
    return float(auc(np.arange(2 * count) >= count, scores.numpy()) or 0.5)
