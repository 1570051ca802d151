"""Forecasting: the next steps of some channels, from the past of all and the future of those that are known."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data import channels, columns, signals
from sensilla.data.examples import Examples, Target, locate
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Runs
from sensilla.data.spec import PERIODS, WindowSpec
from sensilla.data.splits import TRAIN
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, count, listing
from sensilla.options import FitOptions, joined, names, samples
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
    metrics,
    target_columns,
)
from sensilla.tasks.future import RECENT_ROWS, times_after
from sensilla.tasks.regress import beside_truth, quantity

USUAL_CONTEXT, LONGEST_CONTEXT = 256, 2048
log = logging.getLogger("sensilla")


@TASKS.register("forecast", supports=("series",))
class Forecast(Task, frozen=True):
    """What comes next? Gives each step of the horizon with a 90% interval."""

    targets: list[str]  # the first of the channels
    known: list[str]  # the last of them
    deviations: list[float]  # of the targets in training
    quantiles: list[float]

    options = ("horizon", "known", "quantiles")
    needs_target = False
    looks_back = splits_in_time = True

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        return bool(options.horizon)

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        """A target keeps its own past."""
        if not options.horizon:
            raise SensillaError("say how far ahead to forecast, such as --horizon 24 or --horizon 2h.")
        targets, known = _roles(data, spec, options)
        ordered = [*targets, *(name for name in spec.channels if name not in (*targets, *known)), *known]
        bridge = max(samples(options.horizon, spec.rate, "--horizon"), 24)
        return {"channels": ordered, "resampling": "held", "unheld": "answer", "bridge": bridge}

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        framing.require_series(survey)
        horizon, usual = framing.given(survey, "horizon") or 1, framing.usual_history(survey)
        wanted = min(max(6 * horizon, USUAL_CONTEXT), LONGEST_CONTEXT, (usual - horizon) / 4)
        context = framing.given(survey, "window") or framing.power_of_two(wanted, least=2)
        if (longest := int(framing.histories(survey).max())) < (needed := context + 3 * horizon):
            raise SensillaError(
                f"the history is too short: the longest unbroken part in training has {count(longest, 'sample')}, but "
                f"a horizon of {horizon:,} from a window of {context:,} needs {needed:,}. Shorten either, or add data."
            )
        frame = {"window": context + horizon, "hop": framing.given(survey, "hop") or 1, "lead": context}
        zone = getattr(survey.data.table.schema[survey.data.time or "row"], "time_zone", None)
        return frame | {"calendar": _calendar(survey, usual), "timezone": zone}

    @classmethod
    def sampled(cls, grid: Grid, target: Target, is_training: bool) -> Grid:
        """It learns from every origin, whatever the hop of the backtest."""
        spec = grid.spec.model_copy(update={"hop": 1}) if is_training else grid.spec
        return replace(grid, spec=spec) if is_training else replace(grid, most=at_most(spec.span * len(spec.channels)))

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        assert training.grid.data
        targets, known = _roles(training.grid.data, training.grid.spec, options)
        fold = training.facts["fold"].to_numpy()
        own = training.windows[fold == TRAIN] if options.valid else training.windows
        deviations = signals.moments(own.samples())[1][: len(targets)]
        if not deviations.any():
            raise SensillaError(f"{listing(targets)} never changes in training, so there is nothing to forecast.")
        levels = pl.Series(names(options.quantiles), dtype=pl.String).cast(pl.Float64, strict=False)
        if not levels.is_between(0, 1, closed="none").fill_null(False).all():
            raise SensillaError(f"--quantiles {options.quantiles} must be numbers between 0 and 1.")
        fields = {"deviations": np.where(deviations > 0, deviations, 1).tolist(), "quantiles": sorted(set(levels))}
        return cls(target=joined(targets), targets=targets, known=known, **fields), []

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        steps = np.arange(1500)
        waves = {"load": 500 + 40 * np.sin(steps * np.pi / 12), "wear": np.sin(steps * np.pi / 5) / 10}
        noisy = {name: wave + rng.normal(0, 0.1 * wave.std(), len(steps)) for name, wave in waves.items()}
        return pl.DataFrame(noisy), {"horizon": 8, "window": 64}

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["mse"] <= 0.1)

    def answers(self, grid: Grid, run: Run, is_rolling: bool) -> Iterator[pl.DataFrame]:
        """From the last reading of each recording, and if rolling, from each hop before it."""
        assert grid.data and grid.signals.missing is not None
        recordings, missing = grid.signals.per_sample(grid.data.recording), grid.signals.missing[:, : len(self.targets)]
        spans = zip(recordings.low, recordings.high, strict=True)
        ends = recordings.holding(np.array([low + _end_of_readings(missing[low:high]) for low, high in spans]))
        origins = self._last_windows(grid, ends)
        for windows in grid.chunks(width=grid.spec.span * len(self.targets)) if is_rolling else []:
            if len(earlier := windows[windows.start + grid.spec.lead < ends[windows.start]]):
                yield self._rows(grid, earlier, run(earlier))
        yield self._rows(grid, origins, run(origins))

    def _last_windows(self, grid: Grid, ends: Runs) -> Windows:
        """A forecast begins after a recording's last reading of a target. Rows beyond that give the known inputs."""
        assert grid.data
        spec, stretches, first, titles = grid.spec, grid.signals.stretches, ends.values, grid.data.recording_names
        stretch = stretches.place(np.maximum(first - 1, ends.low))
        low, high = stretches.low[stretch], stretches.high[stretch]
        if (short := first - low < spec.lead).any():
            name, length = titles[int(short.argmax())], int((first - low)[short][0])
            problem = f"{name} ends with {count(length, 'unbroken sample')}, but the model needs {spec.lead:,}"
            if short.all():
                raise SensillaError(
                    f"the history is too short: {problem}. Add earlier rows, or fit with a shorter --window."
                )
            log.warning(f"No forecast for {int(short.sum()):,} of the series: {problem}.")
        windows, titles = replace(grid.at(first[~short], low[~short], high[~short]), pads=True), titles.filter(~short)
        absent = np.isnan(replace(windows, unheld=0).gather(slice(None))[:, : len(spec.channels)])
        future = absent[:, len(spec.channels) - len(self.known) :, spec.lead :]
        if (lacking := future[..., -1] | (future.mean(axis=2) > 0.5)).any():
            recording, place = np.argwhere(lacking)[0]
            raise SensillaError(
                f"the model needs {self.known[place]} for the {count(spec.span, 'step')} ahead, but "
                f"{titles[int(recording)]} lacks it. Add rows that have it, with {self.target} empty."
            )
        if (patchy := absent[:, : len(self.targets), : spec.lead].mean(axis=2).max(axis=1) > 0.1).any():
            log.warning(
                f"Much of the past is missing in {listing(titles.filter(patchy), 3)}: the intervals are too narrow."
            )
        return windows

    def _rows(self, grid: Grid, windows: Windows, outputs: Outputs) -> pl.DataFrame:
        assert grid.data
        data, spec, values = grid.data, grid.spec, self.columns(outputs)
        last, axis = grid.signals.rows(windows.start + spec.lead - 1), data.table[data.time or "row"]
        places = locate(data, grid.signals.rows(windows.start), last)
        places = places[np.repeat(np.arange(len(windows)), len(self.targets) * spec.span)]
        recent = axis[: int(last[-1]) + 1].tail(RECENT_ROWS)
        values.insert(2, times_after(places["end"], values[1], recent, data.units, spec.rate if data.time else None))
        return places.hstack(values)

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        """A row for each origin, channel and step."""
        _, channel, step = np.indices(outputs["prediction"].shape).reshape(3, -1)
        return [
            pl.Series("channel", self.targets).gather(channel),
            pl.Series("step", step + 1),
            *(pl.Series(name, outputs[name].ravel()) for name in ("prediction", "lower", "upper")),
            *(
                pl.Series(f"q{100 * level:g}", outputs["quantiles"][:, at].ravel())
                for at, level in enumerate(self.quantiles)
            ),
        ]

    @property
    def known_inputs(self) -> list[str]:
        return self.known

    def trial(self, examples: Examples, run: Run) -> Outputs:
        """With the truth, and with what repeating the last step or the last day would give."""
        spec, outputs = examples.grid.spec, run(examples.windows)
        day = round(PERIODS["day"] * (spec.rate or 0)) if "day" in spec.calendar else 1
        period = day if day <= spec.lead else 1
        seen = examples.windows.part(spec.lead - period, period + spec.span).gather(slice(None))[:, : len(self.targets)]
        return {
            **outputs,
            "truth": seen[..., period:],
            "trivial": seen[..., np.arange(spec.span) % period],
            "period": np.full(len(seen), period),
        }

    def _errors(self, outputs: Outputs, name: str = "prediction") -> Floats:
        return (outputs[name] - outputs["truth"]) / np.array(self.deviations, np.float32)[:, None]

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        name, sizes = (
            f"repeating the last {'day' if outputs['period'][0] > 1 else 'value'}",
            dict(zip(self.targets, self.deviations, strict=True)),
        )
        scores = channelwise.scores(self._errors(outputs), self._errors(outputs, "trivial"), name, sizes, clusters)
        figures = scores.metrics | self.summary(examples, outputs)
        notes = metrics.coverage_notes(figures["coverage"], "intervals held the true value")
        return replace(scores, metrics=figures, notes=notes, figures=self._figures(examples, outputs))

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        truth = outputs["truth"]
        inside = ((outputs["lower"] <= truth) & (truth <= outputs["upper"]))[~np.isnan(truth)]
        return channelwise.summary(self._errors(outputs)) | {"coverage": float(inside.mean()) if inside.size else None}

    def _figures(self, examples: Examples, outputs: Outputs) -> list[Figure]:
        spec, steps = examples.grid.spec, np.arange(1, examples.grid.spec.span + 1)
        ours, trivial = (
            metrics.known_mean(self._errors(outputs, name) ** 2, (0, 1)) for name in ("prediction", "trivial")
        )
        growth = [Trace("this model", steps, ours), Trace("baseline", steps, trivial, "dashed")]
        figures = [
            Figure("Error by step", "Over every origin of the backtest.", ("steps ahead", "standardised MSE"), growth)
        ]
        shown, middle = min(spec.lead, 3 * spec.span + 24), len(examples) // 2
        past = examples.windows[middle : middle + 1].part(spec.lead - shown, shown).gather(slice(None))[0]
        for place, name in enumerate(self.targets[:3]):
            own = {key: outputs[key][middle, place] for key in ("prediction", "lower", "upper", "truth")}
            figure = beside_truth(f"{name}, from {examples.table['start'][middle]}", name, steps, own["truth"], own)
            figure.traces.append(Trace("past", np.arange(1 - shown, 1), past[place], "dashed"))
            figures.append(replace(figure, caption="The middle origin of the backtest.", axes=("steps ahead", name)))
        return figures


