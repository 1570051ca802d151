"""Remaining useful life, from histories that run to failure."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data import columns, store
from sensilla.data.examples import Examples, Target
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, changes
from sensilla.errors import SensillaError, count, located
from sensilla.formats.read import small_table
from sensilla.formats.text import read_text
from sensilla.options import FitOptions
from sensilla.tasks import TASKS, Outputs, Scores, Survey, framing, metrics, only_target, target_columns
from sensilla.tasks.regress import Regress, quantity

LIFE, HOURS = "remaining life", "remaining hours"
FEWEST_HISTORIES, SHORTEST_LIFE = 3, 8


@TASKS.register("rul", supports=("series",))
class RemainingLife(Regress, frozen=True):
    """How long until it fails? Gives the life left and a 90% interval."""

    options = ("cap", "remaining", "active")
    needs_target = groups_recur = False  # a machine fails once, and fleets reuse numbers

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        return bool(options.cap or options.remaining)

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        cap = options.cap or np.inf
        if target_columns(data):
            if options.remaining:
                raise SensillaError("--target and --remaining both give the life that is left. Give one of them.")
            column = quantity(data, only_target(data))
            return Target(store.column(lambda own: own.cast(pl.Float64).clip(upper_bound=cap), column), [column.name])
        axis, source = data.table[data.time or "row"], columns.match(options.remaining or "", data.table.columns)
        after = _life_after(data, options.remaining, source) if options.remaining else np.zeros(len(data.recordings))
        scale = 1 if axis.dtype.is_numeric() else 3600e6
        ends, lives = data.recording.holding(data.ends.to_physical().to_numpy()), store.array((len(axis),), np.float64)
        for part in store.ranges(len(axis)):
            seen = (ends.spread(part) - axis[part].to_physical().to_numpy()) / scale
            life = np.minimum(seen + ends.holding(after).spread(part), cap)
            lives[part] = np.where(seen >= cap, cap, life)  # one that still runs is known to outlast the cap
        values = pl.Series(LIFE if scale == 1 else HOURS, lives)
        notes = [f"Life is counted in {'hours' if scale > 1 else f'units of {axis.name}' if data.time else 'rows'}."]
        if not options.remaining:
            notes.append("Each series is taken to run to failure. If some were still running, give --remaining.")
        elif running := int(np.isnan(after).sum()):
            use = "only rows that outlast --cap have a target" if options.cap else "they need --cap to be of use"
            notes.append(f"{running:,} of the series are still running, so {use}.")
        return Target(
            pl.select(pl.when(values.is_not_nan()).then(values)).to_series(), [source] if source else [], notes
        )

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        framing.require_series(survey)
        lives = survey.data.recording.lengths
        if len(lives) < FEWEST_HISTORIES or np.median(lives) < SHORTEST_LIFE:
            raise SensillaError(
                f"the history is too short: there are {len(lives):,} series of about {np.median(lives):,.0f} rows, but "
                f"rul needs {FEWEST_HISTORIES} or more, each of {SHORTEST_LIFE} rows. --series tells machines apart."
            )
        # Most of a life, so that the machine can be compared with its own younger self.
        chosen = framing.power_of_two(min(framing.usual_history(survey), framing.LONGEST_CHOSEN_WINDOW))
        window = framing.given(survey, "window") or chosen
        return framing.trailing(window, framing.given(survey, "hop") or max(1, window // 256))

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        task, notes = super().learn(training, options)
        return task.model_copy(update={"lowest": 0.0, "highest": options.cap}), notes

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        left = [np.arange(life)[::-1] for life in rng.integers(40, 90, 24)]
        frames = [
            pl.DataFrame({"engine": number, "heat": 600 + 9 * np.exp(-own / 15) + rng.normal(0, 0.2, len(own))})
            for number, own in enumerate(left)
        ]
        return pl.concat(frames), {"cap": 30}

    def remembered(self) -> dict[str, Any]:
        return {"cap": self.highest}

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        if examples.target.values is not None and {self.target, examples.target.values.name} == {LIFE, HOURS}:
            raise SensillaError("only one of the model and this data counts life in hours, by time stamps. See --time.")
        scores, truth = super().score(examples, outputs, clusters), examples.truth.to_numpy()
        last = np.roll(changes(examples.facts["recording"].rle_id().to_numpy()), -1)
        figures = {"rmse_last": metrics.rms((outputs["prediction"] - truth)[last]), "series": int(last.sum())}
        baseline = scores.baseline | {"rmse_last": metrics.rms(self.mean - truth[last])}
        return replace(scores, metrics=scores.metrics | figures, baseline=baseline)


def _life_after(data: Data, name: str, source: str | None) -> Floats:
    """For each series, with NaN for one that is still running."""
    with located(f"--remaining {name}"):
        if source:
            values = data.table[source].gather(data.recording.high - 1)
        elif not Path(name).expanduser().is_file():
            raise SensillaError("it is neither a file nor a column.")
        else:
            values = _from_file(data, Path(name).expanduser())
        if not (values.dtype.is_numeric() or values.null_count() == len(values)) or (values.cast(pl.Float64) < 0).any():
            raise SensillaError("it must hold numbers from 0, or nothing for a series that is still running.")
        return values.cast(pl.Float64).to_numpy()


def _from_file(data: Data, path: Path) -> pl.Series:
    """A line for each series in order, or a table that names the series beside the life."""
    table = small_table(path)
    keys = {name: own for name in table.columns[:-1] if (own := columns.match(name, data.keys))}
    if table.width - len(keys) != 1:
        raise SensillaError(f"it must hold one column of lives, after any of {', '.join(data.keys) or 'the series'}.")
    if keys:
        series = data.table.select(keys.values())[data.recording.low]
        lives = table.rename(keys).cast(series.schema, strict=False).with_columns(__listed=True)
        found = series.join(lives.unique(series.columns), on=series.columns, how="left", maintain_order="left")
        if found["__listed"].has_nulls():
            raise SensillaError(
                f"it has no line for {series.row(found['__listed'].is_null().arg_max() or 0, named=True)}."
            )
        return found[:, -2]
    values = table.to_series()
    if len(values) < len(data.recordings):  # the reader skips blank lines, which here mean something
        lines = read_text(path).removesuffix("\n").split("\n")[-len(data.recordings) :]
        values = pl.Series([line.strip() for line in lines]).cast(pl.Float64, strict=False)
        values = values if values.count() == table.to_series().count() else table.to_series()
    if len(values) != len(data.recordings):
        raise SensillaError(f"it has {count(len(values), 'value')}, but the data has {len(data.recordings):,} series.")
    return values
