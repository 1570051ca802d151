"""HTML pages. Plotly is embedded, since plants have no internet."""

import html
from typing import Any

import numpy as np
import polars as pl
from plotly.offline import get_plotlyjs

from sensilla.data import store
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats
from sensilla.report.text import render

MOST_POINTS, MOST_LINES, MOST_RECORDINGS = 1500, 12, 12


def render_report(summary: dict[str, Any], mistakes: list[tuple[dict[str, Any], Floats]]) -> str:
    drawn = [
        {
            "about": about,
            "lines": _lines(summary["channels"], signal, np.arange(signal.shape[1]) / (summary["rate"] or 1)),
        }
        for about, signal in mistakes
    ]
    return render("report.html", summary | {"mistakes": drawn, "plotly": get_plotlyjs()})


def render_recordings(data: Data, channels: list[str]) -> str:
    """Some recordings, evenly picked, with each channel on its own axis."""
    low, high = data.recording.low, data.recording.high
    drawn = []
    for index in np.unique(np.linspace(0, len(low) - 1, MOST_RECORDINGS).astype(int)).tolist():
        table = data.table[int(low[index]) : int(high[index])]
        rows = _telling_rows(table.select(channels[:MOST_LINES]))
        axis = table[data.time].gather(rows).to_numpy() if data.time else rows + 1
        signal = table.select(channels[:MOST_LINES])[rows].cast(pl.Float64).to_numpy().T
        drawn.append({"name": data.recording_names[index], "lines": _lines(channels, signal, axis)})
    values = {"drawn": drawn, "total": len(low), "channels": channels, "axis": html.escape(data.time or "row")}
    return render("recordings.html", values | {"plotly": get_plotlyjs()})


def _telling_rows(table: pl.DataFrame) -> np.ndarray:
    """The extremes of each block, for a table that may not fit in memory."""
    blocks = ((part.start, table[part].cast(pl.Float64)) for part in store.ranges(table.height))
    return np.unique(np.concatenate([low + _extremes(own.to_numpy()) for low, block in blocks for own in block]))


def _lines(channels: list[str], signal: Floats, axis: np.ndarray) -> list[dict[str, Any]]:
    lines = []
    for name, values in zip(channels[:MOST_LINES], signal, strict=False):
        kept = _extremes(values)
        x = axis[kept].astype(str) if axis.dtype.kind == "M" else axis[kept]
        y = [None if np.isnan(value) else float(f"{value:.6g}") for value in values[kept]]
        lines.append({"name": html.escape(name), "x": x.tolist(), "y": y})  # Plotly reads tags in names
    return lines


def _extremes(values: Floats) -> np.ndarray:
    """Each block's lowest and highest sample, so that thinning a long signal hides no spike."""
    size = -(-2 * len(values) // MOST_POINTS)
    if size <= 2:
        return np.arange(len(values))
    blocks = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    picks = [np.nan_to_num(blocks, nan=np.inf).argmin(axis=1), np.nan_to_num(blocks, nan=-np.inf).argmax(axis=1)]
    return np.unique(np.stack(picks) + np.arange(len(blocks)) * size)
