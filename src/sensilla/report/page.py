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
from sensilla.tasks import Figure

MOST_POINTS, MOST_LINES, MOST_RECORDINGS = 1500, 12, 12


def render_report(summary: dict[str, Any], mistakes: list[tuple[dict[str, Any], Floats]], figures: list[Figure]) -> str:
    drawn = [
        {
            "about": about,
            "lines": _lines(summary["channels"], signal, np.arange(signal.shape[1]) / (summary["rate"] or 1)),
        }
        for about, signal in mistakes
    ]
    return render(
        "report.html",
        summary | {"mistakes": drawn, "figures": [_plot(own) for own in figures], "plotly": get_plotlyjs()},
    )


def _plot(figure: Figure) -> dict[str, Any]:
    """In Plotly's terms, which reads tags in every text."""
    styles: dict[str, dict[str, Any]] = {
        "line": {"mode": "lines"},
        "dashed": {"mode": "lines", "line": {"dash": "dot", "color": "#5b6675", "width": 1.5}},
        "dots": {"mode": "markers", "marker": {"size": 4}},
    }
    traces = []
    for trace in figure.traces:
        own: dict[str, Any] = {"name": html.escape(trace.name), "x": _plain(trace.x), "y": _plain(trace.y)}
        if trace.upper is None:
            traces.append(own | styles[trace.style])
        else:
            edge = own | {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
            filled = {"y": _plain(trace.upper), "fill": "tonexty", "fillcolor": "rgba(90, 162, 216, 0.25)"}
            traces += [edge | {"showlegend": False}, edge | filled]
    x, y = ({"title": {"text": html.escape(text)}, "zeroline": False, "automargin": True} for text in figure.axes)
    layout = {
        "xaxis": x,
        "yaxis": y | ({"type": "log"} if figure.is_log else {}),
        "legend": {"orientation": "h", "y": 1.15},
    }
    return {"title": figure.title, "caption": figure.caption, "traces": traces, "layout": layout}


def _plain(values: np.ndarray) -> list[Any]:
    if values.dtype.kind != "f":
        return (values.astype(str) if values.dtype.kind == "M" else values).tolist()
    digits = 6 if values.dtype == np.float32 else 12
    return [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in values]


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
        lines.append({"name": html.escape(name), "x": _plain(axis[kept]), "y": _plain(values[kept])})
    return lines


def _extremes(values: Floats) -> np.ndarray:
    """Each block's lowest and highest sample, so that thinning a long signal hides no spike."""
    size = -(-2 * len(values) // MOST_POINTS)
    if size <= 2:
        return np.arange(len(values))
    blocks = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    picks = [np.nan_to_num(blocks, nan=np.inf).argmin(axis=1), np.nan_to_num(blocks, nan=-np.inf).argmax(axis=1)]
    return np.unique(np.stack(picks) + np.arange(len(blocks)) * size)
