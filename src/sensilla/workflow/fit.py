"""The whole of `fit` once its question is known, from top to bottom."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from sensilla.budget import Deadline
from sensilla.data import fingerprints
from sensilla.data.examples import Examples
from sensilla.errors import count
from sensilla.formats.read import read
from sensilla.progress import stage
from sensilla.report import Report
from sensilla.runtime.predictor import Predictor
from sensilla.training import hardware
from sensilla.training.memory import Memory
from sensilla.training.plan import Site
from sensilla.workflow import change, rules
from sensilla.workflow.calibrate import Calibrated, calibrate
from sensilla.workflow.labelled import learned_part
from sensilla.workflow.package import package
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.question import Question
from sensilla.workflow.score import NO_SCORE, Scored, describe, score
from sensilla.workflow.train import Trained, train

PACKAGING_SECONDS = 4.0  # what a budget sets aside for export, which cannot be hurried
RIVAL_SHARE = 0.35  # of a budget, for the plain training that a strategy is compared with
HURRIED = "The budget cut training short. More time may give a better model."


@dataclass(frozen=True)
class Learned:
    predictor: Predictor
    summary: dict[str, Any]
    notes: list[str]
    calibrated: Calibrated | None = None


def fit(question: Question, deadline: Deadline, site: Site) -> tuple[Predictor, Report]:
    with stage("Reading"):
        prepared = question.prepared()
    share = (0.5 if question.options.refit else 1) * (1 if question.is_plain else 1 - RIVAL_SHARE)
    return conclude(question, prepared, learn(question, prepared, deadline.share(share), site), deadline, site)


def learn(question: Question, prepared: Prepared, deadline: Deadline, site: Site) -> Learned:
    """The model, from the training side alone."""
    prepared, training = replace(prepared, test=None), deadline.share(0.85, reserve=PACKAGING_SECONDS)
    trained = train(prepared, question.networks(prepared.spec), question.options, training, site, question.strategy)
    hurried = [HURRIED] * training.share(1, 0.3).passed
    with stage("Calibrating and exporting"):
        calibrated = calibrate(prepared, trained)
        predictor, parity = package(prepared, calibrated, question.data.reading, _memory(trained, calibrated))
    summary = describe(predictor) | {
        "examples": len(prepared.training),
        "members": calibrated.families,
        "augmentations": trained.job.augmentation.strengths if trained.job.augmentation else {},
        "graph_difference": parity,
        "seed": question.options.seed,
    }
    summary |= rules.describe(prepared, calibrated.ensemble)
    return Learned(predictor, summary, trained.notes + calibrated.notes + hurried, calibrated)


@hardware.threads(1)
def _memory(trained: Trained, calibrated: Calibrated) -> Memory | None:
    job = replace(trained.job, device=torch.device("cpu"))
    keeps_one = job.objective.updates and job.bags is None and calibrated.ensemble.is_joint
    return Memory.of(calibrated.ensemble, job, np.random.default_rng(0)) if keeps_one else None


def conclude(
    question: Question, prepared: Prepared, learned: Learned, deadline: Deadline, site: Site
) -> tuple[Predictor, Report]:
    """Scores the model on the test side, and refits it if that was asked for."""
    predictor, is_refitted = learned.predictor, question.options.refit
    scored = tested(prepared, predictor, deadline.share(0.2 if is_refitted else 1, reserve=0.3))
    notes = prepared.notes + learned.notes + scored.notes
    if prepared.test is not None and not question.is_plain:
        rivals = _rivals(question, prepared, deadline.share(RIVAL_SHARE if is_refitted else 1), site)
        compared, verdict = change.comparison(question.strategy.part.name, scored, rivals)
        if question.strategy.part.value.hardens:
            compared, verdict = compared | {"helped": None}, []
        learned, notes = replace(learned, summary=learned.summary | {"strategy": compared}), verdict + notes
    if is_refitted:
        again = _refit(question, prepared, deadline, replace(site, prefix="refit-"))
        predictor, own = (
            again.predictor,
            {key: again.summary[key] for key in ("members", "rules") if key in again.summary},
        )
        learned = replace(learned, summary=learned.summary | own)
        notes.append(
            "The score is that of a model which never saw the test side. The saved model then learned from everything."
        )
    summary = learned.summary | {"split": prepared.split, "refit": is_refitted} | scored.summary
    return predictor, Report(summary | {"notes": notes}, scored.mistakes, scored.figures)


def _rivals(question: Question, prepared: Prepared, deadline: Deadline, site: Site) -> dict[str, Scored]:
    """The same networks with no strategy and no further data, and the model of `--from` as it is."""
    plain = learn(question.plainly(), prepared.alone(), deadline.share(0.9), replace(site, prefix="plain-"))
    found = {"plain training": plain.predictor}
    if prepared.start and (source := Predictor(prepared.start)).spec.channels == prepared.spec.channels:
        is_alike = source.file.manifest.task == prepared.task_name and source.task.target == prepared.task.target
        found |= {"the old model": source} if is_alike else {}
    return {name: tested(prepared, own, deadline) for name, own in found.items()}


def tested(prepared: Prepared, predictor: Predictor, deadline: Deadline) -> Scored:
    if prepared.test is None:
        return NO_SCORE
    with stage("Scoring"):
        test, repeats = _without_repeats(prepared, prepared.test)
        group = prepared.trained_on.group if "group" in test.facts.columns else None
        scored = score(predictor, test, group, deadline=deadline)
    return replace(scored, notes=repeats + scored.notes)


def _without_repeats(prepared: Prepared, test: Examples) -> tuple[Examples, list[str]]:
    """A copied file must not put the same signal on both sides of a drawn split."""
    known = prepared.trained_on.labelled or prepared.trained_on
    seen = fingerprints.seen(known.fingerprints, learned_part(test, type(prepared.task)), prepared.spec.hop is None)
    if not seen.any():
        return test, []
    repeats = f"{int(seen.sum()):,} of {count(len(test), 'test example')} repeat training data exactly"
    if prepared.drawn and not seen.all() and not prepared.task.looks_back:
        return test[~seen], [f"{repeats}, and are left out of the score."]
    return test, [f"{repeats}, which flatters the score."]


def _refit(question: Question, scored: Prepared, deadline: Deadline, site: Site) -> Learned:
    """The same windows and channels, learned from every side."""
    data, spec, hop = question.data, scored.spec, scored.spec.hop
    if question.test_data is not None:
        sources = [data.source[0], question.test_data.source[0]]
        items = [item for source in sources for item in (source if isinstance(source, list | tuple) else [source])]
        data = replace(read(items, data.source[1]), reading=data.reading)
    same = {
        "window": str(spec.window - spec.horizon),
        "hop": question.options.hop or (str(hop) if hop and spec.is_plain else None),
    }
    everything = replace(data, reading=data.reading.model_copy(update={} if hop else {"layout": "cases"}))
    question = replace(question.changed(**same, test=None, valid=None, train=None), hold_out=False)
    question = replace(question, sources=replace(question.sources, test_data=None))
    return learn(replace(question, data=data), replace(question, data=everything).prepared(), deadline, site)
