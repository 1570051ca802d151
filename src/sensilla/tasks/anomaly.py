"""Anomaly detection: how unlike normal running each sample is, from the past alone."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data import columns, store
from sensilla.data.examples import Examples, Target, answered_rows, locate
from sensilla.data.grid import Grid, machine_names
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Mask, Runs, changes, picked, spans
from sensilla.data.spec import PERIODS, WindowSpec
from sensilla.errors import SensillaError, listing, unknown
from sensilla.options import FitOptions, alarm_rate
from sensilla.tasks import (
    TASKS,
    Figure,
    Outputs,
    Run,
    Scores,
    Survey,
    Task,
    Trace,
    framing,
    metrics,
    only_target,
    target_columns,
)

NORMAL = {"normal", "ok", "okay", "good", "healthy", "benign", "none", "no", "false", "0"}
DEFAULT_FALSE_ALARMS, LONGEST_WINDOW, MOST_MACHINES = "1%", 128, 1000
QUIET, BETWEEN, RAISED = 0, 1, 2  # the graph's `level`


@TASKS.register("anomaly", supports=("series", "table"))
class Anomaly(Task, frozen=True):
    """Is this unlike normal running? Gives a score, an alarm and the channel to blame."""

    channels: list[str]
    false_alarms: str
    positive: str | None = None

    options = ("per", "active", "false_alarms", "positive")
    needs_target = False
    only_scores = looks_back = answers_idle = True

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        """It only scores."""
        if not target_columns(data):
            return Target()
        column = only_target(data)
        keys = {value: columns.class_key(value) for value in store.distinct(column, 1000).drop_nulls()}
        from_intervals = data.roles.get(column.name) == "a label"
        if options.positive:
            faults = [value for value, key in keys.items() if key == columns.class_key(options.positive)]
            if not faults and data.reading.given("target"):
                raise unknown("class", options.positive, map(str, keys), "--positive")
        elif len(keys) <= 1000 and (
            NORMAL & set(keys.values()) or from_intervals or set(keys.values()) <= {"1", "true"}
        ):
            faults = [value for value, key in keys.items() if key not in NORMAL]
        else:
            raise SensillaError(
                f"for anomaly the target says which rows are faults, but {column.name} holds {listing(keys, 5)}. "
                'Use 0 or "normal" for the rest, or name the fault with --positive.'
            )
        marks = store.column(lambda own: own.is_in(faults), column)
        return Target(marks.fill_null(False) if from_intervals else marks, [column.name])

    @classmethod
    def strata(cls, data: Data, target: Target, options: FitOptions) -> Runs:
        """With `--per`, every machine must be on every side."""
        if not data.reading.per:
            return super().strata(data, target, options)
        return Runs.of(data.table[columns.find(data.reading.per, data.table.columns, "--per")])

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        if alarm_rate(options.false_alarms or DEFAULT_FALSE_ALARMS)[1] and not spec.rate:
            raise SensillaError(
                f"--false-alarms {options.false_alarms} needs the sampling rate. Give --rate or --time."
            )
        rows = {"resampling": "delayed", "by_row": True, "bridge": LONGEST_WINDOW}
        if not data.reading.per:
            return rows
        per = columns.find(data.reading.per, data.table.columns, "--per")
        machines = machine_names(data, per, Runs.of(data.table[per]).low)
        if machines.has_nulls() or machines.n_unique() > MOST_MACHINES:
            raise SensillaError(f"--per {per} must name a machine in every row, and at most {MOST_MACHINES:,} of them.")
        channels = [name for name in spec.channels if name != per]
        return rows | {"per": per, "machines": machines.unique().sort().to_list(), "channels": channels}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        if survey.data.layout == "table":
            return framing.whole_cases(survey)
        machines = max(1, len(survey.grid.spec.machines))
        framing.require_series(survey, 2 * framing.SHORTEST_HISTORY * machines)
        # A normal must hold many windows, or nothing could be said of how much they vary.
        each = framing.histories(survey).sum() / machines
        rate, time = survey.grid.spec.rate or np.inf, survey.data.table[survey.data.time or "row"]
        # Slow data follows the day, though, and gets as much of one as can be spared.
        is_slow = time.dtype.is_temporal() and PERIODS["day"] * rate <= 4 * LONGEST_WINDOW
        longest = each / 2.5 if is_slow else min(each / 10, LONGEST_WINDOW / 2)
        window = framing.given(survey, "window") or framing.power_of_two(
            min(LONGEST_WINDOW, longest, framing.usual_history(survey) / 2)
        )
        if window > each / 2:
            raise SensillaError(
                f"the history is too short for a window of {window:,}: training has {each:,.0f} samples."
            )
        return framing.trailing(window, framing.given(survey, "hop") or 1)

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        return column.gather(end - 1)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        spec, values, notes = training.grid.spec, training.target.values, []
        if values is not None and (faults := int(training.truth.sum())):
            notes.append(
                f"{faults / len(training):.1%} of the training rows are labelled as faults. The target only scores: "
                "to learn from normal rows alone, choose them with --train."
            )
        blamed = [spec.indicators.get(name, [name])[0] for name in spec.channels]
        name, rate = None if values is None else values.name, options.false_alarms or DEFAULT_FALSE_ALARMS
        return cls(target=name, channels=blamed, false_alarms=rate, positive=options.positive), notes

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        steps = np.arange(3000)
        fault = (steps > 2000) & (steps % 500 > 300)
        values = {"flow": 30 + np.sin(steps / 5) + rng.normal(0, 0.1, 3000), "heat": rng.normal(4 * fault, 1)}
        return pl.DataFrame(values | {"fault": fault}), {"target": "fault", "test": "row > 2000", "window": 32}

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["f1"] >= 0.85)

    def remembered(self) -> dict[str, Any]:
        return {"positive": self.positive}

    def encode(self, examples: Examples) -> Ints:
        """How many of each window's last samples lie in its own fold, and so may be learned from."""
        first, fold = examples.answered.start, examples.facts["fold"].to_numpy()
        low, high = spans(changes(fold) | changes(examples.windows.low))
        return first - np.repeat(first[low], high - low) + 1

    def answers(self, grid: Grid, run: Run, is_rolling: bool) -> Iterator[pl.DataFrame]:
        assert grid.data
        grid.check()
        stretch, was_on = -1, False
        for windows in grid.chunks(with_idle=True):
            outputs, rows = run(windows), answered_rows(grid, windows)[0]
            alarm = latched(outputs["level"], changes(windows.low), was_on & (windows.low == stretch))
            stretch, was_on = windows.low[-1], alarm[-1]
            idle = {"idle": grid.idle[windows.start + grid.spec.lead]} if grid.idle else {}
            yield locate(grid.data, rows, rows).hstack(self.columns({**outputs, "alarm": alarm, **idle}))

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        score, channel = pl.Series("score", outputs["score"]), picked(self._names, outputs["channel"])
        if (idle := outputs.get("idle")) is None:
            return [score, pl.Series("alarm", outputs["alarm"]), channel]
        stopped, status = np.flatnonzero(idle), pl.Series("status", ["ok", "idle"]).gather(idle.astype(int))
        alarm = pl.Series("alarm", outputs["alarm"] & ~idle)
        return [score.scatter(stopped, None), alarm, channel.scatter(stopped, None), status]

    @cached_property
    def _names(self) -> pl.Series:
        return pl.Series("channel", self.channels)

    def in_sequence(self, examples: Examples, outputs: Outputs) -> Outputs:
        return {**outputs, "alarm": latched(outputs["level"], changes(examples.windows.low))}

    def _known(self, examples: Examples) -> tuple[Mask, Mask]:
        """Which examples can be scored, and which of those are faults. With no target, all are taken as normal."""
        if "truth" not in examples.facts.columns:
            return np.ones(len(examples), bool), np.zeros(len(examples), bool)
        known = examples.truth.is_not_null().to_numpy()
        return known, examples.truth.fill_null(False).to_numpy()[known]

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        known, faults = self._known(examples)
        alarm, scores, spec = outputs["alarm"][known], outputs["score"][known], examples.grid.spec
        opens = changes(examples.windows.low[known])
        figures = self.summary(examples, outputs) | metrics.event_scores(
            faults, alarm, opens, examples.answered.start[known]
        )
        figures |= {"auc_pr": metrics.average_precision(faults, scores), "auc": metrics.auc(faults, scores)}
        if figures["delay"] is not None and spec.rate:
            figures["delay_seconds"] = figures["delay"] / spec.rate
        always = metrics.alarm_scores(faults, np.full(len(faults), faults.any()))
        baseline = {"name": "always alarming" if faults.any() else "never alarming", "n": len(faults)} | always
        baseline["auc_pr"] = float(faults.mean()) if faults.any() else None
        blame = self._names.gather(outputs["channel"][outputs["alarm"]])
        details = {
            "counts": metrics.confusion(faults * 1, alarm * 1, 2).tolist(),
            "blamed": blame.value_counts(name="alarms").sort("alarms", "channel", descending=[True, False]).to_dicts(),
            "false_alarms": self.false_alarms,
        }
        notes = [] if faults.any() else ["No scored row is labelled as a fault, so every alarm counts as false."]
        recent = np.convolve(faults, np.ones(spec.window))[: len(faults)] > 0
        if 2 * (lingering := int((alarm & ~faults & recent).sum())) > (alarm & ~faults).sum():
            notes.append(
                f"{lingering:,} false alarms are samples just after a fault. A shorter --window ends them sooner."
            )
        return Scores(figures, baseline, details, notes, self._figures(examples, outputs))

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        known, faults = self._known(examples)
        return {"n": len(faults)} | metrics.alarm_scores(faults, outputs["alarm"][known])

    def _figures(self, examples: Examples, outputs: Outputs) -> list[Figure]:
        names = (
            examples.facts["recording"]
            if examples.grid.spec.hop
            else pl.Series("recording", ["Every row"] * len(examples))
        )
        faults = examples.truth.fill_null(False).to_numpy() if "truth" in examples.facts.columns else None
        figures = []
        for name in names.value_counts(sort=True)["recording"].head(4):
            own = metrics.peaks(np.flatnonzero((names == name).to_numpy()), outputs["score"])
            x, score = examples.table["end"].to_numpy()[own], outputs["score"][own]
            traces = [
                Trace("score", x, score),
                Trace("threshold", x[[0, -1]], np.ones(2), "dashed"),
                Trace("alarm", x[outputs["alarm"][own]], score[outputs["alarm"][own]], "dots"),
            ]
            if faults is not None and faults[own].any():
                top = np.where(faults[own], max(1, score.max()), score.min())
                traces.insert(0, Trace("labelled fault", x, np.full(len(x), score.min()), "band", top))
            figures.append(
                Figure(
                    name,
                    "An alarm starts above the threshold, and ends well below it.",
                    ("", "score"),
                    traces,
                    is_log=True,
                )
            )
        return figures


def latched(level: Ints, opens: Mask, was_on: Mask | bool = False) -> Mask:
    """An alarm that is raised stays on until the level is quiet. Where a run `opens`, it is as it was before."""
    is_on = (level == RAISED) | ((level == BETWEEN) & was_on)
    return is_on[np.maximum.accumulate(np.arange(len(level)) * ((level != BETWEEN) | opens))]
