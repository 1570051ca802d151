"""The times of steps beyond the data."""

import numpy as np
import polars as pl

from sensilla.data import clock
from sensilla.data.recordings import RATE_TOLERANCE
from sensilla.data.runs import Ints
from sensilla.data.spec import PERIODS

RECENT_ROWS = 9


def times_after(
    last: pl.Series, steps: pl.Series, recent: pl.Series, units: dict[str, str], rate: float | None
) -> pl.Series:
    """So many steps after each time. Days and months follow the calendar, where the `recent` times did."""
    if last.is_empty():
        return last.alias("time")
    return (_later(last, steps.to_numpy(), recent, units, rate) if rate else last + steps).alias("time")


def _later(last: pl.Series, steps: Ints, recent: pl.Series, units: dict[str, str], rate: float) -> pl.Series:
    own = float(np.median(np.diff(recent.to_physical().to_numpy())))
    unit = clock.unit_in_seconds(recent.name, units) if recent.dtype.is_numeric() else 1e-6
    # The data's own step is exact, and the model's rate is rounded.
    step = own if abs(own * unit * rate - 1) <= RATE_TOLERANCE / 100 else float(f"{1 / rate:.5g}") / unit
    if recent.dtype.is_numeric():
        return last + pl.Series(steps * (int(step) if recent.dtype.is_integer() and step.is_integer() else step))
    days, months = 1 / rate / PERIODS["day"], 12 / rate / PERIODS["year"]
    if (
        months > 0.95
        and abs(months / round(months) - 1) < 0.04
        and (recent.dt.day().n_unique() == 1 or _ends_months(recent))
    ):
        later = last.dt.offset_by(pl.Series(steps * round(months)).cast(pl.String) + "mo")
        return later.dt.month_end() if _ends_months(recent) else later
    if 1.3 < days < 1.6 and recent.dt.time().n_unique() == 1 and (recent.dt.weekday() <= 5).all():
        return last.dt.add_business_days(pl.Series(steps), roll="backward")
    if days > 0.95 and abs(days / round(days) - 1) < RATE_TOLERANCE and recent.dt.time().n_unique() == 1:
        return last.dt.offset_by(pl.Series(steps * round(days)).cast(pl.String) + "d")
    return (last.to_physical() + pl.Series(np.round(steps * step).astype(np.int64))).cast(recent.dtype)


def _ends_months(stamps: pl.Series) -> bool:
    return bool((stamps.dt.month_end() == stamps).all())
