"""A model's streams. Devices whose clocks are of one kind and rate share a stream, and so a batch."""

import polars as pl

from sensilla.errors import SensillaError
from sensilla.options import StreamOptions
from sensilla.runtime.live.stream import Stream
from sensilla.runtime.predictor import Predictor

COUNTED, ZONED, LOCAL = "counted", "zoned", "local"  # any other kind is a unit of elapsed time
DATED = {ZONED: pl.Datetime("us", "UTC"), LOCAL: pl.Datetime("us")}
MOST_STREAMS, SAME_RATE = 32, 0.005


class Streams:
    def __init__(self, predictor: Predictor, options: StreamOptions) -> None:
        self.predictor, self.options = predictor, options
        self.known: dict[tuple[str, float | None], Stream] = {}

    def of(self, kind: str, rate: float | None) -> Stream:
        if self.predictor.spec.calendar and kind not in DATED:
            raise SensillaError("the model uses the calendar, so each sample needs a time with a date.")
        for (own, known), stream in self.known.items():
            if own == kind and (known == rate or (known and rate and abs(known / rate - 1) < SAME_RATE)):
                return stream
        self.known = {key: own for key, own in self.known.items() if own.slots}
        if len(self.known) >= MOST_STREAMS:
            raise SensillaError(f"the devices have more than the limit of {MOST_STREAMS} different rates.")
        stream = Stream(self.predictor, self.options.model_copy(update={"rate": rate and str(rate)}))
        if kind != COUNTED:
            stream.intake.axis = pl.Series("time", dtype=DATED.get(kind, pl.Float64))
            stream.intake.units = {} if kind in DATED else {"time": kind}
        return self.known.setdefault((kind, rate), stream)
