"""Cross-validation: the whole of `fit` once for each fold, which is its test side."""

from dataclasses import replace
from typing import Any

import numpy as np

from sensilla.budget import Deadline
from sensilla.report import Report
from sensilla.runtime.predictor import Predictor
from sensilla.training.plan import Site
from sensilla.workflow import fit
from sensilla.workflow.question import Question, check_all_may_be_learned


def cross_validated(question: Question, deadline: Deadline, site: Site) -> tuple[Predictor, Report]:
    """The model that is returned is fitted on all the folds. A test side that the user chose stays out of them."""
    options, count = question.options, question.options.folds or 0
    check_all_may_be_learned(question.data, options, False, "--folds")
    plain, folds, notes = question.changed(folds=None), [], []
    for fold in range(count):
        prepared = plain.prepared(turn=(fold, count))
        share = deadline.share(1 / (count + 1 - fold))
        learned = fit.learn(plain, prepared, share, replace(site, prefix=f"fold-{fold + 1}-"))
        scored = fit.tested(prepared, learned.predictor, share)
        folds.append(
            {"held_out": prepared.split["test"]} | {side: scored.summary[side] for side in ("test", "baseline")}
        )
        notes += scored.notes + [own for own in learned.notes if own == fit.HURRIED]
    has_test = bool(options.test) or question.test_data is not None
    final = replace(plain.changed(refit=options.refit and has_test), hold_out=False)
    predictor, report = fit.fit(final, deadline, site)
    report.summary["notes"] = list(dict.fromkeys(report["notes"] + notes))
    return predictor, with_folds(report, folds, prepared.split["by"])


def with_folds(report: Report, folds: list[dict[str, Any]], by: str) -> Report:
    """Their mean is the score, unless the report has one of its own."""
    means = {side: _means([own[side] for own in folds]) for side in ("test", "baseline")}
    numbers = [name for name, own in means["test"].items() if isinstance(own, float)]
    deviations = {name: float(np.std([own["test"][name] for own in folds], ddof=1)) for name in numbers}
    found = {"by": by, "folds": folds, "mean": means["test"], "deviation": deviations, "baseline": means["baseline"]}
    summary = report.summary | {"cross_validation": found}
    if not report["test"]["n"]:
        why = f"Each of {len(folds)} folds by {by} was the test side in turn. Below is the split of the saved model."
        summary |= means | {"split": report["split"] | {"by": by, "why": why}}
    return replace(report, summary=summary)


def _means(scores: list[dict[str, Any]]) -> dict[str, Any]:
    """A figure that some fold lacks has no mean."""
    means: dict[str, Any] = {"n": sum(own["n"] for own in scores)}
    for name in [own for own, value in scores[0].items() if value is None or isinstance(value, float)]:
        values = [own.get(name) for own in scores]
        means[name] = None if None in values else float(np.mean(np.array(values)))
    return means
