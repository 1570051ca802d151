"""Several labels at once, such as faults that may come together."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data import columns, store
from sensilla.data.examples import Examples, Target
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Mask, Runs, distinct_rows
from sensilla.errors import SensillaError, listing
from sensilla.options import FitOptions, joined
from sensilla.tasks import (
    TASKS,
    Figure,
    Outputs,
    Scores,
    Survey,
    Task,
    Trace,
    framing,
    matched,
    metrics,
    only_target,
    target_columns,
)
from sensilla.tasks.classify import MAX_CLASSES, Classify, listed

YES, NO = {"1", "true", "yes"}, {"0", "false", "no"}
NOTHING = {"none", "normal", "ok", ""}


@TASKS.register("multilabel", supports=("series", "cases", "table"))
class Multilabel(Task, frozen=True):
    """Which of these labels hold? Gives a calibrated probability for each."""

    labels: list[str]
    shares: list[float]  # of the training examples that have each

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        found = target_columns(data)
        return len(found) > 1 and all(map(_is_flag, found)) and not options.horizon

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        """Each row's labels as one text, such as `a|b`: from a column for each label, or from one that lists them."""
        found = target_columns(data) or [only_target(data)]
        titles = [column.name for column in found]
        if len(found) == 1 and found[0].dtype == pl.String and not _is_flag(found[0]):
            sets = {text: _listed(text) for text in store.distinct(found[0]).drop_nulls()}
            return Target(store.column(lambda own: own.replace(sets), found[0]), titles)
        if wrong := [column.name for column in found if not _is_flag(column)]:
            raise SensillaError(
                f"for multilabel each target holds 0 and 1, or one lists labels as a|b. {wrong[0]} does neither."
            )

        def combined(block: pl.DataFrame) -> pl.Series:
            marks = [
                columns.class_keys(own).is_in(YES).replace_strict({True: f"{own.name}|", False: ""}, default=None)
                for own in block
            ]
            return pl.select(pl.concat_str(marks).str.strip_suffix("|").alias(joined(titles))).to_series()

        return Target(store.column(combined, pl.DataFrame(found)), titles)

    @classmethod
    def strata(cls, data: Data, target: Target, options: FitOptions) -> Runs:
        """Each set of labels counts as its rarest one: most sets may occur only once."""
        assert target.values is not None
        runs = Runs.of(target.values)
        sets = [_split(text) for text in store.distinct(target.values).drop_nulls().sort()]
        uses = pl.Series([label for kind in runs.values[runs.values >= 0] for label in sets[kind]], dtype=pl.String)
        by_rarity = uses.alias("label").value_counts().sort("count", "label")["label"].to_list()
        rarest = [min((by_rarity.index(label) for label in own), default=len(by_rarity)) for own in sets]
        return runs.holding(np.array([*rarest, -1])[runs.values])

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        return framing.by_labels(survey)

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        return Classify.per_window(column, start, end)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        assert training.target.values is not None
        labels = sorted({label for text in training.truth.unique() for label in _split(text)})
        if not 0 < len(labels) <= MAX_CLASSES:
            raise SensillaError(f"the training data has {len(labels):,} labels, but needs from 1 to {MAX_CLASSES:,}.")
        shares = _marks(training.truth, labels).mean(axis=0).tolist()
        return cls(target=training.target.values.name, labels=labels, shares=shares), []

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        steps, frames = np.arange(256), []
        for number in range(24):
            hum, whine = number % 2, number // 2 % 2
            wave = hum * np.sin(steps / 2) + whine * np.sin(2 * steps) + rng.normal(0, 0.2, len(steps))
            frames.append(pl.DataFrame({"sound": wave, "hum": hum, "whine": whine, "recording": number}))
        return pl.concat(frames), {"target": "hum,whine", "window": 32, "hop": 16}

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["macro_f1"] >= 0.9)

    def encode(self, examples: Examples) -> Floats:
        return _marks(examples.truth, self.labels).astype(np.float32)

    def carried(self, source: Task) -> tuple[Floats, Floats] | None:
        if not isinstance(source, Multilabel):
            return None
        return matched(self.labels, source.labels), np.zeros(len(self.labels))

    def harm(self, examples: Examples, outputs: Outputs) -> Floats:
        return np.abs(outputs["probabilities"] - self.encode(examples)).sum(axis=1)

    def doubt(self, outputs: Outputs) -> Floats:
        return 1 - np.abs(2 * outputs["probabilities"] - 1).min(axis=1)

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        probabilities, names = outputs["probabilities"], pl.Series(self.labels)
        sets, which = distinct_rows(probabilities >= 0.5)
        prediction = listed("prediction", names, sets).gather(which)
        return [
            prediction,
            *(pl.Series(f"p_{name}", own) for name, own in zip(names, probabilities.T.copy(), strict=True)),
        ]

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        new = sorted({label for text in examples.truth.unique() for label in _split(text)} - set(self.labels))
        labels, truth = self.labels + new, _marks(examples.truth, self.labels + new)
        probabilities = np.pad(outputs["probabilities"], [(0, 0), (0, len(new))])
        rows = [
            {"label": name, "n": int(own.sum()), "auc_pr": metrics.average_precision(own, scores)}
            | metrics.alarm_scores(own, scores >= 0.5)
            for name, own, scores in zip(labels, truth.T, probabilities.T, strict=True)
        ]
        usual = np.tile(np.pad(self.shares, (0, len(new))) >= 0.5, (len(truth), 1))
        curves = [
            Trace(name, *metrics.precision_recall(own, scores, most=200))
            for name, own, scores in list(zip(labels, truth.T, probabilities.T, strict=True))[:12]
            if own.any()
        ]
        return Scores(
            _scores(truth, probabilities >= 0.5),
            {"name": "each label's usual state"} | _scores(truth, usual),
            {"labels": rows},
            [f"Never trained on the label {listing(new)}, which counts as missed."] if new else [],
            [Figure("Precision and recall", "As each label's threshold varies.", ("recall", "precision"), curves)],
        )

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        return _scores(_marks(examples.truth, self.labels), outputs["probabilities"] >= 0.5)


def _scores(truth: Mask, predicted: Mask) -> dict[str, Any]:
    hits, marked = (truth & predicted).sum(axis=0), truth.sum(axis=0) + predicted.sum(axis=0)
    macro = float((2 * hits[marked > 0] / marked[marked > 0]).mean()) if marked.any() else None
    return {"n": len(truth), "accuracy": float((truth == predicted).all(axis=1).mean()), "macro_f1": macro}


def _is_flag(column: pl.Series) -> bool:
    return {columns.class_key(value) for value in store.distinct(column, 8).drop_nulls()} <= YES | NO


def _listed(text: str) -> str:
    labels = {
        columns.class_key(label) for label in text.replace(";", "|").replace(",", "|").replace("+", "|").split("|")
    }
    return "|".join(sorted(labels - NOTHING))


def _split(text: str) -> list[str]:
    return text.split("|") if text else []


def _marks(truth: pl.Series, labels: list[str]) -> Mask:
    lists = truth.str.split("|")
    return np.stack([lists.list.contains(label).to_numpy() for label in labels], axis=1)
