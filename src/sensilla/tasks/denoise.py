"""Removing noise that is independent from sample to sample, with no clean recording to learn from."""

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
from sensilla.errors import SensillaError, listing
from sensilla.options import FitOptions, joined
from sensilla.tasks import (
    TASKS,
    Figure,
    Outputs,
    Run,
    Scores,
    Survey,
    Task,
    Trace,
    channelwise,
    framing,
    metrics,
    target_columns,
)
from sensilla.tasks.regress import quantity
from sensilla.tasks.samples import each_sample, numbers, overlapped, places

BANDS = 8


@TASKS.register("denoise", supports=("series",))
class Denoise(Task, frozen=True):
    """What is the signal under the noise? Learns from the noisy recordings alone."""

    channels: list[str]
    deviations: list[float]
    noise: list[float]  # its standard deviation in each channel

    needs_target = False
    splits_in_time = True

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        """Clean copies of the channels, which only score."""
        return Target(columns=[quantity(data, column).name for column in target_columns(data)])

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        if target.columns and len(target.columns) != len(spec.channels):
            raise SensillaError(
                f"for denoise, --target names a clean copy of each channel in turn: {listing(spec.channels)}."
            )
        return {"unheld": "all", "by_row": True}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        framing.require_series(survey, 256)
        return framing.tiles(
            survey,
            framing.power_of_two(min(256, framing.histories(survey).sum() / 30, framing.usual_history(survey)), 16),
        )

    @classmethod
    def sampled(cls, grid: Grid, target: Target, is_training: bool) -> Grid:
        return overlapped(grid, is_training)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        windows, spec = training.windows, training.grid.spec
        deviations = signals.moments(windows.samples())[1]
        noise = _floor(windows.gather(slice(None, None, 1 + len(windows) // windows.batch_size(2**21))))
        fields = {"deviations": np.where(deviations > 0, deviations, 1).tolist(), "noise": noise.tolist()}
        return cls(target=joined(training.target.columns), channels=spec.channels, **fields), []

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        clean = np.sin(np.arange(4000) / 3) + np.sin(np.arange(4000) / 20)
        return pl.DataFrame({"noisy": clean + rng.normal(0, 0.5, 4000), "clean": clean}), {
            "target": "clean",
            "window": 64,
        }

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["mse"] <= 0.07)

    def answers(self, grid: Grid, run: Run, is_rolling: bool) -> Iterator[pl.DataFrame]:
        missing = grid.signals.missing
        assert missing is not None
        assert grid.data
        readings = grid.data.table.select(channels.require(grid.data, self.channels))
        for samples, outputs in each_sample(grid, run):
            own = np.where(missing[samples], np.nan, readings[grid.signals.rows(samples)].cast(pl.Float64).to_numpy())
            is_row = (
                np.isin(samples, np.searchsorted(rows, rows[samples]))
                if (rows := grid.signals.source_rows) is not None
                else True
            )
            yield places(grid, samples).hstack(self.columns({**outputs, "readings": own})).filter(is_row)

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        readings, values = outputs["readings"], outputs["values"]
        # Noise too fine for the graph's 32 bits, as on a latitude, is left as it is.
        is_kept = np.isnan(readings) | (4 * np.spacing(np.abs(values)) > self.noise)
        smooth = zip(self.channels, np.where(is_kept, readings, values).T, strict=True)
        return [pl.Series(name, own, nan_to_null=True) for name, own in smooth]

    def trial(self, examples: Examples, run: Run) -> Outputs:
        """Beside the clean copy. With none, each reading is the truth for an estimate that never saw it."""
        data, spec, outputs = examples.grid.data, examples.grid.spec, run(examples.windows)
        assert data
        around = examples.windows.part(spec.lead - 1, spec.span + 2).gather(slice(None))
        noisy = around[..., 1:-1]
        if not examples.target.columns:
            trivial = (around[..., :-2] + around[..., 2:]) / 2
            return {**outputs, "noisy": noisy, "scored": outputs["blind"], "truth": noisy, "trivial": trivial}
        samples, _ = numbers(examples.answered)
        clean = data.table.select(examples.target.columns)[examples.grid.signals.rows(samples.ravel())]
        truth = clean.cast(pl.Float32).to_numpy().reshape(*samples.shape, -1).transpose(0, 2, 1)
        return {**outputs, "noisy": noisy, "scored": outputs["values"], "truth": truth, "trivial": noisy}

    def _errors(self, outputs: Outputs, name: str = "scored") -> Floats:
        return (outputs[name] - outputs["truth"]) / np.array(self.deviations)[:, None]

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        has_clean, sizes = bool(examples.target.columns), dict(zip(self.channels, self.deviations, strict=True))
        name = "the noisy reading" if has_clean else "the mean of the two neighbours"
        scores = channelwise.scores(self._errors(outputs), self._errors(outputs, "trivial"), name, sizes, clusters)
        rows = [row | {"noise": noise} for row, noise in zip(scores.details["channels"], self.noise, strict=True)]
        return replace(
            scores,
            details=scores.details | {"channels": rows, "has_clean": has_clean},
            notes=[]
            if has_clean
            else ["With no clean --target, the score includes the noise, and cannot fall to zero."],
            figures=[self._figure(examples, outputs, at) for at in range(min(4, len(self.channels)))],
        )

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        return channelwise.summary(self._errors(outputs))

    def _figure(self, examples: Examples, outputs: Outputs, at: int) -> Figure:
        middle, steps = len(examples) // 2, np.arange(examples.grid.spec.span)
        traces = [
            Trace("reading", steps, outputs["noisy"][middle, at], "dots"),
            Trace("denoised", steps, outputs["values"][middle, at]),
        ]
        traces += [Trace("clean", steps, outputs["truth"][middle, at], "dashed")] if examples.target.columns else []
        return Figure(self.channels[at], f"From {examples.table['start'][middle]}.", ("samples", ""), traces)


def _floor(batch: Floats) -> Floats:
    """White noise is the floor of the spectrum: each channel's quietest band, as a standard deviation."""
    centred, taper = batch - metrics.known_mean(batch, 2)[..., None], np.hanning(batch.shape[2] + 2)[1:-1]
    power = np.abs(np.fft.rfft(np.nan_to_num(centred) * taper)) ** 2 / (taper**2).sum()
    # A gap would spread power over every band.
    power = metrics.known_mean(np.where(np.isnan(batch).any(axis=2, keepdims=True), np.nan, power), 0)[:, 1:]
    bands = np.array_split(power, min(BANDS, power.shape[1]), axis=1)
    return np.sqrt(np.nan_to_num(np.min([band.mean(axis=1) for band in bands], axis=0)))
