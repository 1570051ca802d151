"""Scoring the saved graph, through the runtime. No torch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from sensilla.budget import NEVER, Deadline
from sensilla.data import columns, fingerprints
from sensilla.data.examples import Examples
from sensilla.data.runs import Ints, Mask, codes
from sensilla.errors import count, listing
from sensilla.options import PredictOptions
from sensilla.report import Excerpt, Report
from sensilla.runtime.graph import joined
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Outputs
from sensilla.workflow import labelled

MISTAKES, TIME_BLOCKS, MOST_GROUPS = 6, 10, 1000


@dataclass(frozen=True)
class Scored:
    summary: dict[str, Any]  # `test`, `baseline`, `details`, `groups`
    mistakes: list[Excerpt]
    notes: list[str]


def score(
    predictor: Predictor,
    examples: Examples,
    whole: bool,
    group: str | None,
    by: str | None = None,
    deadline: Deadline = NEVER,
) -> Scored:
    """`group` and `by` name the columns behind the facts `group` and `by`, where the examples have those."""
    total, task = len(examples), predictor.task
    examples, outputs = _run(predictor, examples, whole, deadline)
    truth, cut = examples.facts["truth"], examples.windows
    clusters = _clusters(examples, whole, group)
    unit = next(iter(clusters))
    scores = task.score(
        truth, outputs, list(clusters.values()), len(cut) if whole else cut.covered().total() / cut.length
    )
    notes = list(scores.notes)
    if len(examples) < total:
        notes.append(
            f"The budget ran out, so {len(examples):,} of {total:,} test examples were scored, drawn at random."
        )
    names = examples.facts["by" if by else "group" if group else "recording"]
    groups = []
    if (by or group or not whole) and names.n_unique() <= MOST_GROUPS:
        for name, index in pl.DataFrame({"name": names}).with_row_index().group_by("name").all().sort("name").rows():
            groups.append(
                {"group": name} | task.summary(truth.gather(index), {k: v[index] for k, v in outputs.items()})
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
    return Scored(summary, _worst(predictor, examples, outputs), notes)


def evaluate(predictor: Predictor, source: Any, options: PredictOptions, by: str | None) -> Report:
    """Scores what the model never learned from apart from what it did."""
    data, spec = predictor.read(source, options)
    trained_on, whole = predictor.file.manifest.trained_on, spec.hop is None
    group = columns.find(options.group, data.table.columns, "--group") if options.group else trained_on.group
    examples, notes = labelled.for_scoring(data, spec, predictor.task, group)
    group = group if "group" in examples.facts.columns else None
    learned = fingerprints.seen(trained_on.fingerprints, examples.windows, whole)
    names = examples.facts["group" if group else "recording"]
    seen = learned | (names.cast(pl.String).is_in(trained_on.groups).fill_null(False).to_numpy() if group else False)
    if seen.all() and not learned.all():
        seen = learned
        notes.append(f"Every {group} here was trained on, so the score is for new data of a known {group}.")
    if by:
        by = columns.find(by, data.table.columns, "--by")
        values = labelled.for_scoring(data, spec, predictor.task, by)[0].facts["group"]
        examples = replace(examples, facts=examples.facts.with_columns(by=values))

    summary = describe(predictor) | {"test": {"n": 0}, "baseline": {"n": 0}}
    mistakes: list[Excerpt] = []
    if not seen.all():
        scored = score(predictor, examples[~seen], whole, group, by)
        summary, mistakes, notes = summary | scored.summary, scored.mistakes, notes + scored.notes
    sides = {"train": _among(names, seen), "valid": [], "test": _among(names, ~seen)}
    if seen.any():
        known = score(predictor, examples[seen], whole, group, by).summary
        summary |= {"seen": known["test"] | {"groups": known["groups"]}}
        which = f" ({listing(sides['train'])})" if names.name == "group" else ""
        notes.append(
            f"The model was trained on {count(int(seen.sum()), 'example')} here{which}, which are scored apart."
        )
    why = "Data that the model was trained on is recognised by its content and by its group, and is scored apart."
    split = {"by": trained_on.group if names.name == "group" else "recording", **sides, "why": why}
    return Report(summary | {"split": split, "notes": notes}, mistakes)


def describe(predictor: Predictor) -> dict[str, Any]:
    spec = predictor.spec
    return {"task": predictor.file.manifest.task, "target": predictor.task.target} | spec.model_dump(exclude={"kind"})


def _among(names: pl.Series, chosen: Mask) -> list[Any]:
    return names.filter(chosen).unique().sort().head(MOST_GROUPS).to_list()


def _run(predictor: Predictor, examples: Examples, whole: bool, deadline: Deadline) -> tuple[Examples, Outputs]:
    """In random order, so that whatever a budget leaves time for is a fair sample."""
    order = np.random.default_rng(0).permutation(len(examples))
    size, batches = max(64, examples.windows.batch_size(2**19)), []
    for start in range(0, len(order), size):
        batches.append(predictor.run(examples.windows[order[start : start + size]], whole))
        if deadline.passed:
            order = order[: start + size]
            break
    back = np.argsort(order)
    return examples[order[back]], {name: values[back] for name, values in joined(batches).items()}


def _clusters(examples: Examples, whole: bool, group: str | None) -> dict[str, Ints]:
    """The units of which there are several, largest first: errors come together within one."""
    units = [("group", group), ("recording", "case" if whole else "recording")]
    found = {unit: codes(examples.facts[fact]) for fact, unit in units if unit and examples.facts[fact].n_unique() > 1}
    return found or {"block of time": np.arange(len(examples)) * TIME_BLOCKS // len(examples)}


def _worst(predictor: Predictor, examples: Examples, outputs: Outputs) -> list[Excerpt]:
    """The worst mistake of each recording first, so that neighbouring windows do not fill the page."""
    badness = predictor.task.badness(examples.facts["truth"], outputs)
    ranked = examples.facts.with_row_index().with_columns(badness=badness).filter(pl.col("badness") > 0)
    ranked = ranked.sort("badness", descending=True).sort(pl.int_range(pl.len()).over("recording"), maintain_order=True)
    index = ranked["index"].head(MISTAKES).to_numpy().astype(int)
    if not len(index):
        return []
    answers = pl.DataFrame(predictor.task.columns({name: values[index] for name, values in outputs.items()}))
    chosen = examples[index]
    about = pl.concat(
        [chosen.facts.select("truth", "recording"), chosen.table.select("start", "end"), answers], how="horizontal"
    )
    lengths = chosen.windows.end - chosen.windows.start
    signals = chosen.windows.gather(slice(None))
    return [
        Excerpt(row, signal[:, :length]) for row, signal, length in zip(about.to_dicts(), signals, lengths, strict=True)
    ]
