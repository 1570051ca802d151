"""The updated model beside the old one, on data that neither had learned, and the refusal of one that is worse."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sensilla.data.examples import Examples
from sensilla.errors import SensillaError, count
from sensilla.objectives.model import Ensemble
from sensilla.online import heads
from sensilla.online.learner import Learner
from sensilla.online.news import News, is_known
from sensilla.online.trial import Trial
from sensilla.runtime.graph import joined
from sensilla.runtime.predictor import Predictor
from sensilla.training.memory import Memory
from sensilla.workflow import change
from sensilla.workflow.score import NO_SCORE, Scored, judge, score

WORSE = "the updated model is refused:"
CHECK = "Check the labels."
DRIFT = "If the old answers no longer hold, give --evict error or --fade."


@torch.no_grad()
def forgotten(learner: Learner, ensemble: Ensemble, memory: Memory, kept: Tensor) -> float:
    """The share of the remembered data whose class has lost half of its lead. A cluster's mean is its easiest case."""
    if learner.job.targets.ndim > 1 or not len(memory.counts):
        return 0.0
    was, now = (
        heads.recalled(own, clusters) + own.decision.get_buffer("offsets")
        for own, clusters in [(learner.ensemble, learner.memory.only(kept)), (ensemble, memory)]
    )
    top = was.argmax(dim=1, keepdim=True)
    known = (own[:, : learner.job.known] for own in (was, now))  # a new class may come as near as it likes
    before, after = (own.gather(1, top)[:, 0] - own.scatter(1, top, -torch.inf).amax(dim=1) for own in known)
    return float(memory.counts[(after < before / 2) | (now.argmax(dim=1) != top[:, 0])].sum() / memory.counts.sum())


def of(
    old: Predictor,
    new: Predictor,
    news: News,
    trial: Trial,
    strategy: str,
    forgot: float,
    most: float,
    most_forgotten: float,
) -> Scored:
    group = old.file.manifest.trained_on.group if "group" in news.examples.facts.columns else None
    steps = [_step(old, new, news.examples[index], outputs) | {"drift": drift} for index, outputs, drift in trial.steps]
    examples, scored = (
        (news.test, _score(new, news.test, group)) if news.test else _in_turn(old, new, news, trial, group)
    )
    checks, summary, notes = {}, dict[str, Any](), list[str]()
    if examples:
        before = _score(old, examples, group)
        checks["held-out data"] = _checked(before, scored, most, "on held-out data", f"{CHECK} See --max-drop.")
        summary["strategy"], notes = change.comparison(strategy, scored, {"the old model": before})
    familiar = news.test[known] if news.test and not (known := old.task.knows(news.test)).all() else None
    for name, own in {"old classes": familiar, "old data": news.old_test}.items():
        if own:
            pair = _score(old, own, None), _score(new, own, None)
            checks[name] = _checked(*pair, most_forgotten, f"on {name}", f"{CHECK} See --max-forgetting.")
    if forgot > most_forgotten and trial.kept_clusters.all():  # after an eviction, the rest may well be out of date
        raise SensillaError(
            f"{WORSE} the new data contradicts {forgot:.0%} of what it remembers, past --max-forgetting. "
            f"Nothing was written. {CHECK} {DRIFT}"
        )
    evicted = int((~trial.kept_clusters).sum()), int((~trial.kept_examples).sum())
    if any(step["drift"] for step in steps):
        dropped = f"Evicted {count(evicted[0], 'old cluster')} and {count(evicted[1], 'earlier example')}."
        notes.append(f"The data has drifted from what the model knew. {dropped if trial.evict else DRIFT}")
    if not examples:
        notes.append("Nothing could be scored, so it is unknown whether this helped. Give labelled --test-data.")
    summary["update"] = {"strategy": strategy, "checks": checks, "steps": steps, "forgotten": forgot}
    summary["split"] = _split(news, examples, group)
    return replace(scored, summary=scored.summary | summary, notes=notes + scored.notes)


def _score(predictor: Predictor, examples: Examples, group: str | None) -> Scored:
    return score(predictor, examples, group if "group" in examples.facts.columns else None)


def _in_turn(
    old: Predictor, new: Predictor, news: News, trial: Trial, group: str | None
) -> tuple[Examples | None, Scored]:
    """The answers of every step but the first, which are the old model's."""
    if len(trial.steps) < 2:
        return None, NO_SCORE
    index, outputs = (
        np.concatenate([own for own, _, _ in trial.steps[1:]]),
        joined([own for _, own, _ in trial.steps[1:]]),
    )
    order = np.argsort(index)
    if not len(order := order[~is_known(old, news.examples[index[order]])]):
        return None, NO_SCORE
    examples = news.examples[index[order]]
    return examples, judge(new.task, examples, {name: own[order] for name, own in outputs.items()}, group)


def _step(old: Predictor, new: Predictor, examples: Examples, outputs: Any) -> dict[str, Any]:
    was = old.task.summary(examples, old.run(examples.windows, examples.grid.spec.hop is None))
    name = change.measure(now := new.task.summary(examples, outputs)) or "n"
    return {"n": len(examples), "measure": name, "before": was[name], "after": now[name]}


def _checked(before: Scored, after: Scored, most: float, where: str, advice: str) -> dict[str, Any]:
    was, now = before.summary["test"], after.summary["test"]
    name = change.measure(was) or "n"
    # Among few examples, one that goes the other way says nothing.
    change.check({name: change.loss(name, was[name], now[name])}, max(most, 1 / was["n"]), WORSE, advice, where)
    return {"n": was["n"], "measure": name, "before": was[name], "after": now[name]}


def _split(news: News, tested: Examples | None, group: str | None) -> dict[str, Any]:
    fact = "group" if group and (not tested or "group" in tested.facts.columns) else "recording"
    train, test = (
        own.facts[fact].drop_nulls().unique().sort().head(1000).to_list() if own else []
        for own in (news.examples, tested)
    )
    is_shared, unit = bool(set(train) & set(test)), group if fact == "group" else "recording"
    if news.test:
        why = "You chose the test side, and none of it was learned."
    else:
        why = "Test, then train: each part was answered before it was learned. The saved model has learned them all."
    why += f" The score is for later data of a known {unit}." * is_shared
    return {
        "by": "time" if is_shared else unit,
        "train": train,
        "valid": [],
        "test": test,
        "why": why if tested else "Nothing was held out.",
    }
