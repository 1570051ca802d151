"""Classification: one class for each window."""

import itertools
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from sensilla.data import columns, store
from sensilla.data.examples import Examples, Target
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Mask, Runs, changes, codes, distinct_rows, picked
from sensilla.data.spec import WindowSpec
from sensilla.data.splits import TRAIN
from sensilla.errors import SensillaError, count, listing, unknown
from sensilla.options import FitOptions, alarm_rate
from sensilla.tasks import TASKS, Outputs, Scores, Survey, Task, framing, matched, metrics, only_target, target_columns

MAX_CLASSES, MAX_NUMBERED_CLASSES, RARE = 1000, 100, 10
MOST_INSTANTS = 0.1  # of the rows


def holds_classes(column: pl.Series) -> bool:
    if not column.dtype.is_numeric():
        return True
    return len(store.distinct(column, MAX_NUMBERED_CLASSES)) <= (
        MAX_NUMBERED_CLASSES if columns.is_whole(column) else 8
    )


@TASKS.register("classify", supports=("series", "cases", "table"))
class Classify(Task, frozen=True):
    """Which class is this? Gives calibrated probabilities and a 90% prediction set."""

    classes: list[bool] | list[int] | list[float] | list[str]
    counts: list[int]  # training examples of each class
    positive: int | None = None  # the class that raises an alarm
    false_alarms: float | None = None  # the share of other examples that may
    background: int | None = None  # the class of all but some moments of a recording, whatever its label

    options: ClassVar[tuple[str, ...]] = ("at", "active", "positive", "false_alarms")

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        found = target_columns(data)
        return len(found) == 1 and holds_classes(found[0]) and not (options.horizon or options.cap or options.gap)

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        column = only_target(data)
        if len(store.distinct(column, MAX_CLASSES)) > MAX_CLASSES:
            raise SensillaError(
                f"{column.name} has more classes than the limit of {MAX_CLASSES:,}. See --task regress."
            )
        column, others = columns.in_one_spelling(column)
        pairs = listing(f"{name!r} as {first!r}" for name, first in others.items())
        return Target(column, [column.name], [f"Read the class {pairs}."] if others else [])

    @classmethod
    def strata(cls, data: Data, target: Target, options: FitOptions) -> Runs:
        assert target.values is not None
        kinds = Runs.of(target.values)
        if kinds.values.max() < 1:  # before a split fails on it less clearly
            cls.of_classes(store.distinct(target.values).drop_nulls().alias(target.values.name))
        return kinds

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        """Labels on lone rows, such as heartbeats, mark instants."""
        assert target.values is not None
        marked = Runs.where(target.values.is_not_null())
        lengths = marked.lengths[marked.values]
        are_lone = np.median(lengths) == 1 and lengths.sum() <= MOST_INSTANTS * marked.size
        if options.at or (are_lone and data.layout == "series"):
            return {"at": options.at or '"{}" is not null'.format(target.values.name.replace('"', '""'))}
        return {}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        if (instants := survey.grid.anchors) is None:
            return framing.by_labels(survey)
        framing.require_series(survey)
        instants = instants[survey.pool.runs(survey.pool.side >= TRAIN)[instants]]
        if len(instants) < 2:
            raise SensillaError(f"fewer than two training rows match {survey.grid.spec.at!r}. See --at.")
        # About the time from one instant to the next.
        spacing = min(1.4 * np.median(np.diff(instants)), framing.LONGEST_CHOSEN_WINDOW)
        window = framing.given(survey, "window") or framing.power_of_two(spacing, least=16)
        return {"window": window, "hop": 1, "lead": window // 2, "trail": (window - 1) // 2, "pads": True}

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        """The majority class. 'No label' takes part in the vote."""
        kinds, chosen = Runs.of(column), start.copy()
        mixed = np.flatnonzero(kinds.place(start) != kinds.place(end - 1))
        best = np.zeros(len(mixed), np.int64)
        for kind in np.unique(kinds.values)[::-1] if len(mixed) else []:
            votes = kinds.holding(kinds.values == kind).total(start[mixed], end[mixed])
            chosen[mixed[votes > best]] = kinds.low[np.argmax(kinds.values == kind)]
            best = np.maximum(best, votes)
        return column.gather(chosen)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        assert training.target.values is not None
        task, notes = cls.of_classes(training.truth.alias(training.target.values.name))
        if not (options.positive or options.false_alarms):
            return task, notes
        keys, spec = [columns.class_key(name) for name in task.classes], training.grid.spec
        wanted = columns.class_key(options.positive or next((key for key in keys if key in ("1", "true")), ""))
        if wanted not in keys:
            raise unknown(
                "class", options.positive or "", map(str, task.classes), "--positive names the class to alarm on"
            )
        share, is_timed = alarm_rate(options.false_alarms or "1%")
        if is_timed and not (spec.rate and spec.hop and not spec.at):
            raise SensillaError(
                f"--false-alarms {options.false_alarms} needs windows at a known rate. Give a share, such as 1%."
            )
        share *= (spec.hop or 1) / (spec.rate or 1) if is_timed else 1
        if share * (others := sum(task.counts) - task.counts[keys.index(wanted)]) < 3:
            notes.append(
                f"With {count(others, 'example')} of other classes, the alarm threshold is a rough extrapolation."
            )
        return task.model_copy(update={"positive": keys.index(wanted), "false_alarms": min(share, 0.5)}), notes

    @classmethod
    def of_classes(cls, truth: pl.Series) -> tuple[Self, list[str]]:
        classes, counts = (column.to_list() for column in truth.alias("class").value_counts().sort("class"))
        if len(classes) < 2:
            raise SensillaError(
                f"the training data has only one class of {truth.name}: {classes[0]!r}. A classifier needs two. "
                "Check --where and the split, and that --window and --hop are shorter than the classes last."
            )
        rare = [f"{name} ({number})" for name, number in zip(classes, counts, strict=True) if number < RARE]
        notes = [f"Few training examples of {listing(rare)}: expect unsteady results for them."] if rare else []
        return cls(target=truth.name, classes=classes, counts=counts), notes

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        time = np.arange(256)
        recordings = [
            pl.DataFrame({
                "a": np.sin(time * 2 * np.pi / period + rng.uniform(0, 7)) + rng.normal(0, 0.2, len(time)),
                "b": rng.normal(1000, 5, len(time)),
            }).with_columns(subject=subject, wave=pl.lit(wave), recording=pl.lit(f"{subject} {wave}"))
            for subject in range(6)
            for wave, period in [("slow", 24), ("quick", 4), ("middle", 10)]
        ]  # fmt: skip
        return pl.concat(recordings), {"target": "wave", "group": "subject", "window": 32, "hop": 16}

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["accuracy"] >= 0.9)

    def knows(self, examples: Examples) -> Mask:
        return self._indexed(examples.truth)[0] < len(self.classes)

    def encode(self, examples: Examples) -> Ints:
        return self._indexed(examples.truth)[0]

    def carried(self, source: Task) -> tuple[Floats, Floats] | None:
        """A new class begins as the mean of the old ones, and so never wins."""
        if type(source) is not type(self) or not (same := matched(self.classes, source.classes)).any():
            return None
        return np.where(same.any(axis=1, keepdims=True), same, 1 / same.shape[1]), np.zeros(len(same))

    def widened(self, examples: Examples) -> Self:
        """New classes come last, so that the old ones keep their numbers."""
        index, names = self._indexed(examples.truth)
        if len(names) > MAX_CLASSES:
            raise SensillaError(f"{self.target} would have more classes than the limit of {MAX_CLASSES:,}.")
        counts = np.bincount(index, minlength=len(names)) + np.pad(self.counts, (0, len(names) - len(self.counts)))
        names = names if len(set(map(type, names))) == 1 else list(map(str, names))
        return self.model_copy(update={"classes": names, "counts": counts.tolist()})

    def bags(self, examples: Examples) -> Ints | None:
        if self.background is None:
            return None
        return examples.facts.select(pl.struct("recording", "truth").rle_id()).to_series().to_numpy().astype(int)

    def telling(self, bags: Ints, scores: Floats) -> Ints:
        """The one that is least like the background."""
        lead = np.delete(scores, self.background or 0, axis=1).max(axis=1) - scores[:, self.background]
        order = np.lexsort((-lead, bags))
        return np.sort(order[changes(bags[order])])

    def doubt(self, outputs: Outputs) -> Floats:
        """The second class's probability, as a share of the first's."""
        second, first = np.sort(outputs["probabilities"], axis=1)[:, -2:].T
        return second / first

    def merge(self, outputs: Outputs, firsts: Ints) -> Outputs:
        total = np.add.reduceat(outputs["probabilities"], firsts)
        probabilities = total / total.sum(axis=1, keepdims=True)
        candidates = np.logical_or.reduceat(outputs["candidates"], firsts)
        candidates[np.arange(len(firsts)), probabilities.argmax(axis=1)] = True
        merged = {"probabilities": probabilities, "candidates": candidates, "prediction": probabilities.argmax(axis=1)}
        return merged | ({"alarm": np.logical_or.reduceat(outputs["alarm"], firsts)} if "alarm" in outputs else {})

    @cached_property
    def _names(self) -> pl.Series:
        return pl.Series("prediction", self.classes)

    @cached_property
    def _every_set(self) -> pl.Series:
        sets = np.unpackbits(np.arange(2 ** len(self.classes), dtype=np.uint8)[:, None], axis=1, bitorder="little")
        return listed("candidates", self._names, sets[:, : len(self.classes)] > 0)

    def _candidates(self, chosen: Mask) -> pl.Series:
        if len(self.classes) <= 8:  # a look-up, as a stream asks for a few rows again and again
            return picked(self._every_set, np.packbits(chosen, axis=1, bitorder="little")[:, 0])
        sets, which = distinct_rows(chosen)
        return picked(listed("candidates", self._names, sets), which)

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        probabilities = outputs["probabilities"].T.copy()
        return [
            picked(self._names, outputs["prediction"]),
            pl.Series("confidence", probabilities.max(axis=0)),
            self._candidates(outputs["candidates"]),
            *(pl.Series(f"p_{name}", values) for name, values in zip(self.classes, probabilities, strict=True)),
            *([pl.Series("alarm", outputs["alarm"])] if "alarm" in outputs else []),
        ]

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        cut = examples.windows
        independent = cut.covered().total() / cut.length if examples.grid.spec.hop else len(cut)
        return self.score_classes(examples.truth, outputs, clusters, independent)

    def score_classes(self, truth: pl.Series, outputs: Outputs, clusters: list[Ints], independent: float) -> Scores:
        """`independent` counts the examples as if none overlapped."""
        actual, names = self._indexed(truth)
        probabilities, predicted = outputs["probabilities"], outputs["prediction"]
        right, confidence = predicted == actual, probabilities.max(axis=1)
        confusion = metrics.confusion(actual, predicted, len(names))
        commonest = np.full(len(actual), np.argmax(self.counts))
        reliability = metrics.reliability(confidence, right)
        figures: dict[str, Any] = self.brief(truth, outputs) | {
            "accuracy_interval": metrics.proportion_interval(right, clusters, independent),
            "macro_f1": metrics.macro_f1(confusion),
            "auc": metrics.macro_auc(actual, probabilities),
            "log_loss": float(-np.log(np.maximum(_of_truth(probabilities, actual), 1e-7)).mean()),
            "calibration_error": sum(b["n"] * abs(b["accuracy"] - b["confidence"]) for b in reliability) / len(actual),
            "set_size": float(outputs["candidates"].sum(axis=1).mean()),
        }
        if "alarm" in outputs:
            alarms = metrics.alarm_scores(actual == self.positive, outputs["alarm"])
            figures |= {name: alarms[name] for name in ("f1", "false_alarm_rate", "missed_alarm_rate")}
        baseline = {
            "name": f"always {self.classes[commonest[0]]}",
            "n": len(actual),
            "accuracy": float((commonest == actual).mean()),
            "macro_f1": metrics.macro_f1(metrics.confusion(actual, commonest, len(names))),
            "auc": 0.5,
        }
        by_class = [{"class": name} | row for name, row in zip(names, metrics.per_class(confusion), strict=True)]
        details = {"classes": by_class, "confusion": confusion.tolist(), "reliability": reliability}
        return Scores(figures, baseline, details, self._notes(by_class, figures["coverage"]))

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        return self.brief(examples.truth, outputs)

    def brief(self, truth: pl.Series, outputs: Outputs) -> dict[str, Any]:
        actual = self._indexed(truth)[0]
        return {
            "n": len(actual),
            "accuracy": float((outputs["prediction"] == actual).mean()),
            "coverage": float(_of_truth(outputs["candidates"], actual).mean()),
        }

    def harm(self, examples: Examples, outputs: Outputs) -> Floats:
        """The odds against the true class, which unlike its probability do not round to certainty."""
        others = outputs["probabilities"] * (np.arange(len(self.classes)) != self.encode(examples)[:, None])
        return others.sum(axis=1) / (_of_truth(outputs["probabilities"], self.encode(examples)) + 1e-30)

    def badness(self, examples: Examples, outputs: Outputs) -> Floats:
        return outputs["probabilities"].max(axis=1) * (outputs["prediction"] != self.encode(examples))

    def _indexed(self, truth: pl.Series) -> tuple[Ints, list[Any]]:
        """Class numbers, and the names that they index: the model's classes, then any that it never met."""
        names: list[Any] = list(self.classes)
        index = {columns.class_key(name): place for place, name in enumerate(names)}
        present = truth.unique().sort().to_list()
        for name in present:
            if columns.class_key(name) not in index:
                index[columns.class_key(name)] = len(names)
                names.append(name)
        return np.array([index[columns.class_key(name)] for name in present])[codes(truth)], names

    def _notes(self, by_class: list[dict[str, Any]], coverage: float) -> list[str]:
        known, new = by_class[: len(self.classes)], by_class[len(self.classes) :]
        notes = []
        if new:
            errors = count(sum(row["n"] for row in new), "example")
            notes.append(
                f"Never trained on the class {listing(row['class'] for row in new)}: {errors} counted as errors."
            )
        if untested := [row["class"] for row in known if not row["n"]]:
            notes.append(f"No scored example has the class {listing(untested)}, so the score says nothing about it.")
        return notes + metrics.coverage_notes(coverage, "prediction sets held the true class")


def listed(title: str, names: pl.Series, chosen: Mask) -> pl.Series:
    """For each row of `chosen`, a list of the names that it marks."""
    items = names.to_list()
    return pl.Series(title, [list(itertools.compress(items, row)) for row in chosen.tolist()], pl.List(names.dtype))


def _of_truth(per_class: np.ndarray, actual: Ints) -> np.ndarray:
    """Each example's entry for its true class, and zero for a class that the model lacks."""
    known = actual < per_class.shape[1]
    return per_class[np.arange(len(actual)), actual * known] * known
