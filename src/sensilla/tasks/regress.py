"""Regression: a quantity for each moment, case or row, such as a soft sensor gives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import columns, store
from sensilla.data.examples import Examples, Target
from sensilla.data.grid import Grid, samples_of
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Runs, heads
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError
from sensilla.options import FitOptions
from sensilla.tasks import (
    TASKS,
    Figure,
    Outputs,
    Scores,
    Survey,
    Task,
    Trace,
    framing,
    metrics,
    only_target,
    target_columns,
)
from sensilla.tasks.classify import holds_classes

MOST_DOTS, QUICK_RATE = 2000, 200


@TASKS.register("regress", supports=("series", "cases", "table"))
class Regress(Task, frozen=True):
    """How much is it now? Gives a value and a 90% interval."""

    mean: float
    deviation: float
    lowest: float | None = None
    highest: float | None = None

    options: ClassVar[tuple[str, ...]] = ("active",)

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        found = target_columns(data)
        return len(found) == 1 and not holds_classes(found[0]) and not (options.horizon or options.cap)

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        column = only_target(data)
        return Target(quantity(data, column), [column.name])

    @classmethod
    def strata(cls, data: Data, target: Target, options: FitOptions) -> Runs:
        assert target.values is not None
        known = Runs.where(target.values.is_not_null())
        return known.holding(known.values - 1)

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        """A slow sensor is read as it stood at each moment. A quick one needs its spectrum kept."""
        is_slow = data.layout == "series" and data.reading.layout != "cases" and (spec.rate or 0) <= QUICK_RATE
        return {"resampling": "held"} if is_slow else {}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        assert survey.target.values is not None
        data, usual = survey.data, framing.usual_history(survey)
        changes = np.setdiff1d(heads(survey.target.values.head(store.MEMORY_ROWS))[0], data.recording.low)
        is_steady = not len(changes) and len(data.recordings) > 1
        if framing.are_cases(survey) or (is_steady and usual < framing.LONG_RECORDING and not survey.options.hop):
            return framing.whole_cases(survey)
        framing.require_series(survey)
        # Quick sensors tell by their vibration, and slow ones by their recent levels.
        longest = framing.LONGEST_CHOSEN_WINDOW if (survey.grid.spec.rate or 0) > QUICK_RATE else 64
        chosen = framing.power_of_two(min(longest, usual / 4, framing.histories(survey).sum() / 50))
        window = framing.given(survey, "window") or chosen
        return framing.trailing(window, framing.given(survey, "hop") or (1 if window <= 128 else window // 8))

    @classmethod
    def sampled(cls, grid: Grid, target: Target, is_training: bool) -> Grid:
        """A target that comes seldom, as from a laboratory, gets a window at each of its values."""
        assert target.values is not None
        if not grid.spec.hop or 2 * target.values.null_count() < len(target.values):
            return grid
        return replace(grid, anchors=samples_of(grid.signals, target.values.is_not_null()))

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        return column.gather(end - 1).cast(pl.Float64)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        assert training.target.values is not None
        values, name = training.truth.to_numpy(), training.target.values.name
        if values.min() == values.max():
            raise SensillaError(f"the target {name} is always {values[0]:g} in training, so there is nothing to learn.")
        return cls(target=name, mean=values.mean(), deviation=values.std()), []

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        flow, heat = (np.convolve(rng.normal(size=3019), np.hanning(20), "valid") for _ in range(2))
        frame = pl.DataFrame({"flow": flow + 50, "heat": heat / 100, "purity": 80 + np.roll(flow, 5) - heat / 2})
        return frame, {"target": "purity", "window": 16}

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["r2"] >= 0.8)

    def encode(self, examples: Examples) -> NDArray[Any]:
        return ((examples.truth.to_numpy()[:, None] - self.mean) / self.deviation).astype(np.float32)

    def carried(self, source: Task) -> tuple[Floats, Floats] | None:
        if not isinstance(source, Regress) or source.target != self.target:
            return None
        return np.array([[source.deviation]]) / self.deviation, np.array([source.mean - self.mean]) / self.deviation

    def harm(self, examples: Examples, outputs: Outputs) -> Floats:
        return np.abs(outputs["prediction"] - examples.truth.to_numpy())

    def doubt(self, outputs: Outputs) -> Floats:
        return (widths := outputs["upper"] - outputs["lower"]) / max(widths.max(), 1e-30)

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        truth, predicted = examples.truth.to_numpy(), outputs["prediction"]
        errors, trivial = predicted - truth, self.mean - truth
        figures: dict[str, Any] = self.summary(examples, outputs) | {
            "rmse_interval": np.sqrt(metrics.mean_interval(errors**2, clusters)).tolist(),
            "mae": float(np.abs(errors).mean()),
            "r2": float(1 - (errors**2).mean() / truth.var()) if truth.var() else None,
            "interval_width": float((outputs["upper"] - outputs["lower"]).mean()),
        }
        baseline = {"name": f"always {self.mean:.4g}", "n": len(truth), "rmse": metrics.rms(trivial)}
        baseline["mae"] = float(np.abs(trivial).mean())
        notes = metrics.coverage_notes(figures["coverage"], "intervals held the true value")
        return Scores(
            figures,
            baseline,
            {"is_better": metrics.is_lower(errors**2, trivial**2, clusters)},
            notes,
            self._figures(examples, outputs),
        )

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        truth = examples.truth.to_numpy()
        inside = (outputs["lower"] <= truth.astype(np.float32)) & (truth.astype(np.float32) <= outputs["upper"])
        return {"n": len(truth), "rmse": metrics.rms(outputs["prediction"] - truth), "coverage": float(inside.mean())}

    def _figures(self, examples: Examples, outputs: Outputs) -> list[Figure]:
        truth, name = examples.truth.to_numpy(), str(self.target)
        some, ends = slice(None, None, 1 + len(truth) // MOST_DOTS), np.array([truth.min(), truth.max()])
        dots = [
            Trace("examples", truth[some], outputs["prediction"][some], "dots"),
            Trace("exact", ends, ends, "dashed"),
        ]
        figures = [Figure("Predicted beside true", "On the dashed line they agree.", (name, "prediction"), dots)]
        recordings = examples.facts["recording"]
        for recording in recordings.value_counts(sort=True)["recording"].head(3) if examples.grid.spec.hop else []:
            own = np.flatnonzero((recordings == recording).to_numpy())
            own = own[:: 1 + len(own) // MOST_DOTS]
            figures.append(
                beside_truth(
                    recording,
                    name,
                    examples.table["end"].to_numpy()[own],
                    truth[own],
                    {key: values[own] for key, values in outputs.items()},
                )
            )
        return figures


def beside_truth(title: str, name: str, x: NDArray[Any], truth: Floats, outputs: Outputs) -> Figure:
    traces = [
        Trace("90% interval", x, outputs["lower"], "band", outputs["upper"]),
        Trace("prediction", x, outputs["prediction"]),
        Trace("true", x, truth, "dashed"),
    ]
    return Figure(title, "", ("", name), traces)


def quantity(data: Data, column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column
    row = store.column(columns.not_numbers, column.cast(pl.String)).arg_max() or 0
    raise SensillaError(
        f"this task needs numbers, but the target {column.name} holds {column[row]!r} in row {data.table['row'][row]}. "
        "Give --missing for a stray word, or --task classify for classes."
    )
