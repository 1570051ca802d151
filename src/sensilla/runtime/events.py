"""Runs of one decision, as events."""

from collections.abc import Iterable, Iterator

import polars as pl

from sensilla.errors import SensillaError

LEADING = ["start", "end", "duration", "prediction"]


def merged(chunks: Iterable[pl.DataFrame], breaks: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """`breaks` holds the keys and the `start` of each stretch: no event goes on across one."""
    keys, waiting = breaks.columns[:-1], None
    stretches = breaks.with_row_index("__stretch").sort("start")
    for chunk in chunks:
        rows = _as_events(chunk).with_row_index("__order")
        rows = rows.sort("start").join_asof(stretches, on="start", by=keys, check_sortedness=False).sort("__order")
        rows = rows.drop("__order") if waiting is None else pl.concat([waiting, rows.drop("__order")])
        events = _joined(rows, keys)
        waiting = events.tail(1)  # the next chunk may carry it on
        yield _shown(events[:-1], keys)
    if waiting is not None:
        yield _shown(waiting, keys)


def _as_events(chunk: pl.DataFrame) -> pl.DataFrame:
    places = chunk.columns[: chunk.columns.index("end") + 1] if "end" in chunk.columns else []
    if "score" in chunk.columns and places:
        return chunk.select(*places, "channel", prediction=pl.when("alarm").then(pl.lit("anomaly")), score="score")
    if not (places and "prediction" in chunk.columns) or "lower" in chunk.columns:
        raise SensillaError("--events merges runs of one decision, so it needs a model that gives classes or alarms.")
    return chunk.select(*places, "prediction")


def _joined(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """An episode keeps its highest score, and the channel that was to blame for that."""
    run = pl.struct(*keys, "__stretch", "prediction").rle_id()
    peak = (
        [pl.col("score", "channel").sort_by("score", descending=True, nulls_last=True).first()]
        if "score" in rows.columns
        else []
    )
    firsts = pl.col(*keys, "__stretch", "start", "prediction").first()
    return rows.group_by(__run=run, maintain_order=True).agg(firsts, pl.col("end").last(), *peak).select(rows.columns)


def _shown(events: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    length = pl.col("end") - pl.col("start")
    duration = length.dt.total_microseconds() / 1e6 if events.schema["start"].is_temporal() else length
    extra = [name for name in ("score", "channel") if name in events.columns]
    return events.drop_nulls("prediction").with_columns(duration=duration).select(*keys, *LEADING, *extra)
