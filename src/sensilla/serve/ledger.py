"""The fleet and the store, kept in step: each step is stored whole, or played again after a crash."""

import json
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import sqlalchemy as sa

from sensilla.errors import SensillaError
from sensilla.serve import store
from sensilla.serve.engine import snapshot
from sensilla.serve.engine.fleet import Fleet, Limits, Outcome, Tick
from sensilla.serve.engine.history import PLACE
from sensilla.serve.engine.lane import Lane
from sensilla.serve.inbox import Message
from sensilla.serve.store import Store, alarms, decisions, excerpts, journal

SHORTEST_JOURNAL = 2**24  # bytes, before a checkpoint takes its place
MOVE_CURSOR = store.cursors.update().where(store.cursors.c.name == sa.bindparam("own"))
log = logging.getLogger("sensilla")


class Ledger:
    """Whoever touches the fleet holds `lock`."""

    def __init__(self, own: Store, first: Lane, limits: Limits, stopping: threading.Event) -> None:
        self.store, self.stopping, self.lock = own, stopping, threading.RLock()
        self.last = {table: own.last(table) for table in (journal, decisions, alarms)}
        self.cursors: dict[str, int] = {row["name"]: row["position"] for row in own.rows(sa.select(store.cursors))}
        self.saved_cursors, self.trouble, self.room = dict(self.cursors), "", 0
        self.newest: list[dict[str, Any]] = []  # the rows of the last step, which save destinations a query
        self.on_stored: Callable[[], None] = lambda: None
        self.fleet = self._recovered() or Fleet(first, limits)
        self.fleet.limits = limits

    def _recovered(self) -> Fleet | None:
        """What the steps since the checkpoint decided is already stored."""
        fleet = None
        for row in self.store.rows(sa.select(journal).order_by(journal.c.id)):
            if row["is_checkpoint"]:
                fleet = snapshot.from_checkpoint(row["content"], self.store.model)
            elif fleet:
                fleet.step(*snapshot.from_entry(row["content"]))
        if fleet:
            fleet.counts.clear()
            fleet.recall(self.store.rows(sa.select(alarms).where(alarms.c.ended.is_(None))))
        return fleet

    def step(self, messages: list[Message], tick: Tick | None) -> None:
        with self.lock:
            entry = snapshot.entry(messages, tick)
            if outcome := self.fleet.step(messages, tick):
                self.room -= len(entry)
                bodies = self.record(outcome, entry if self.room > 0 else None)
                _reply(messages, outcome, bodies)
            elif self.cursors != self.saved_cursors:
                self._commit(lambda link: None)
        for own in messages:
            if own.stored:
                own.stored(own)

    def record(
        self, outcome: Outcome, entry: bytes | None, more: Callable[[sa.Connection], None] | None = None
    ) -> list[str]:
        """In one transaction with its journal entry, or with none, a checkpoint. Returns the decisions, with ids."""
        now, first, name = time.time(), self.last[decisions] + 1, self.store.name
        bodies = [f'{{"id":"{name}-{number}",{own.body[1:]}' for number, own in enumerate(outcome.decisions, first)]
        made = [
            {
                "id": number,
                "device": own.device,
                "made": now,
                "place": own.place,
                "is_shadow": own.is_shadow,
                "body": body,
            }
            for number, (own, body) in enumerate(zip(outcome.decisions, bodies, strict=True), first)
        ]
        kept = [self.excerpt(made[own.decision]) for own in outcome.alarms if own.kind and own.decision is not None]
        content = entry or snapshot.checkpoint(self.fleet)
        step = {"id": self.last[journal] + 1, "is_checkpoint": entry is None, "content": content}

        def write(link: sa.Connection) -> None:
            if self.trouble and link.scalar(sa.select(journal.c.id).where(journal.c.id == step["id"])):
                return  # it was only the commit's answer that was lost
            if entry is None:
                link.execute(journal.delete())
            link.execute(journal.insert(), step)
            if made:
                link.execute(decisions.insert(), made)
            store.put(link, excerpts, kept)
            number = self.last[alarms]
            for own in outcome.alarms:
                if own.kind:
                    number, decision = number + 1, None if own.decision is None else first + own.decision
                    link.execute(alarms.insert(), own._asdict() | {"id": number, "decision": decision, "raised": now})
                else:
                    is_open = (alarms.c.device == own.device) & alarms.c.ended.is_(None) & (alarms.c.text == own.text)
                    link.execute(alarms.update().where(is_open).values(ended=now))
            if more:
                more(link)

        self._commit(write)
        self.room = max(SHORTEST_JOURNAL, 2 * len(content)) if entry is None else self.room
        self.newest = made
        self.last[journal] += 1
        self.last[decisions] += len(made)
        self.last[alarms] += sum(bool(own.kind) for own in outcome.alarms)
        self.fleet.counts["decisions"] += sum(own.place is not None and not own.is_shadow for own in outcome.decisions)
        if made or outcome.alarms:
            self.on_stored()
        return bodies

    def excerpt(self, decision: dict[str, Any]) -> dict[str, Any]:
        """A stored decision with the samples of its window, if they are still at hand."""
        lane, samples = self.fleet.live, None
        if (track := lane.tracks.get(decision["device"])) and decision["place"] is not None:
            rows = lane.history.last(track.slot)
            if len(found := np.flatnonzero(rows[:, PLACE] == decision["place"])):
                spec, ratio = lane.spec, track.stream.ratio or 1
                end = found[-1] + 1 + round(spec.trail / ratio)
                samples = signal(lane, rows[max(0, end - round((spec.window - spec.horizon) / ratio)) : end])
        return {"id": decision["id"], "decision": decision["body"], "samples": json.dumps(samples)}

    def _commit(self, write: Callable[[sa.Connection], None]) -> None:
        """While the store is down or full, the service waits, and so do its sources."""
        while True:
            cursors = dict(self.cursors)
            try:
                with self.store.writing() as link:
                    write(link)
                    for name in self.saved_cursors.keys() - cursors.keys():
                        link.execute(store.cursors.delete().where(store.cursors.c.name == name))
                    for name, own in cursors.items():
                        if name not in self.saved_cursors:
                            store.put(link, store.cursors, [{"name": name, "position": own}])
                        elif own != self.saved_cursors[name]:
                            link.execute(MOVE_CURSOR, {"own": name, "position": own})
                self.saved_cursors, self.trouble = cursors, ""
                return
            except sa.exc.DBAPIError as error:
                if isinstance(error, sa.exc.IntegrityError) or self.stopping.is_set():
                    raise SensillaError(f"cannot write to the store: {store.reason(error)}") from None
                if not self.trouble:
                    log.warning(f"Waiting for the store: {store.reason(error)}")
                self.trouble = store.reason(error)
                self.stopping.wait(0.5)


def signal(lane: Lane, rows: Any) -> dict[str, Any]:
    """Rows of a history as JSON."""
    values = np.where(np.isfinite(rows), rows, np.array(None)).T.tolist()
    return {"places": values[PLACE], "channels": dict(zip(lane.spec.channels, values, strict=False))}


def _reply(messages: list[Message], outcome: Outcome, bodies: list[str]) -> None:
    waiting = {name: own.replies for own in messages if own.replies is not None for name in own.devices}
    for own, body in zip(outcome.decisions, bodies, strict=True) if waiting else []:
        if own.device in waiting and not own.is_shadow:
            waiting[own.device].append(body)
