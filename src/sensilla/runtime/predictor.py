"""From new data to answers, with what the model file remembers."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import align, channels, signals, windows
from sensilla.data.examples import SIGNAL, locate
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints
from sensilla.data.windows import Grid, Windows, WindowSpec
from sensilla.errors import SensillaError, count, listing
from sensilla.formats.read import read
from sensilla.options import PredictOptions, joined, samples
from sensilla.runtime.graph import Graph
from sensilla.runtime.modelfile import ModelFile
from sensilla.tasks import TASKS, Outputs

log = logging.getLogger("sensilla")


class Predictor:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.spec = file.manifest.inputs[SIGNAL]
        self.task = TASKS[file.manifest.task].value.model_validate(file.manifest.outputs)
        self.graph = Graph(file.contents[file.manifest.graphs[0].file])
        self.reads_plainly = not (file.manifest.reading.missing or file.manifest.reading.define)
        self._shape = (len(self.spec.channels), self.spec.window)
        if self.graph.shapes != {SIGNAL: list(self._shape)}:
            raise SensillaError("its graph does not take the inputs that it describes")

    def read(self, source: Any, options: PredictOptions) -> tuple[Data, WindowSpec]:
        """The data, and how to cut it."""
        if isinstance(source, np.ndarray) and not options.columns:  # an array has no names, so order counts
            self._check_array(source)
            source = source.reshape(len(source), -1) if source.ndim < 3 else source
            options = options.model_copy(
                update={"columns": joined(self.spec.channels), "layout": "cases" if source.ndim == 3 else "series"}
            )
        data = read(source, options, self.file.manifest.reading)
        hop = samples(options.hop, self.spec.rate, "--hop") if options.hop else self.spec.hop
        return data, self.spec.model_copy(update={"hop": hop if options.hop or data.layout == "series" else None})

    def predict(self, data: Data, spec: WindowSpec) -> Iterator[pl.DataFrame]:
        """The answers, a chunk at a time."""
        grid, notes = cut_data(data, spec)
        for note in [*data.notes, *notes]:
            log.warning(note)
        whole = spec.hop is None
        return (
            locate(data, grid.signals, cut, whole).hstack(self.task.columns(self.run(cut, whole)))
            for cut in grid.chunks()
        )

    def predict_array(self, array: NDArray[Any]) -> pl.DataFrame:
        """The same rows as `predict` gives, without building a table of the samples first."""
        start: Ints
        end: Ints
        if array.ndim == 3:
            outputs, start = self.run_array(array), np.arange(1, len(array) + 1)
            end = start
        else:
            cut, whole = self._cut_array(array)
            outputs, start, end = self.run(cut, whole), cut.start + 1, cut.high if whole else cut.start + cut.length
        places = [pl.Series("file", ["data"] * len(start)), pl.Series("start", start), pl.Series("end", end)]
        return pl.DataFrame(places + self.task.columns(outputs))

    def run_array(self, array: NDArray[Any]) -> Outputs:
        """The graph's outputs for each case of [case, channel, time], or each window of [time, channel]."""
        is_a_batch = array.shape[1:] == self._shape and 0 < len(array) <= 16 and array.dtype.kind == "f"
        if is_a_batch and self.reads_plainly and abs(array).max() < align.LARGEST_READING:
            return self.graph({SIGNAL: array})
        return self.run(*self._cut_array(array))

    def _cut_array(self, array: NDArray[Any]) -> tuple[Windows, bool]:
        """The array's windows, and whether each stands for a whole case."""
        self._check_array(array)
        length = array.shape[2] if array.ndim == 3 else len(array)
        values = array.transpose(0, 2, 1) if array.ndim == 3 else array
        values = np.array(values, np.float32, order="C").reshape(-1, len(self.spec.channels))
        hop = None if array.ndim == 3 else self.spec.hop
        is_padded = hop is None and np.isnan(values[length - 1 :: length]).all(axis=1).any()
        if is_padded or not self.reads_plainly:
            return cut_data(*self.read(array, PredictOptions()))[0].cut(slice(None)), hop is None
        held = signals.held(values, np.arange(0, len(values), length), self.spec.channels)
        cut = Grid(held, self.spec.window, hop).cut(slice(None))
        if not len(cut):
            raise too_short(self.spec.window, length)
        return cut, hop is None

    def run(self, cut: Windows, whole: bool) -> Outputs:
        if not whole or (cut.high - cut.low <= cut.length).all():
            return self.graph.run({SIGNAL: cut})
        pieces, firsts = windows.covering(cut)
        return self.task.merge(self.graph.run({SIGNAL: pieces}), firsts)

    def _check_array(self, array: NDArray[Any]) -> None:
        wanted = self.spec.channels
        width = array.shape[1] if array.ndim > 1 else 1
        if not (0 < array.ndim < 4 and array.size and width == len(wanted) and array.dtype.kind in "biuf"):
            raise SensillaError(
                f"the array is {array.dtype} of shape {array.shape}, but the model takes numbers as [time, channel] "
                f"or [case, channel, time] with {count(len(wanted), 'channel')}: {listing(wanted)}."
            )


def cut_data(data: Data, spec: WindowSpec) -> tuple[Grid, list[str]]:
    """The data's windows, and notes on what was changed or left out to make them."""
    data, converted = channels.in_units(data, spec.channels, spec.units)
    grid = Grid(signals.from_data(data, spec.channels, spec.rate), spec.window, spec.hop)
    if next(grid.chunks(), None) is None:
        raise too_short(spec.window, int(grid.signals.stretches.lengths.max()))
    return grid, converted + grid.signals.notes + grid.left_out()


def too_short(window: int, longest: int) -> SensillaError:
    if longest >= window:
        return SensillaError("no window has readings for at least half of its length.")
    return SensillaError(
        f"the window of {window:,} samples is longer than every recording: the longest unbroken part has {longest:,}."
    )
