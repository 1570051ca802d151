"""A class for every sample, so that changes are placed exactly."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data.examples import Examples, Target, locate
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Mask, changes, spans
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.options import FitOptions
from sensilla.tasks import TASKS, Figure, Outputs, Run, Scores, Survey, Trace, framing
from sensilla.tasks.classify import Classify
from sensilla.tasks.samples import each_sample, numbers, overlapped


@TASKS.register("segment", supports=("series",))
class Segment(Classify, frozen=True):
    """Which class is each sample? With --events, gives segments with a start and an end."""

    options = ()

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        return False

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        return {}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        framing.require_series(survey)
        lengths, _ = framing.label_runs(survey)
        return framing.tiles(
            survey, framing.power_of_two(min(2 * np.median(lengths), lengths.sum() / 40, 512), least=32)
        )

    @classmethod
    def sampled(cls, grid: Grid, target: Target, is_training: bool) -> Grid:
        return overlapped(grid, is_training)

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        """Any of its labels: a window counts if it has one."""
        known = column.is_not_null().arg_true().to_numpy()
        row = known[np.searchsorted(known, start).clip(max=len(known) - 1)]
        return column.gather(row).set(pl.Series((row < start) | (row >= end)), None)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        assert training.target.values is not None
        apart = training[np.flatnonzero(changes(training.answered.start // training.grid.spec.span))]
        return cls.of_classes(_labels(apart, apart.answered).drop_nulls().alias(training.target.values.name))

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        state = np.repeat(np.resize([0, 1, 2, 1], 120), rng.integers(20, 50, 120))
        force = rng.normal(np.array([0, 0, 3])[state], np.array([0.2, 1.5, 0.5])[state])
        return pl.DataFrame({"force": force, "phase": np.array(["rest", "cut", "press"])[state]}), {
            "target": "phase",
            "epochs": 8,
        }

    def encode(self, examples: Examples) -> Ints:
        """[example, step], with -1 for no label."""
        labels = _labels(examples, examples.windows)
        encoded = np.full(len(labels), -1, np.int16)
        encoded[labels.is_not_null().to_numpy()] = self._indexed(labels.drop_nulls())[0]
        return np.where(encoded < len(self.classes), encoded, -1).reshape(len(examples), -1)

    def answers(self, grid: Grid, run: Run, is_rolling: bool) -> Iterator[pl.DataFrame]:
        assert grid.data
        for samples, outputs in each_sample(grid, run):
            rows = grid.signals.rows(samples)
            yield locate(grid.data, rows, rows).hstack(self.columns(outputs)).filter(changes(rows))

    def _flat(self, examples: Examples, outputs: Outputs) -> tuple[pl.Series, Outputs, Mask]:
        labels = _labels(examples, examples.answered)
        known = labels.is_not_null().to_numpy().reshape(len(examples), -1)
        return labels.drop_nulls(), {name: np.moveaxis(own, -1, 1)[known] for name, own in outputs.items()}, known

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        truth, flat, known = self._flat(examples, outputs)
        each = [np.repeat(own, known.sum(axis=1)) for own in clusters]
        scores, actual = self.score_classes(truth, flat, each, len(examples)), self._indexed(truth)[0]
        shown = np.arange(min(len(actual), 3000))
        traces = [Trace("true", shown, actual[shown], "dashed"), Trace("prediction", shown, flat["prediction"][shown])]
        caption = "Classes are numbered " + ", ".join(f"{at} {name}" for at, name in enumerate(self.classes[:20])) + "."
        figure = Figure("The first segments", caption, ("samples", "class"), traces)
        opens = changes(np.repeat(examples.windows.low, known.sum(axis=1)))
        return replace(
            scores,
            metrics=scores.metrics | {"segment_f1": _segment_f1(actual, flat["prediction"], opens)},
            figures=[figure],
        )

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        return self.brief(*self._flat(examples, outputs)[:2])

    def badness(self, examples: Examples, outputs: Outputs) -> Floats:
        return np.zeros(len(examples))


def _labels(examples: Examples, windows: Windows) -> pl.Series:
    assert examples.target.values is not None
    samples, exists = numbers(windows)
    return examples.target.values.gather(examples.grid.signals.rows(samples.ravel())).set(
        pl.Series(~exists.ravel()), None
    )


def _segment_f1(actual: Ints, predicted: Ints, opens: Mask) -> float:
    """A segment is found if one of its class overlaps it by over half of their union (Lea et al., 2017)."""
    true_starts, found_starts = changes(actual) | opens, changes(predicted) | opens
    low, high = spans(true_starts | found_starts)
    sizes = [np.bincount(number := starts.cumsum())[number[low]] for starts in (true_starts, found_starts)]
    hits = (actual[low] == predicted[low]) & (2 * (high - low) > sizes[0] + sizes[1] - (high - low))
    return float(2 * hits.sum() / (true_starts.sum() + found_starts.sum()))
