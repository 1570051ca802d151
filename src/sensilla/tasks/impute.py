"""Filling gaps in some channels from the readings around them and beside them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data import channels, signals
from sensilla.data.examples import Examples, Target
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError
from sensilla.options import FitOptions, joined, samples
from sensilla.tasks import (
    TASKS,
    Figure,
    Outputs,
    Run,
    Scores,
    Survey,
    Task,
    Trace,
    at_most,
    channelwise,
    framing,
    target_columns,
)
from sensilla.tasks.regress import quantity
from sensilla.tasks.samples import each_sample, overlapped, places

USUAL_GAP, GAPS_IN_A_WINDOW = 24, 6


@TASKS.register("impute", supports=("series",))
class Impute(Task, frozen=True):
    """What would the missing readings have been? Fills and flags them, and leaves the rest untouched."""

    targets: list[str]  # the first of the channels
    deviations: list[float]  # of the targets in training
    gap: int

    options = ("gap",)
    needs_target = False
    splits_in_time = answers_lost = True

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        return bool(options.gap)

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        targets = _targets(data, spec)
        gap = samples(options.gap, spec.rate, "--gap") if options.gap else USUAL_GAP
        ordered = [*targets, *(name for name in spec.channels if name not in targets)]
        return {"channels": ordered, "unheld": "all", "by_row": True, "bridge": 2 * gap}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        gap = framing.given(survey, "gap") or int(np.clip(framing.usual_history(survey) / 40, 2, USUAL_GAP))
        framing.require_series(survey, 40 * gap)
        frame = framing.tiles(survey, 4 * -(-GAPS_IN_A_WINDOW * gap // 4))
        if frame["hop"] < gap and survey.options.gap:
            raise SensillaError(f"--window must be at least twice the --gap of {gap:,} samples.")
        return frame

    @classmethod
    def sampled(cls, grid: Grid, target: Target, is_training: bool) -> Grid:
        """Each scored window hides one gap, so they lie closer together than those of `predict`."""
        spec = grid.spec.model_copy(update={"hop": max(1, grid.spec.window // 32)})
        return (
            overlapped(grid, True)
            if is_training
            else replace(grid, spec=spec, most=at_most(4 * spec.window * len(spec.channels)))
        )

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        spec = training.grid.spec
        assert training.grid.data
        targets = _targets(training.grid.data, spec)
        deviations = signals.moments(training.windows.samples())[1][: len(targets)]
        gap = samples(options.gap, spec.rate, "--gap") if options.gap else max(1, spec.window // GAPS_IN_A_WINDOW)
        sizes = np.where(deviations > 0, deviations, 1).tolist()
        return cls(target=joined(targets), targets=targets, deviations=sizes, gap=gap), []

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        load = np.convolve(rng.normal(size=3004), np.ones(5), "valid")
        return pl.DataFrame({"load": load, "current": 20 + 3 * load + rng.normal(0, 0.3, 3000)}), {
            "gap": 6,
            "epochs": 12,
        }

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["mse"] <= 0.2)

    def answers(self, grid: Grid, run: Run, is_rolling: bool) -> Iterator[pl.DataFrame]:
        data, missing = grid.data, grid.signals.missing
        assert data and missing is not None
        readings = data.table.select(channels.require(data, self.targets))
        for numbers, outputs in each_sample(grid, run):
            own = readings[grid.signals.rows(numbers)].cast(pl.Float64).to_numpy()
            own = np.where(missing[numbers, : len(self.targets)], np.nan, own)
            yield places(grid, numbers).hstack(self.columns({**outputs, "readings": own}))

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        readings, estimates = (outputs[name][:, : len(self.targets)].T for name in ("readings", "values"))
        values, flags = np.where(np.isnan(readings), estimates, readings), (f"{name}_filled" for name in self.targets)
        return [*map(pl.Series, self.targets, values), *map(pl.Series, flags, np.isnan(readings))]

    def trial(self, examples: Examples, run: Run) -> Outputs:
        """Hides a gap in one channel of each window, at a place and in a channel that follow from where it lies."""
        spec, batch = examples.grid.spec, examples.windows.gather(slice(None))
        draws = (examples.windows.start.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33)).astype(int)
        channel, offset = draws % len(self.targets), draws // len(self.targets) % (spec.span - self.gap + 1)
        each, steps = np.arange(len(batch))[:, None], offset[:, None] + np.arange(self.gap)
        whole = batch[each[:, 0], channel]
        batch[each, channel[:, None], spec.lead + steps] = np.nan
        line = np.stack([_interpolated(own) for own in batch[each[:, 0], channel]])
        return {
            "filled": run(Windows.of(batch))["values"][each, channel[:, None], steps],
            "truth": whole[each, spec.lead + steps],
            "line": line[each, spec.lead + steps],
            "channel": channel,
            "offset": offset + spec.lead,
        }

    def _errors(self, outputs: Outputs, name: str = "filled") -> Floats:
        """[example, channel, step], with NaN in the channels that were not hidden."""
        errors = (outputs[name] - outputs["truth"])[:, None] / np.array(self.deviations, np.float32)[:, None]
        return np.where((outputs["channel"][:, None] == np.arange(len(self.targets)))[..., None], errors, np.nan)

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        errors, sizes = self._errors(outputs), dict(zip(self.targets, self.deviations, strict=True))
        scores = channelwise.scores(errors, self._errors(outputs, "line"), "linear interpolation", sizes, clusters)
        pictures = [self._figure(examples, outputs, at) for at in np.linspace(0, len(errors) - 1, 5)[1:-1].astype(int)]
        return replace(scores, details=scores.details | {"gap": self.gap}, figures=pictures)

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        return channelwise.summary(self._errors(outputs))

    def _figure(self, examples: Examples, outputs: Outputs, at: int) -> Figure:
        channel, steps = outputs["channel"][at], outputs["offset"][at] + np.arange(self.gap)
        whole, name = examples.windows.gather(slice(at, at + 1))[0, channel], self.targets[channel]
        traces = [
            Trace("true", np.arange(len(whole)), whole, "dashed"),
            Trace("filled", steps, outputs["filled"][at]),
            Trace("interpolated", steps, outputs["line"][at]),
        ]
        return Figure(f"A hidden gap in {name}", f"Near {examples.table['start'][int(at)]}.", ("samples", name), traces)


def _targets(data: Data, spec: WindowSpec) -> list[str]:
    named = [quantity(data, column).name for column in target_columns(data)]
    return named or [name for name in spec.channels if name not in spec.indicators]


def _interpolated(values: Floats) -> Floats:
    known = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(len(values)), known, values[known]) if len(known) else values
