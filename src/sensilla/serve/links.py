"""Keeping each source and destination connected, on a thread of its own."""

import json
import logging
import threading
import time
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from sensilla.errors import count
from sensilla.serve.connectors import Connector, Inlet, Outgoing, RejectedError
from sensilla.serve.ledger import Ledger
from sensilla.serve.store import alarms, decisions, excerpts

SOONEST, LATEST = 0.1, 5.0  # seconds before the next try
log = logging.getLogger("sensilla")


class Link(threading.Thread):
    def __init__(self, connector: Connector, role: str, stopping: threading.Event) -> None:
        super().__init__(daemon=True, name=role)
        self.connector, self.role, self.stopping = connector, role, stopping
        self.connected: float | None = None  # since when
        self.problem, self.pause, self.is_finished = "", SOONEST, False

    def run(self) -> None:
        while not (self.stopping.is_set() or self.is_finished):
            try:
                self.work()
            except Exception as error:  # each library has its own
                problem = self.connector.address.explained(error)
                if problem != self.problem and not self.stopping.is_set():
                    log.warning(f"{self.connector.address}: {problem} Trying again.")
                self.connected, self.problem = None, problem
                self.stopping.wait(self.pause)
                self.pause = min(2 * self.pause, LATEST)

    def work(self) -> None:
        raise NotImplementedError

    def ready(self) -> None:
        if self.problem:
            log.warning(f"{self.connector.address}: connected.")
        self.connected, self.problem, self.pause = self.connected or time.time(), "", SOONEST

    def summary(self) -> dict[str, Any]:
        return {
            "role": self.role,
            "url": str(self.connector.address),
            "connected": bool(self.connected),
            "problem": self.problem,
        }


class Source(Link):
    def __init__(self, connector: Connector, inlet: Inlet) -> None:
        super().__init__(connector, "from", inlet.stopping)
        self.inlet, inlet.ready = inlet, self.ready

    def work(self) -> None:
        self.connector.listen(self.inlet)
        self.is_finished = not self.stopping.is_set()

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"lost": self.inlet.lost}


class Destination(Link):
    """It sends what the store holds past its cursor, so whatever comes while it is down waits there."""

    def __init__(self, connector: Connector, role: str, ledger: Ledger, stopping: threading.Event) -> None:
        super().__init__(connector, role, stopping)
        self.ledger, self.table, self.news = ledger, alarms if role == "alarms" else decisions, threading.Event()
        self.key = f"{role} {connector.address.scheme}://{connector.address.place} {connector.address.key}"
        self.rejected, self.rejection = 0, ""

    @property
    def backlog(self) -> int:
        return self.ledger.last[self.table] - self.ledger.cursors[self.key]

    def work(self) -> None:
        with self.connector.sending() as send:
            while not self.stopping.is_set():
                self.news.clear()
                first = self.ledger.cursors[self.key]
                last = min(self.ledger.last[self.table], first + self.connector.batch)
                try:
                    send(outgoing := self._between(first, last) if last > first else [])
                except RejectedError as error:  # or one device would hold up all the others
                    rejection = f"for {outgoing[0][0]}, {self.connector.address.explained(error)}"
                    if not self.rejected:
                        log.warning(f"{self.connector.address}: {rejection} Such messages stay only in the store.")
                    self.rejected, self.rejection = self.rejected + 1, rejection
                self.ledger.cursors[self.key] = last
                self.ready()
                if not self.backlog:
                    self.news.wait(1)

    def _between(self, first: int, last: int) -> list[Outgoing]:
        if (
            self.table is decisions
            and (rows := self.ledger.newest)
            and rows[0]["id"] <= first + 1 <= last <= rows[-1]["id"]
        ):
            rows = rows[first + 1 - rows[0]["id"] : last + 1 - rows[0]["id"]]
            return [(own["device"], own["body"].encode()) for own in rows if not own["is_shadow"]]
        with self.ledger.store.engine.connect() as link:
            if self.table is decisions:
                return [
                    (device, body.encode()) for device, body in link.execute(DECISIONS, {"first": first, "last": last})
                ]
            found = link.execute(ALARMS.where(alarms.c.id.between(first + 1, last)).order_by(alarms.c.id)).mappings()
            return [(own["device"], json.dumps(as_alarm(dict(own), self.ledger.store.name)).encode()) for own in found]

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"backlog": self.backlog, "rejected": self.rejected, "rejection": self.rejection}


def place_cursors(destinations: list[Destination], ledger: Ledger) -> None:
    """A new URL goes on where one to the same server was dropped, as when a webhook gets a new secret."""
    dropped = [name for name in ledger.cursors if name not in [own.key for own in destinations]]
    for own in (own for own in destinations if own.key not in ledger.cursors):
        former = next(
            (name for name in dropped if name.split()[:2] == own.key.split()[:2] and name in ledger.cursors), ""
        )
        ledger.cursors[own.key] = ledger.cursors.pop(former, ledger.last[own.table])
    for name in filter(ledger.cursors.__contains__, dropped):
        role, server, _ = name.split()
        if waiting := ledger.last[alarms if role == "alarms" else decisions] - ledger.cursors[name]:
            log.warning(f"--{role} {server} is not given, and has not had {count(waiting, 'message')}. See --keep.")


DECISIONS = (
    sa.select(decisions.c.device, decisions.c.body)
    .where(decisions.c.id > sa.bindparam("first"), decisions.c.id <= sa.bindparam("last"), ~decisions.c.is_shadow)
    .order_by(decisions.c.id)
)
ALARMS = sa.select(alarms, excerpts.c.decision.label("body")).outerjoin(excerpts, excerpts.c.id == alarms.c.decision)


def as_alarm(row: dict[str, Any], store: str) -> dict[str, Any]:
    times = {
        name: row[name] and datetime.fromtimestamp(row[name], UTC).isoformat()
        for name in ("raised", "ended", "acknowledged")
    }
    decision = json.loads(row.pop("body") or "null")
    return row | times | {"id": f"{store}-a{row['id']}", "decision": decision}
