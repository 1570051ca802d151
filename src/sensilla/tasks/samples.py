"""What the tasks that answer for every sample share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data import clock
from sensilla.data.grid import Grid
from sensilla.data.runs import Ints, Mask
from sensilla.data.windows import Windows
from sensilla.tasks import Outputs, Run, at_most


def overlapped(grid: Grid, is_training: bool) -> Grid:
    """In training a window begins nearly everywhere, so that no sample is always at its edge."""
    spec = grid.spec.model_copy(update={"hop": max(1, grid.spec.window // 32)}) if is_training else grid.spec
    return replace(grid, spec=spec, most=at_most(spec.window * len(spec.channels) // 4 + 1))


def numbers(windows: Windows) -> tuple[Ints, Mask]:
    """[example, step]: each step's sample, and whether there is one."""
    wanted = windows.start[:, None] + np.arange(windows.length)
    samples = wanted.clip(windows.low[:, None], windows.high[:, None] - 1)
    return samples, samples == wanted


def each_sample(grid: Grid, run: Run) -> Iterator[tuple[Ints, Outputs]]:
    """Samples, and their outputs from the graph's [example, ..., step], a chunk at a time."""
    spec = grid.spec
    grid.check()
    for windows in grid.chunks(width=spec.span * (1 + len(spec.channels) // 4)):
        samples, _, outputs = by_sample(windows.part(spec.lead, spec.span), run(windows))
        yield samples, outputs


def by_sample(answered: Windows, outputs: Outputs) -> tuple[Ints, Ints, dict[str, NDArray[Any]]]:
    """The samples, the window that each lies in, and their outputs."""
    samples, exists = numbers(answered)
    return (
        samples[exists],
        exists.nonzero()[0],
        {name: np.moveaxis(own, -1, 1)[exists] for name, own in outputs.items()},
    )


def places(grid: Grid, samples: Ints) -> pl.DataFrame:
    """`file`, the keys, and the time or the row. A sample that the stamps show to be lost gets a time of its own."""
    data, rows = grid.data, grid.signals.rows(samples)
    assert data
    axis = data.table[data.time or "row"].gather(rows)
    if grid.signals.source_rows is not None and data.time:
        first, after = (np.searchsorted(grid.signals.source_rows, rows, side) for side in ("left", "right"))
        if (samples > first).any():
            following = data.table[data.time].gather(np.minimum(rows + 1, data.table.height - 1))
            own, later = (clock.seconds(values, data.units) for values in (axis, following))
            between = clock.like(axis, own + (later - own) * pl.Series((samples - first) / (after - first)), data.units)
            axis = between.zip_with(pl.Series(samples > first), axis.cast(between.dtype))
        axis = axis.cast(pl.Float64) if axis.dtype.is_numeric() else axis
    return data.table.select("file", *data.keys)[rows].with_columns(axis)