def _roles(data: Data, spec: WindowSpec, options: FitOptions) -> tuple[list[str], list[str]]:
    """The channels to forecast, and those whose future is known."""
    listed = [columns.find(name, data.table.columns, "--known") for name in names(options.known)]
    marks = {name: [title for title, (own, _) in spec.indicators.items() if own == name] for name in listed}
    known = [title for name in listed for title in marks[name] or channels.require(data, [name])]
    targets = [quantity(data, column).name for column in target_columns(data)]
    if both := set(targets) & set(known):
        raise SensillaError(f"{listing(both)} is both --known and the --target. What is known needs no forecast.")
    if not (targets := targets or [name for name in spec.channels if name not in (*known, *spec.indicators)]):
        raise SensillaError("every channel is --known, so none is left to forecast.")
    return targets, known


def _calendar(survey: Survey, history: float) -> list[str]:
    """The periods that the samples resolve, and that training sees come round several times."""
    data, rate = survey.data, survey.grid.spec.rate
    if not (rate and data.time and data.table.schema[data.time] == pl.Datetime):
        return []
    if data.table[data.time].dt.year().head(1)[0] == 1970:  # times of day alone
        return []
    return [name for name, seconds in PERIODS.items() if 3 < seconds * rate <= history / 3]


def _end_of_readings(missing: np.ndarray) -> int:
    """One past the last sample with a reading, looking no further back than it must."""
    for reach in (2**10, 2**16, len(missing)):
        if len(read := np.flatnonzero(~missing[-reach:].all(axis=1))):
            return max(0, len(missing) - reach) + int(read[-1]) + 1
    return 0
