"""From new data to answers, with what the model file remembers."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import align, signals, store, windows
from sensilla.data.examples import SIGNAL, locate
from sensilla.data.grid import Grid, too_short
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, count, first_line, listing
from sensilla.formats.read import read
from sensilla.options import PredictOptions, joined, samples
from sensilla.runtime import events
from sensilla.runtime.graph import Graph
from sensilla.runtime.modelfile import ModelFile, damaged
from sensilla.tasks import TASKS, Outputs

if TYPE_CHECKING:
    from sensilla.runtime.sharing.engine import Shared

WORTH_SHARING = 2**28  # windows times the graph's bytes: about the work of rewriting it
log = logging.getLogger("sensilla")


class Predictor:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.spec = file.manifest.inputs[SIGNAL]
        self.task = TASKS[file.manifest.task].value.model_validate(file.manifest.outputs)
        self.graph = Graph(file.contents[file.manifest.graphs[0].file])
        self.reads_plainly = not (file.manifest.reading.missing or file.manifest.reading.define)
        self.cuts_plainly = self.spec.is_plain and self.spec.window > 1
        self._shared: dict[int, Shared | None] = {}
        if self.graph.shapes != {SIGNAL: list(self.spec.shape)}:
            raise SensillaError("its graph does not take the inputs that it describes")

    @classmethod
    def of(cls, file: ModelFile, name: object) -> "Predictor":
        """For a file from outside, which may be damaged."""
        try:
            return cls(file)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise damaged(name, first_line(error)) from error

    def check(self, options: PredictOptions) -> None:
        spec = self.spec
        applies = {"machine": spec.per, "per": spec.per, "at": spec.at, "hop": not (spec.trail and spec.pads)}
        if wrong := [option for option, holds in applies.items() if getattr(options, option) and not holds]:
            raise SensillaError(f"--{wrong[0]} does not apply to this {self.file.manifest.task} model.")

    def read(self, source: Any, options: PredictOptions) -> tuple[Data, WindowSpec]:
        """The data, and how to cut it."""
        spec = self.spec
        if isinstance(source, np.ndarray) and not options.columns:  # an array has no names, so order counts
            self._check_array(source)
            layout = "cases" if source.ndim == 3 else "table" if spec.hop is None and spec.window == 1 else "series"
            source = source.reshape(len(source), -1) if source.ndim < 3 else source
            options = options.model_copy(update={"columns": joined(spec.channels), "layout": layout})
            spec = spec.model_copy(update={"indicators": {}})
        data = read(source, options, self.file.manifest.reading)
        self.check(options)
        spec = spec.model_copy(update={"per": options.per}) if options.per else spec
        if options.machine and spec.per:
            name = next(name for name in (spec.per, "machine") if name != "file")
            data = replace(data, table=store.with_constants(data.table, {name: options.machine}))
            spec = spec.model_copy(update={"per": name})
        hop = samples(options.hop, spec.rate, "--hop") if options.hop else spec.hop
        is_cut = options.hop or data.layout == "series" or spec.lead
        return data, spec.model_copy(update={"hop": hop if is_cut else None, "at": options.at or spec.at})

    def predict(
        self,
        data: Data,
        spec: WindowSpec,
        is_rolling: bool,
        as_events: bool,
        run: Callable[[Windows, bool], Outputs] | None = None,
    ) -> Iterator[pl.DataFrame]:
        """The answers, a chunk at a time. `run` stands in for this object's own."""
        grid = Grid.of(data, spec)
        for note in [*data.notes, *grid.signals.notes, *grid.left_out()]:
            log.warning(note)
        answers = self.task.answers(grid, lambda cut: (run or self.run)(cut, spec.hop is None), is_rolling)
        if not as_events:
            return answers
        if spec.hop is None:
            raise SensillaError("--events needs answers over time, but this data is whole cases or rows.")
        first = grid.signals.rows(grid.signals.starts)
        return events.merged(answers, locate(data, first, first).drop("end"))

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
        is_a_batch = array.shape[1:] == self.spec.shape and len(array) > 0 and array.dtype.kind == "f"
        if is_a_batch and len(array) <= 16 and self.reads_plainly and abs(array).max() < align.LARGEST_READING:
            return self.graph({SIGNAL: array})
        if is_a_batch and not self.cuts_plainly:
            return self.run(Windows.of(array), whole=False)
        return self.run(*self._cut_array(array))

    def _cut_array(self, array: NDArray[Any]) -> tuple[Windows, bool]:
        """The array's windows, and whether each stands for a whole case."""
        self._check_array(array)
        length = array.shape[2] if array.ndim == 3 else len(array)
        values = array.transpose(0, 2, 1) if array.ndim == 3 else array
        values = np.array(values, np.float32, order="C").reshape(-1, len(self.spec.channels))
        hop = None if array.ndim == 3 else self.spec.hop
        is_padded = hop is None and np.isnan(values[length - 1 :: length]).all(axis=1).any()
        if is_padded or not (self.reads_plainly and self.cuts_plainly):
            grid = Grid.of(*self.read(array, PredictOptions()))
        else:
            spec = self.spec if hop == self.spec.hop else self.spec.model_copy(update={"hop": hop})
            grid = Grid(signals.held(values, np.arange(0, len(values), length), spec), spec)
        if not len(cut := grid.cut(slice(None))):
            raise too_short(self.spec.window, length)
        return cut, grid.spec.hop is None

    def run(self, cut: Windows, whole: bool) -> Outputs:
        if not whole and len(cut) * len(self.graph.content) >= WORTH_SHARING:
            hop = int(np.median(np.diff(cut.start[:1024]))) if len(cut) > 1 else 0
            if shared := self.shared(hop):
                return shared.run(cut, self.graph)
        if not whole or (cut.high - cut.low <= cut.length).all():
            return self.graph.run({SIGNAL: cut})
        pieces, firsts = windows.covering(cut)
        return self.task.merge(self.graph.run({SIGNAL: pieces}), firsts)

    def shared(self, hop: int) -> "Shared | None":
        """The graph for windows a hop apart, if they have work to share."""
        spec = self.spec
        if not 0 < 4 * hop <= spec.window or spec.at or spec.unheld != "nothing" or spec.per or spec.calendar:
            return None
        if hop not in self._shared:
            from sensilla.runtime.sharing.engine import Shared

            self._shared[hop] = Shared.of(self.graph.content, spec.shape, hop)
        return self._shared[hop]

    def _check_array(self, array: NDArray[Any]) -> None:
        wanted = self.spec.channels
        width = array.shape[1] if array.ndim > 1 else 1
        if not (0 < array.ndim < 4 and array.size and width == len(wanted) and array.dtype.kind in "biuf"):
            raise SensillaError(
                f"the array is {array.dtype} of shape {array.shape}, but the model takes numbers as [time, channel] "
                f"or [case, channel, time] with {count(len(wanted), 'channel')}: {listing(wanted)}."
            )
