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
from sensilla.workflow.train import check_learners, new_job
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
    new_classes = getattr(prepared.task, "classes", [])[len(getattr(original.task, "classes", [])) :]
    if new_classes and not (MEMORY in manifest.assets or news.old):
        raise SensillaError("this model keeps no memory of its classes, so to add one it needs their data as --old.")

    with stage("Learning"), torch.random.fork_rng(), hardware.threads(1):
        torch.manual_seed(options.seed)
        learner = _learner(original, report, prepared, news, strategy, device, options.seed, len(new_classes))
        trial = Trial(learner, news.examples, order(news.examples), half_life, options.evict)
        deadline, everything, found, figures = deadline.share(0.9, PACKAGING_SECONDS), len(news.examples), None, []
        if news.is_true:
            trial.run(prepared.task, original.task.knows(news.examples), deadline.share(0.45))
        weights = trial.weights(everything)
        if not news.has_targets and not learner.trains:
            found, figure = clusters.self_labelled(learner, news.examples, getattr(prepared.task, "classes", []))
            figures = [figure]
        if news.has_targets or not learner.trains:
            ensemble, memory, sample = learner.learned(weights, trial.kept_clusters, trial.fading(everything), deadline)
            forgotten = verdict.forgotten(learner, ensemble, memory, trial.kept_clusters) * trial.fading(everything)
            memory = learner.remembering(memory, sample, weights, trial.fading(everything))
        else:
            ensemble, memory, forgotten = learner.finished(), learner.memory, 0.0

    with stage("Exporting and scoring"):
        calibrated = Calibrated(ensemble, manifest.members, learner.job.objective.output_names, [], [])
        heads = {name: ensemble.get_buffer(name) for name in ("joint_weight", "joint_bias")}
        graph = None if learner.trains else with_values(original.graph.content, heads)
        predictor, parity = package(
            prepared, calibrated, manifest.reading, memory if MEMORY in manifest.assets else None, graph
        )
        judged = verdict.of(original, predictor, news, trial, strategy.part.name, forgotten, *limits)
    summary = describe(predictor) | {name: report.summary.get(name) for name in ("members", "augmentations")}
    summary |= {"examples": everything, "graph_difference": parity, "seed": options.seed} | judged.summary
    judged.summary["update"].update(new_classes=new_classes, clusters=found)
    notes = news.notes + judged.notes + [f"Learned the new class {listing(new_classes)}."] * bool(new_classes)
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
    if "gradient" in strategy.part.supports:
        check_learners(
            replace(strategy, part=replace(strategy.part, supports=("gradient",))),
            [*map(blueprint_of, manifest.members)],
        )
    if options.evict and not (news.is_true and manifest.task != "multilabel"):
        raise SensillaError("--evict needs labels of classes or of a quantity, by which to tell drift.")
    return strategy


def _prepared(original: Predictor, news: News) -> Prepared:
    manifest, spec, examples = original.file.manifest, original.spec, news.examples
    task, known = original.task.widened(examples) if news.is_true else original.task, manifest.trained_on
    for own in filter(None, (examples, news.old)):
        known = known.joined(labelled.trained_on(own, type(task), known.group))
    known = known.model_copy(update={"ranges": ranges.joined(known.ranges, ranges.of(examples.windows, spec))})
    unlabelled = None if news.has_targets else examples
    return Prepared(manifest.task, task, spec, examples, None, known, False, False, {}, [], unlabelled, news.old)


def _learner(
    original: Predictor,
    report: Report,
    prepared: Prepared,
    news: News,
    strategy: Chosen,
    device: torch.device,
    seed: int,
    new: int,
) -> Learner:
    start = Start(original, prepared.task, prepared.spec.channels)
    job, _ = new_job(prepared, CPU, start.ensemble.scaling)
    job = replace(
        job,
        strategy=strategy,
        augmentation=job.augmentation and job.augmentation.at(report["augmentations"]),
        is_first=False,
        known=job.objective.width - new if new else None,
        weights=torch.from_numpy(news.weights.astype(np.float32)),
    )
    return Learner.of(original, start, job, strategy, device, seed)
