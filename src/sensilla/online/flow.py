"""The whole of `update`, from top to bottom."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sensilla.budget import Deadline
from sensilla.data import ranges
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, listing
from sensilla.export.onnx import with_values
from sensilla.objectives import OBJECTIVES
from sensilla.online import clusters, verdict
from sensilla.online.learner import CPU, Learner
from sensilla.online.news import News, gathered, order
from sensilla.online.trial import Trial
from sensilla.options import UpdateOptions, samples
from sensilla.progress import stage
from sensilla.report import Report
from sensilla.runtime.modelfile import MEMORY
from sensilla.runtime.predictor import Predictor
from sensilla.strategies import Chosen, chosen
from sensilla.training import hardware
from sensilla.workflow import change, labelled
from sensilla.workflow.calibrate import Calibrated
from sensilla.workflow.extras import Sources
from sensilla.workflow.fit import PACKAGING_SECONDS
from sensilla.workflow.package import package
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.restore import blueprint_of
from sensilla.workflow.score import describe
from sensilla.workflow.train import new_job
from sensilla.workflow.transfer import Start


def update(
    original: Predictor, report: Report, source: Any, options: UpdateOptions, sources: Sources, deadline: Deadline
) -> tuple[Predictor, Report]:
    manifest, device = original.file.manifest, hardware.choose_device(options.device)
    limits = change.allowed(options.max_drop), change.allowed(options.max_forgetting, "--max-forgetting")
    half_life = _half_life(options.fade, original.spec)
    if not OBJECTIVES[manifest.task].value.updates or getattr(original.task, "background", None) is not None:
        raise SensillaError("update is for models that classify or regress windows. Use fit --from MODEL for this one.")
    with stage("Reading"):
        news = gathered(original, source, options, sources)
    strategy, prepared = _strategy(original, news, options), _prepared(original, news)
    classes = getattr(prepared.task, "classes", [])
    new_classes, has_memory = classes[len(manifest.outputs.get("classes", [])) :], MEMORY in manifest.assets
    if nameless := [name for name in new_classes if not re.search(r"\w", str(name))]:
        raise SensillaError(f"{listing(nameless)} would become a class. Leave a label empty where you cannot tell.")
    if new_classes and not (has_memory or news.old):
        raise SensillaError("this model keeps no memory of its classes, so to add one it needs their data as --old.")

    with stage("Learning"), torch.random.fork_rng(), hardware.threads(1):
        torch.manual_seed(options.seed)
        start, deadline = Start(original, prepared.task, prepared.spec.channels), deadline.share(0.9, PACKAGING_SECONDS)
        job, _ = new_job(prepared, CPU, start.ensemble.scaling)
        job = replace(
            job,
            strategy=strategy,
            augmentation=job.augmentation and job.augmentation.at(report["augmentations"]),
            is_first=False,
            known=len(classes) - len(new_classes) if new_classes else None,
            weights=torch.from_numpy(news.weights.astype(np.float32)),
        )
        learner = Learner.of(start, job, strategy, device, options.seed)
        trial = Trial(learner, news.examples, order(news.examples), half_life, options.evict)
        is_guessed = not (news.has_targets or learner.trains)
        found, figures = clusters.self_labelled(learner, news.examples, classes) if is_guessed else ([], [])
        if news.is_true:
            trial.run(prepared.task, original.task.knows(news.examples), deadline.share(0.45))
        ensemble, memory = trial.concluded(deadline)

    with stage("Exporting and scoring"):
        calibrated = Calibrated(ensemble, manifest.members, job.objective.output_names, [], [])
        heads = {name: ensemble.get_buffer(name) for name in ("joint_weight", "joint_bias")}
        graph = None if learner.trains else with_values(original.graph.content, heads)
        predictor, parity = package(prepared, calibrated, manifest.reading, memory if has_memory else None, graph)
        judged = verdict.of(original, predictor, news, trial, *limits)
    judged.summary["update"].update(new_classes=new_classes, clusters=found)
    summary = describe(predictor) | {name: report.summary.get(name) for name in ("members", "augmentations")}
    summary |= {"examples": len(news.examples), "graph_difference": parity, "seed": options.seed} | judged.summary
    added = f"Learned the new class {listing(new_classes)}. If that is a misspelling, mend it and update again."
    notes = [added] * bool(new_classes) + news.notes + judged.notes
    return predictor, Report(summary | {"notes": notes}, judged.mistakes, figures + judged.figures)


def _half_life(text: str | None, spec: WindowSpec) -> float:
    """In examples."""
    if not text:
        return math.inf
    return samples(text, spec.rate, "--fade") / ((spec.hop or spec.window) if re.search("[a-zA-Z]", text) else 1)


def _strategy(original: Predictor, news: News, options: UpdateOptions) -> Chosen:
    manifest = original.file.manifest
    given = ["from", *["old"] * bool(news.old), *["unlabelled"] * (not news.has_targets)]
    strategy = chosen(options.strategy, "update", manifest.task, given)
    learners = {blueprint_of(own).family.recipe.learner for own in manifest.members}
    if "gradient" in strategy.part.supports and "gradient" not in learners:
        raise SensillaError(
            f"--strategy {strategy.part.name} trains encoders, and this model's are fixed. Leave it out."
        )
    if options.fade and "gradient" in strategy.part.supports and not news.has_targets:
        raise SensillaError(f"--fade does not apply: --strategy {strategy.part.name} replaces what it measures.")
    if options.evict and not (news.is_true and manifest.task != "multilabel"):
        raise SensillaError("--evict needs labels of classes or of a quantity, by which to tell drift.")
    return strategy


def _prepared(original: Predictor, news: News) -> Prepared:
    manifest, spec, examples = original.file.manifest, original.spec, news.examples
    task, known = original.task.widened(examples) if news.is_true else original.task, manifest.trained_on
    for own in filter(None, (examples, news.old)):
        known = known.joined(labelled.trained_on(own, type(task), known.group), news.has_targets or own is news.old)
    known = known.model_copy(update={"ranges": ranges.joined(known.ranges, ranges.of(examples.windows, spec))})
    unlabelled = None if news.has_targets else examples
    return Prepared(manifest.task, task, spec, examples, None, known, False, False, {}, [], unlabelled, news.old)
