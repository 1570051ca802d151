"""The whole of `compress`, from top to bottom."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from sensilla.budget import Deadline
from sensilla.compress.lessons import Lessons
from sensilla.compress.limits import candidates
from sensilla.compress.mixes import Workshop
from sensilla.errors import SensillaError
from sensilla.objectives import OBJECTIVES
from sensilla.options import CompressOptions
from sensilla.progress import stage
from sensilla.report import Report
from sensilla.runtime.cost import Cost
from sensilla.runtime.predictor import Predictor
from sensilla.training import hardware
from sensilla.workflow import change
from sensilla.workflow.calibrate import Calibrated
from sensilla.workflow.fit import PACKAGING_SECONDS
from sensilla.workflow.package import package
from sensilla.workflow.restore import restore
from sensilla.workflow.resume import resume
from sensilla.workflow.score import describe, score
from sensilla.workflow.train import held_out, new_job

LEAST_SAVING = 0.9


def compress(
    original: Predictor, report: Report, source: Any, options: CompressOptions, deadline: Deadline, test_source: Any
) -> tuple[Predictor, Report]:
    limit, most, rng = Cost.allowed(options), change.allowed(options.max_drop), np.random.default_rng(options.seed)
    device = hardware.choose_device(options.device)
    manifest, ensemble = original.file.manifest, restore(original)
    with stage("Reading"):
        prepared = resume(original, source, options, test_source)
    assert prepared.test is not None
    with torch.random.fork_rng(), hardware.threads(1):
        torch.manual_seed(options.seed)
        job, _ = new_job(prepared, device, scaling=ensemble.scaling)
        held = held_out(job, rng, perturbed=prepared.shares_recordings)
        job = replace(job, augmentation=job.augmentation and job.augmentation.at(report["augmentations"]))
        names = OBJECTIVES[manifest.task].value(original.task, original.spec).output_names
        before = Calibrated(restore(original), manifest.members, names, report["members"], [])
        shop = Workshop(prepared, before, Lessons.of(job, rng), held, rng, deadline, options.effort)
        with stage("Sizing"):
            mixes = candidates(shop, options, limit)
        training = deadline.share(0.9, reserve=PACKAGING_SECONDS)
        made = [shop.make(mix, training.share(1 / (len(mixes) - place))) for place, mix in enumerate(mixes)]
    mix, best = min(zip(mixes, made, strict=True), key=lambda pair: pair[1].error)

    with stage("Exporting and scoring"):
        predictor, parity = package(prepared, best.calibrated, manifest.reading)
        group = prepared.trained_on.group if "group" in prepared.test.facts.columns else None
        old, new = (score(own, prepared.test, group) for own in (original, predictor))
        costs = [Cost.of(own.graph) for own in (original, predictor)]
    losses = change.losses(old, new, original, predictor, prepared.test)
    advice = "Ask for less, or allow it with --max-drop."
    change.check(losses, most, f"{' '.join(mix.words)} gives {costs[1]}, but", advice)
    if not costs[1].within(limit):
        raise SensillaError(f"{' '.join(mix.words)} came to {costs[1]}, which is past the limit. No model was written.")
    notes = prepared.notes + best.calibrated.notes + new.notes
    if not mix.words:
        notes.append("The model was already within the limits, and is unchanged.")
    elif costs[1].size > LEAST_SAVING * costs[0].size:
        notes.append(f"This gives {costs[1]}, where the original has {costs[0]}: it saves little space, or none.")
    compression = {
        "methods": mix.words,
        "trained_rounding": best.trained_rounding,
        "before": asdict(costs[0]) | old.summary["test"],
        "after": asdict(costs[1]) | new.summary["test"],
        "drops": losses,
        "tried": [{"methods": own.words, "valid_error": result.error} for own, result in zip(mixes, made, strict=True)],
    }
    summary = describe(predictor) | {
        "examples": len(prepared.training),
        "members": best.calibrated.families,
        "augmentations": report["augmentations"],
        "graph_difference": parity,
        "seed": options.seed,
        "split": prepared.split,
        "compression": compression,
    }
    return predictor, Report(summary | new.summary | {"notes": notes}, new.mistakes, new.figures)
