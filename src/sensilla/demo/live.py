"""`demo --live`: the demo's test subjects as live watches, one of them with a failing sensor."""

from contextlib import suppress
from urllib.parse import quote

import polars as pl

from sensilla.errors import SensillaError
from sensilla.formats.read import read
from sensilla.options import ReadOptions, ReplayOptions
from sensilla.serve.replay import replay
from sensilla.serve.service import Service

TURN = 600  # samples of an exercise, before the next
STUCK_AFTER = 400


def play(path: str, service: Service) -> None:
    new = pl.read_csv(path).filter(pl.col("subject") >= 8, pl.int_range(pl.len()).over("recording") < TURN)
    table = new.select(pl.selectors.float(), watch=pl.format("watch{}-{}", "subject", "side"))
    faulty = (pl.col("watch") == table["watch"][-1]) & (pl.int_range(pl.len()).over("watch") >= STUCK_AFTER)
    table = table.with_columns(pl.when(faulty).then(0.0).otherwise(pl.first()).alias(table.columns[0]))
    url = f"{service.url}/streams/{{device}}?bearer={quote(service.server.token or '')}"
    with suppress(SensillaError):  # the service has stopped
        replay(
            read(table, ReadOptions(series="watch", rate="50")),
            ReplayOptions(to=url, now=True, loop=True),
            service.stopping,
        )
