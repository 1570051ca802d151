"""The whole of `serve`: sources fill the inbox, the engine empties it into the store, and destinations follow that."""

import asyncio
import logging
import re
import threading
import time
from contextlib import ExitStack, suppress
from typing import Self

from sqlalchemy.exc import DBAPIError

from sensilla.errors import count
from sensilla.options import ServeOptions, StreamOptions, seconds
from sensilla.serve import connectors
from sensilla.serve.connectors.address import expanded
from sensilla.serve.engine.fleet import Limits, Outcome, Tick
from sensilla.serve.engine.lane import Lane
from sensilla.serve.inbox import Inbox
from sensilla.serve.ledger import Ledger
from sensilla.serve.lineup import Lineup
from sensilla.serve.links import Destination, Link, Source, place_cursors
from sensilla.serve.metrics import Metrics
from sensilla.serve.store import Store

TICK, STALL, HOUSEKEEPING, FAREWELL, NOTES = 0.25, 2.0, 30.0, 3.0, 10.0  # seconds
log = logging.getLogger("sensilla")


class Service:
    """It runs on threads of its own until it is closed. Use it with `with`."""

    def __init__(
        self, content: bytes, title: str, options: ServeOptions, shadow: tuple[bytes, str] | None = None
    ) -> None:
        from sensilla.serve.web.server import Server

        streaming, self.keep = options.narrowed(StreamOptions), seconds(options.keep, "--keep")
        silence = seconds(options.silence, "--silence") if options.silence else None
        limits = Limits(options.max_devices, _wait(options.lateness, "--lateness"), silence)
        live, second = Lane(content, title, streaming), shadow and Lane(*shadow, streaming)
        between = (live.spec.hop or live.spec.window) / live.rate if live.rate else 0  # one device's decisions
        batching = _wait(options.batching, "--batching") if options.batching else min(max(between / 8, 0.1), 0.2)
        named = {"from": options.sources, "to": options.to, "alarms": options.alarms}
        opened = [(role, connectors.of(url, role)) for role, urls in named.items() for url in dict.fromkeys(urls)]
        self.options, self.inbox, self.bad_noted = (
            options,
            Inbox(batching),
            0,
        )
        self.error: BaseException | None = None
        self.files = asyncio.Semaphore(2)  # large requests at a time
        self.stopping, self.finished, self.closed = (threading.Event() for _ in range(3))
        with ExitStack() as closing:
            self.server = closing.enter_context(Server(options))
            self.store = Store(expanded(str(options.store), "--store"))
            closing.callback(self.store.close)
            self.ledger = Ledger(self.store, live, limits, self.stopping)
            self.lineup = Lineup(self.ledger, live, second)
            live = self.ledger.fleet.live
            inlet = self.inbox, self.stopping, self.store.name, live.fields.names, live.rate
            self.sources = [Source(own, connectors.Inlet(*inlet)) for role, own in opened if role == "from"]
            self.destinations = [
                Destination(own, role, self.ledger, self.closed) for role, own in opened if role != "from"
            ]
            place_cursors(self.destinations, self.ledger)
            for own in self.sources:
                own.connector.check(own.inlet)
            self.ledger.on_stored, self.metrics = self._wake_destinations, Metrics(self)
            self.ledger.step([], None)  # which stores the new destinations' cursors
            self.engine = threading.Thread(target=self._run, daemon=True, name="engine")
            self.server.start(self)
            self.closing = closing.pop_all()
        for thread in [self.engine, *self.links]:
            thread.start()

    @property
    def url(self) -> str:
        return self.server.url

    @property
    def links(self) -> list[Link]:
        return [*self.sources, *self.destinations]

    def wait(self) -> None:
        """Until every source has ended, as standard input does, or the service fails."""
        self.finished.wait()
        if self.error:
            raise self.error

    def close(self) -> None:
        """What was taken in is decided and stored. What the destinations cannot take now waits for the next start."""
        if self.stopping.is_set():
            return
        self.stopping.set()
        with self.closing:
            self.server.stop()
            self.inbox.close()
            self.engine.join()
            until = time.monotonic() + FAREWELL
            while any(own.backlog and not own.problem for own in self.destinations) and time.monotonic() < until:
                before = sum(own.backlog for own in self.destinations)
                time.sleep(0.02)
                until = time.monotonic() + FAREWELL if sum(own.backlog for own in self.destinations) < before else until
            self.closed.set()
            self._wake_destinations()
            for own in self.links:
                own.join(max(0.1, until - time.monotonic()))
            if not self.error:
                with self.ledger.lock:
                    self.ledger.record(Outcome(), None)
            self._note_problems()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> None:
        try:
            self._decide()
        except BaseException as error:
            self.error = error
        self.finished.set()

    def _decide(self) -> None:
        since = ticked = tidied = time.time()
        noted = 0.0
        while not (self.inbox.is_closed and not self.inbox.messages):
            has_ended = bool(self.sources) and all(own.is_finished for own in self.sources)
            messages, now, tick = self.inbox.take(TICK), time.time(), None
            if abs(now - ticked) >= TICK:
                since = now if abs(now - ticked) > STALL else since
                joined = [own.connected for own in self.sources]
                tick, ticked = Tick(now, max(since, *filter(None, joined), 0), all(joined)), now
            self.ledger.step(messages, tick)
            self.metrics.observe(messages)
            if has_ended and not self.finished.is_set():
                with self.ledger.lock:
                    self.ledger.record(self.ledger.fleet.finish(), None)
                self.finished.set()
            if now > tidied + HOUSEKEEPING:
                tidied = 0 if self.tidy() else now
            if now > noted + NOTES and self._note_problems():
                noted = now

    def tidy(self) -> bool:
        by_backlog = sorted(self.destinations, key=lambda own: own.backlog)
        delivered = {own.table: self.ledger.cursors[own.key] for own in by_backlog}
        with suppress(DBAPIError):  # the store is down, which the next step will say
            return self.store.expire(time.time() - self.keep, self.options.max_decisions, delivered)
        return False

    def _note_problems(self) -> bool:
        fleet = self.ledger.fleet
        if (new := fleet.counts["bad"] - self.bad_noted) and fleet.problems:
            last, self.bad_noted = fleet.problems[-1], fleet.counts["bad"]
            log.warning(
                f"Refused {count(new, 'message')}. The last, from {last['device'] or 'a device'}: {last['problem']}"
            )
        return bool(new)

    def _wake_destinations(self) -> None:
        for own in self.destinations:
            own.news.set()


def _wait(text: str, option: str) -> float:
    return 0.0 if re.fullmatch(r"0+(m?s)?", text) else seconds(text, option)
