"""Scoring the saved graph, through the runtime. No torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from sensilla.budget import NEVER, Deadline
from sensilla.data import columns, fingerprints
from sensilla.data.examples import Examples
from sensilla.data.runs import Ints, Mask, codes
from sensilla.errors import count, listing
from sensilla.options import FitOptions, PredictOptions
from sensilla.report import Excerpt, Report
from sensilla.runtime.graph import joined
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Figure, Outputs, Task
from sensilla.workflow import labelled
from sensilla.workflow.problem import check_options
from sensilla.workflow.sides import group_values

MISTAKES, TIME_BLOCKS, MOST_GROUPS = 6, 10, 1000


@dataclass(frozen=True)
class Scored:
    summary: dict[str, Any]  # `test`, `baseline`, `details`, `groups`
    mistakes: list[Excerpt]
    figures: list[Figure]
    notes: list[str]


NO_SCORE = Scored({"test": {"n": 0}, "baseline": {"n": 0}, "details": {}}, [], [], [])


def score(
    predictor: Predictor,
    examples: Examples,
    group: str | None,
    by: str | None = None,
    deadline: Deadline = NEVER,
) -> Scored:
    """`group` and `by` name the columns behind the facts `group` and `by`, where the examples have those."""
    total, (examples, outputs) = len(examples), _run(predictor, examples, deadline)
    scored = judge(predictor.task, examples, outputs, group, by)
    if len(examples) < total:
        scored.notes.append(
            f"The budget ran out, so {len(examples):,} of {total:,} test examples were scored, drawn at random."
        )
    return scored


def judge(task: Task, examples: Examples, outputs: Outputs, group: str | None, by: str | None = None) -> Scored:
    whole, notes = examples.grid.spec.hop is None, []
    if (bags := task.bags(examples)) is not None:
        index = task.telling(bags, outputs["probabilities"])
        examples, outputs = examples[index], {name: own[index] for name, own in outputs.items()}
        notes.append("The labels are for whole recordings, so each is scored by its most telling window.")
    clusters = _clusters(examples, whole, group)
    unit = next(iter(clusters))
    scores = task.score(examples, outputs, list(clusters.values()))
    names = examples.facts["by" if by else "group" if group else "recording"]
    groups = []
    if (by or group or not whole) and names.n_unique() <= MOST_GROUPS:
        for name, index in pl.DataFrame({"name": names}).with_row_index().group_by("name").all().sort("name").rows():
            groups.append(
                {"group": name} | task.summary(examples[np.array(index)], {k: v[index] for k, v in outputs.items()})
            )
    summary = {
        "test": scores.metrics,
        "baseline": scores.baseline,
        "interval_by": unit,
        "interval_units": len(np.unique(clusters[unit])),
        "by": by or group or "recording",
        "groups": groups,
        "details": scores.details,
    }
    return Scored(summary, _worst(task, examples, outputs), scores.figures, notes + scores.notes)


def evaluate(
    predictor: Predictor,
    source: Any,
    options: PredictOptions,
    by: str | None,
    audit: Callable[[Predictor, Examples], Scored] | None = None,
) -> Report:
    """Scores what the model never learned from apart from what it did. `audit` gets the former, if there is any."""
    data, spec = predictor.read(source, options)
    trained_on = predictor.file.manifest.trained_on
    group = columns.find(options.group, data.table.columns, "--group") if options.group else trained_on.group
    check_options(predictor.file.manifest.task, FitOptions(remaining=options.remaining))
    examples, notes = labelled.for_scoring(data, spec, predictor.task, group, options)
    group = group if "group" in examples.facts.columns else None
    names, (seen, is_known_group) = examples.facts["group" if group else "recording"], seen_by(predictor, examples)
    if is_known_group:
        notes.append(f"Every {group} here was trained on, so the score is for new data of a known {group}.")
    if by:
        by = columns.find(by, data.table.columns, "--by")
        values = group_values(data, by, examples.grid.signals.rows(examples.answered.start))
        examples = replace(examples, facts=examples.facts.with_columns(by=values))

    summary = describe(predictor)
    scored = NO_SCORE if seen.all() else score(predictor, examples[~seen], group, by)
    audited = audit(predictor, examples if seen.all() else examples[~seen]) if audit else Scored({}, [], [], [])
    summary, notes = summary | scored.summary | audited.summary, notes + scored.notes + audited.notes
    notes += ["The stress was put on training data, which may bear it better than new data."] * bool(
        audit and seen.all()
    )
    sides = {"train": _among(names, seen), "valid": [], "test": _among(names, ~seen)}
    if seen.any():
        own = score(predictor, examples[seen], group, by).summary
        summary |= {"seen": own["test"] | {"groups": own["groups"]}}
        which = f" ({listing(sides['train'])})" if names.name == "group" else ""
        notes.append(
            f"The model was trained on {count(int(seen.sum()), 'example')} here{which}, which are scored apart."
            + " That includes what it was given without labels." * bool(trained_on.labelled)
        )
    why = "Data that the model was trained on is recognised by its content and by its group, and is scored apart."
    split = {"by": trained_on.group if names.name == "group" else "recording", **sides, "why": why}
    return Report(summary | {"split": split, "notes": notes}, scored.mistakes, scored.figures + audited.figures)


def seen_by(predictor: Predictor, examples: Examples, with_labels: bool = False) -> tuple[Mask, bool]:
    """Which examples the model knows, by content or by group; and whether only content counts, as no group is new."""
    trained_on, kind = predictor.file.manifest.trained_on, type(predictor.task)
    trained_on, part = (with_labels and trained_on.labelled) or trained_on, labelled.learned_part(examples, kind)
    seen = learned = fingerprints.seen(trained_on.fingerprints, part, examples.grid.spec.hop is None)
    if "group" in examples.facts.columns and kind.groups_recur:
        seen = learned | examples.facts["group"].cast(pl.String).is_in(trained_on.groups).fill_null(False).to_numpy()
    return (learned, True) if seen.all() and not learned.all() else (seen, False)


def describe(predictor: Predictor) -> dict[str, Any]:
    spec, about = predictor.spec, {"task": predictor.file.manifest.task, "target": predictor.task.target}
    about |= spec.model_dump(include={"channels", "units", "rate", "window", "hop"})
    about |= spec.model_dump(include={"calendar", "per", "at", "active"}, exclude_defaults=True)
    return about | ({"window": spec.lead, "horizon": spec.span} if spec.horizon else {})


def _among(names: pl.Series, chosen: Mask) -> list[Any]:
    return names.filter(chosen).unique().sort().head(MOST_GROUPS).to_list()


def _run(predictor: Predictor, examples: Examples, deadline: Deadline) -> tuple[Examples, Outputs]:
    """In random order, so that whatever a budget leaves time for is a fair sample."""
    order = np.random.default_rng(0).permutation(len(examples))
    run = partial(predictor.run, whole=examples.grid.spec.hop is None)
    size, batches = max(64, examples.windows.batch_size(2**19)), []
    for start in range(0, len(order), size):
        batches.append(predictor.task.trial(examples[order[start : start + size]], run))
        if deadline.passed:
            order = order[: start + size]
            break
    back = np.argsort(order)
    examples, outputs = examples[order[back]], {name: values[back] for name, values in joined(batches).items()}
    return examples, predictor.task.in_sequence(examples, outputs)


def _clusters(examples: Examples, whole: bool, group: str | None) -> dict[str, Ints]:
    """The units of which there are several, largest first: errors come together within one."""
    units = [("group", group), ("recording", "case" if whole else "recording")]
    found = {unit: codes(examples.facts[fact]) for fact, unit in units if unit and examples.facts[fact].n_unique() > 1}
    return found or {"block of time": np.arange(len(examples)) * TIME_BLOCKS // len(examples)}


def _worst(task: Task, examples: Examples, outputs: Outputs) -> list[Excerpt]:
    """The worst mistake of each recording first, so that neighbouring windows do not fill the page."""
    badness = task.badness(examples, outputs)
    ranked = examples.facts.with_row_index().with_columns(badness=badness).filter(pl.col("badness") > 0)
    ranked = ranked.sort("badness", descending=True).sort(pl.int_range(pl.len()).over("recording"), maintain_order=True)
    index = ranked["index"].head(MISTAKES).to_numpy().astype(int)
    if not len(index):
        return []
    answers = pl.DataFrame(task.columns({name: values[index] for name, values in outputs.items()}))
    chosen = examples[index]
    about = pl.concat(
        [chosen.facts.select("truth", "recording"), chosen.table.select("start", "end"), answers], how="horizontal"
    )
    lengths = chosen.windows.end - chosen.windows.start
    signals = chosen.windows.gather(slice(None))
    return [
        Excerpt(row, signal[:, :length]) for row, signal, length in zip(about.to_dicts(), signals, lengths, strict=True)
    ]
