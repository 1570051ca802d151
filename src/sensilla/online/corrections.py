"""Operators' corrections, from a service's store, as labelled recordings of one window each."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import polars as pl

from sensilla.data import columns
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, count
from sensilla.formats.read import read
from sensilla.options import ReadOptions
from sensilla.runtime.predictor import Predictor
from sensilla.serve.store import Store

SERIES, LABEL = "correction", "corrected_to"


def corrected(predictor: Predictor, place: str) -> tuple[Data, WindowSpec]:
    """The data, the oldest first, and how to cut it."""
    spec, task = predictor.spec, predictor.file.manifest.task
    if task == "rul":
        raise SensillaError("--store is not for rul, whose targets come from when a machine failed.")
    with closing(Store(place, only_reads=True)) as store:
        rows = store.corrected()[::-1]
    is_answered = pl.int_range(spec.window).is_between(spec.lead, spec.lead + spec.span, "left")
    frames = [
        pl.DataFrame(samples, spec.channels, orient="col").with_columns(
            pl.lit(number).alias(SERIES), pl.when(is_answered).then(pl.lit(own["label"])).alias(LABEL)
        )
        for number, own in enumerate(rows, 1)
        if (samples := _window(own["samples"], spec)) is not None
    ]
    if not frames:
        raise SensillaError(f"the store has {count(len(rows), 'correction')}, and none with a window for this model.")
    table = pl.concat(frames)
    table = table.with_columns(columns.typed(table[LABEL]))
    data = read(table, ReadOptions(series=SERIES, target=LABEL, layout="series"))
    lacking = len(rows) - len(frames)
    notes = [f"Left out {count(lacking, 'correction')} whose samples were not kept in full."] * bool(lacking)
    # The service has already applied the model's reading options.
    ready: dict[str, Any] = {
        "indicators": {},
        "active": None,
        "at": spec.at and f"{LABEL} is not null",
        "hop": spec.window,
    }
    return replace(data, notes=notes), spec.model_copy(update=ready)


def _window(samples: dict[str, Any] | None, spec: WindowSpec) -> Floats | None:
    """[channel, time], at the model's rate."""
    if not samples or not set(spec.channels) <= set(samples["channels"]):
        return None
    table = pl.DataFrame({name: pl.Series(samples["channels"][name], dtype=pl.Float64) for name in spec.channels})
    values = table.fill_null(strategy="forward").fill_null(strategy="backward").to_numpy().T
    if (length := values.shape[1]) == spec.window:
        return values
    seconds = (samples["places"][-1] - samples["places"][0]) * length / max(1, length - 1)
    if abs(seconds * (spec.rate or 0) / spec.window - 1) > 0.1:
        return None
    from scipy.signal import resample_poly

    return resample_poly(values, spec.window, length, axis=1, padtype="line")
