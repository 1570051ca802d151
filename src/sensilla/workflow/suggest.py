"""The stretches most worth labelling: doubtful, and between them like as much of the doubtful data as can be.

Doubt narrows the field, and facility location picks from it (Wei, Iyer and Bilmes, 2015). No torch.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from sensilla.data import columns, dates
from sensilla.data.examples import locate
from sensilla.data.grid import Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Runs, heads, in_step
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError
from sensilla.formats.read import labels_table
from sensilla.options import PredictOptions, SuggestOptions, names, samples
from sensilla.runtime.predictor import Predictor

MOST_WINDOWS, MOST_CANDIDATES, CANDIDATES_EACH, BANDS = 2**17, 3000, 20, 8
GUESS = "guess"  # a stretch that has one was asked about before
log = logging.getLogger("sensilla")


def suggest(predictor: Predictor, source: Any, options: SuggestOptions) -> pl.DataFrame:
    """The new stretches, the most useful first, and after them those of `--labels`."""
    task, (data, spec) = predictor.task, predictor.read(source, options.narrowed(PredictOptions))
    grid, title = replace(Grid.of(data, spec), most=MOST_WINDOWS), task.target or "label"
    grid.check()
    for note in [*data.notes, *grid.signals.notes]:
        log.warning(note)
    outputs = predictor.run(cut := grid.cut(), spec.hop is None)
    if (doubt := task.doubt(outputs)) is None or doubt.ndim > 1:
        raise SensillaError(f"suggest is for classify, multilabel and regress, not {predictor.file.manifest.task}.")
    low, high = _stretches(grid, cut, options.length)
    for name in filter(None, (columns.match(own, data.table.columns) for own in {title, *names(title), GUESS})):
        doubt = doubt * (grid.signals.per_sample(Runs.where(data.table[name].is_not_null())).total(low, high) == 0)
    candidates = np.argsort(-doubt, kind="stable")[: min(MOST_CANDIDATES, CANDIDATES_EACH * options.count)]
    if not len(candidates := candidates[doubt[candidates] > 0]):
        raise SensillaError(
            f"there is nothing left to label: every stretch has a value of {title}, or was suggested before."
        )
    likeness = _likeness(cut[candidates])
    chosen = candidates[_covering(likeness, doubt[candidates], low[candidates], high[candidates], options.count)]
    if len(chosen) < options.count:
        log.warning("The data has room for only %d of them.", len(chosen))
    guess = task.columns({name: own[chosen] for name, own in outputs.items()})[0].alias(GUESS)
    guess = guess.list.join("|").replace("", "none") if guess.dtype == pl.List else guess
    found = locate(data, grid.signals.rows(low[chosen]), grid.signals.rows(high[chosen] - 1))
    found = found.drop(title, strict=False).with_columns(pl.lit(None, pl.String).alias(title), guess)
    return pl.concat([found, *_earlier(data, found, title)], how="diagonal_relaxed")


def _stretches(grid: Grid, cut: Windows, length: str | None) -> tuple[Ints, Ints]:
    """The samples that a label for each window would be for."""
    spec, first = grid.spec, cut.start + grid.spec.lead
    if length and not (spec.hop and spec.is_plain):
        raise SensillaError("--length does not apply: this model's labels are for whole cases or single moments.")
    if not (spec.hop and spec.is_plain):
        return (first, first + spec.span) if spec.hop else (cut.low, cut.high)
    size = samples(length, spec.rate, "--length") if length else 2 * spec.window
    if size < spec.window:
        raise SensillaError(f"--length {length} is shorter than the model's window of {spec.window:,} samples.")
    low = np.maximum(cut.low, np.minimum(first - (size - spec.window) // 2, cut.high - size))
    return low, np.minimum(low + size, cut.high)


def _likeness(cut: Windows) -> Floats:
    """[window, window], from 0 to 1, by the channels' levels and spectra."""
    step = cut.batch_size(2**20)
    points = np.concatenate(
        [_summary(np.nan_to_num(cut.gather(slice(at, at + step)))) for at in range(0, len(cut), step)]
    )
    points = ((points - points.mean(axis=0)) / (points.std(axis=0) + 1e-9)).astype(np.float32)
    sizes = np.square(points).sum(axis=1)
    return np.exp(-2 * (sizes + sizes[:, None] - 2 * points @ points.T).clip(min=0) / points.shape[1])


def _summary(signal: Floats) -> Floats:
    power = np.abs(np.fft.rfft(signal.astype(float))[..., 1:]) ** 2
    edges = np.unique(np.geomspace(1, max(1, power.shape[2]), BANDS, endpoint=False).astype(int)) - 1
    bands = [np.log(np.add.reduceat(power, edges, axis=2) + 1e-12)] if power.size else []
    return np.concatenate([signal.mean(axis=2, keepdims=True), *bands], axis=2).reshape(len(signal), -1)


def _covering(likeness: Floats, doubt: Floats, low: Ints, high: Ints, most: int) -> list[int]:
    """Each in turn is the one that speaks for the most doubt that no earlier one does. None overlap."""
    chosen: list[int] = []
    covered, is_free, gains = np.zeros(len(doubt), np.float32), np.ones(len(doubt), bool), likeness @ doubt
    while len(chosen) < most and is_free.any():
        chosen.append(best := int(np.where(is_free, gains, -np.inf).argmax()))
        better = np.flatnonzero(likeness[best] > covered)
        gains -= doubt[better] @ (
            likeness[better].clip(covered[better, None], likeness[best, better, None]) - covered[better, None]
        )
        covered[better] = likeness[best, better]
        is_free &= (high <= low[best]) | (low >= high[best])
    return chosen


def _earlier(data: Data, found: pl.DataFrame, title: str) -> Iterator[pl.DataFrame]:
    """The rows of `--labels`: as they are if they came from here, and otherwise as intervals of this data."""
    if not data.reading.labels:
        return
    table = labels_table(data.reading.labels, data.reading)
    table = table.rename({name: columns.match(name, found.columns) or name for name in table.columns})
    if set(found.columns) - {GUESS} <= set(table.columns):
        stamps = [name for name in ("start", "end") if found.schema[name] == pl.Datetime]
        yield table.with_columns(
            dates.in_zone_of(found[name], table[name], data.reading.date_order).alias(name) for name in stamps
        )
    elif name := columns.match(title, data.table.columns):
        changes = Runs.numbered(heads(data.table[name])[0], data.table.height)
        runs, _ = in_step([changes, Runs.numbered(np.union1d(data.starts, data.recording.low), data.table.height)])
        labels = data.table[name].gather(runs.low).cast(pl.String).alias(title)
        yield locate(data, runs.low, runs.high - 1).with_columns(labels).filter(labels.is_not_null())
        log.warning("--labels has another layout, so only its labels for this data are repeated. Keep that file.")
