"""Which model is live and which is in shadow, and changing that while the service runs."""

import logging
import time

import sqlalchemy as sa

from sensilla.errors import SensillaError, listing
from sensilla.serve import store
from sensilla.serve.engine import snapshot
from sensilla.serve.engine.fleet import Outcome
from sensilla.serve.engine.lane import Lane
from sensilla.serve.engine.shadow import Comparison
from sensilla.serve.ledger import Ledger
from sensilla.serve.store import models

GIVEN, GIVEN_SHADOW, PREVIOUS = "given", "given shadow", "previous"  # models' names, in the store's `about`
log = logging.getLogger("sensilla")


class Lineup:
    def __init__(self, ledger: Ledger, given: Lane, shadow: Lane | None) -> None:
        """A model that was swapped in stays, until another is given at the start."""
        self.ledger, self.fleet, self.options = ledger, ledger.fleet, given.options
        self.names = {row["name"]: row["value"] for row in ledger.store.rows(sa.select(store.about))}
        live, earlier = given, self.fleet.shadow
        if self.names.get(GIVEN) == given.name != self.fleet.live.name:
            live = Lane(self.fleet.live.content, self.fleet.live.title, self.options)
            log.warning(f"The model {live.name} was swapped in earlier, and stays. POST /model/rollback goes back.")
        was_given = earlier and self.names.get(GIVEN_SHADOW) == earlier.name
        self.names |= {GIVEN: given.name, GIVEN_SHADOW: shadow.name if shadow else ""}
        if earlier and not (shadow or was_given):
            shadow = Lane(earlier.content, earlier.title, self.options)
        self.arrange(live, shadow if shadow and shadow.name != live.name else None)

    @property
    def previous(self) -> str | None:
        return self.names.get(PREVIOUS)

    def swap(self, content: bytes, title: str, as_shadow: bool) -> None:
        new, live, shadow = Lane(content, title, self.options), self.fleet.live, self.fleet.shadow
        if as_shadow and new.name == live.name:
            raise SensillaError("that is the live model.")
        tasks = [own.predictor.file.manifest.task for own in (new, live)]
        more = [name for name in new.fields.names if name not in live.fields.names]
        if as_shadow:
            self.arrange(live, new)
        elif shadow and shadow.name == new.name:
            self.promote()
        elif more or tasks[0] != tasks[1]:
            why = f"needs {listing(more)} too" if more else f"is for {tasks[0]}, not {tasks[1]}"
            raise SensillaError(f"the new model {why}. Run it in shadow first, and then promote it.")
        else:
            self.arrange(new, shadow)

    def promote(self) -> None:
        if not (shadow := self.fleet.shadow):
            raise SensillaError("there is no model in shadow.")
        self.arrange(shadow, None)

    def roll_back(self) -> None:
        if not (rows := self.ledger.store.rows(sa.select(models).where(models.c.name == self.previous))):
            raise SensillaError("there is no earlier model to go back to.")
        live, shadow = Lane(rows[0]["content"], rows[0]["title"], self.options), self.fleet.shadow
        self.arrange(live, shadow if shadow and shadow.name != live.name else None)

    def arrange(self, live: Lane, shadow: Lane | None) -> None:
        """Puts these in place between two steps, each warmed with what the devices sent last."""
        with self.ledger.lock:
            fleet, before = self.fleet, [own.name for own in self.fleet.lanes]
            fleet.live, fleet.shadow = self._warmed(live), shadow and self._warmed(shadow)
            for lane in fleet.lanes:
                lane.is_shadow = lane is fleet.shadow
            fleet.live.changed.update(fleet.live.tracks)
            self.names |= {PREVIOUS: before[0]} if live.name != before[0] else {}
            if [own.name for own in fleet.lanes] != before:
                fleet.comparison = Comparison()
            self.ledger.record(fleet.step([]) or Outcome(), None, self._write)

    def _warmed(self, lane: Lane) -> Lane:
        old = next((own for own in self.fleet.lanes if own.name == lane.name), self.fleet.live)
        if (old.name, old.options) == (lane.name, lane.options):
            return old
        snapshot.hand_over(old, lane)
        return lane

    def _write(self, link: sa.Connection) -> None:
        now, lanes = time.time(), self.fleet.lanes
        link.execute(models.update().where(models.c.name == self.previous).values(used=now))
        store.put(
            link, models, [{"name": own.name, "title": own.title, "content": own.content, "used": now} for own in lanes]
        )
        store.put(link, store.about, [{"name": name, "value": own} for name, own in self.names.items()])
