"""The updated model beside the old one, on data that neither had learned, and the refusal of one that is worse."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sensilla.data.examples import Examples
from sensilla.errors import SensillaError, count
from sensilla.online.news import News, is_known
from sensilla.online.trial import Step, Trial
from sensilla.runtime.graph import joined
from sensilla.runtime.predictor import Predictor
from sensilla.workflow import change
from sensilla.workflow.score import NO_SCORE, Scored, judge, score

WORSE = "the updated model is refused:"
CHECK = "Check the labels."
DRIFT = "If the old answers no longer hold, give --evict error or --fade."


def of(old: Predictor, new: Predictor, news: News, trial: Trial, most: float, most_forgotten: float) -> Scored:
    strategy, forgot = trial.learner.strategy.part.name, trial.forgotten
    group = old.file.manifest.trained_on.group if "group" in news.examples.facts.columns else None
    steps = [_step(old, new, news.examples[own.index], own) for own in trial.steps]
    examples, scored = (
        (news.test, _score(new, news.test, group)) if news.test else _in_turn(old, new, news, trial, group)
    )
    advice = DRIFT if trial.half_life == math.inf else ""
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
    if forgot > most_forgotten:
        raise SensillaError(
            f"{WORSE} the new data contradicts {forgot:.1%} of what it remembers, past --max-forgetting. "
            f"Nothing was written. {CHECK} {DRIFT}"
        )
    evicted = int((~trial.kept_clusters).sum()), int((~trial.kept_examples).sum())
    if any(step["drift"] for step in steps):
        dropped = f"Evicted {count(evicted[0], 'old cluster')} and {count(evicted[1], 'earlier example')}."
        notes.append(f"The data has drifted from what the model knew. {dropped if trial.evict else advice}".strip())
    if not examples:
        why = "The examples are too few, or were all learned before" if news.is_true else "There are no labels"
        notes.append(f"{why}, so it is unknown whether this helped. Give labelled --test-data.")
    summary["update"] = {"strategy": strategy, "checks": checks, "steps": steps, "forgotten": forgot}
    summary["split"] = _split(news, examples, group)
    return replace(scored, summary=scored.summary | summary, notes=notes + scored.notes)


def _score(predictor: Predictor, examples: Examples, group: str | None) -> Scored:
    return score(predictor, examples, group if "group" in examples.facts.columns else None)


def _in_turn(
    old: Predictor, new: Predictor, news: News, trial: Trial, group: str | None
) -> tuple[Examples | None, Scored]:
    """The answers of every step before which something had been learned."""
    if not (steps := [own for own in trial.steps if own.has_learned]):
        return None, NO_SCORE
    index, outputs = np.concatenate([own.index for own in steps]), joined([own.outputs for own in steps])
    order = np.argsort(index)
    if not len(order := order[~is_known(old, news.examples[index[order]])]):
        return None, NO_SCORE
    examples = news.examples[index[order]]
    return examples, judge(new.task, examples, {name: own[order] for name, own in outputs.items()}, group)


def _step(old: Predictor, new: Predictor, examples: Examples, step: Step) -> dict[str, Any]:
    was = old.task.summary(examples, old.run(examples.windows, examples.grid.spec.hop is None))
    name = change.measure(now := new.task.summary(examples, step.outputs)) or "n"
    return {"n": len(examples), "measure": name, "before": was[name], "after": now[name], "drift": step.has_drifted}


def _checked(before: Scored, after: Scored, most: float, where: str, advice: str) -> dict[str, Any]:
    was, now = before.summary["test"], after.summary["test"]
    name = change.measure(was) or "n"
    if (lost := change.loss(name, was[name], now[name])) > 1.001 / was["n"]:  # one example says nothing
        change.check({name: lost}, most, WORSE, advice, where)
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
