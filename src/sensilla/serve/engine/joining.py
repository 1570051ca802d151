"""One device's samples, put in order and joined into whole rows, by the rules for files."""

import bisect
from collections import Counter
from dataclasses import dataclass, field
from operator import itemgetter

from sensilla.data.timing import LOST_STEP, RESTART_STEPS
from sensilla.serve.engine.fields import OPENING, WHEN
from sensilla.serve.payloads import Sample

MOST_ROWS, LATE_MESSAGES = 8192, 3
ARRIVED = "__arrived"
when = itemgetter(WHEN)


@dataclass
class Joiner:
    """A row waits for a channel that is due, and after a hole for a late message. Its fields are plain data."""

    fields: list[str]
    last: float | None = None  # the time of the last row that went on
    rows: list[Sample] = field(default_factory=list)
    # For each field that has been heard: its latest time, and its shortest step.
    heard: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    carried: Sample = field(default_factory=dict)  # readings that missed their row
    problem: str = ""  # with the last message
    patience: int = RESTART_STEPS  # rows after a hole

    @property
    def unheard(self) -> list[str]:
        return [name for name in self.fields if name not in self.heard]

    def add(self, samples: list[Sample], step: float | None, now: float, counts: Counter[str]) -> list[Sample]:
        """Returns the rows from before a restart. `step` is the usual time between samples."""
        ended, free, self.problem = [], 0, ""
        self.patience = max(RESTART_STEPS, LATE_MESSAGES * len(samples))
        for sample in samples:
            own, time = [name for name in self.fields if name in sample], sample[WHEN]
            if time is None:
                free = self._fill(sample | {ARRIVED: now}, own, free)
                self.heard |= dict.fromkeys(own, (None, None))
                continue
            if self._restarts(time, own, step or 0.0):
                ended += self.release(step, float("inf"), counts)
                self.last, self.heard = None, dict.fromkeys(self.heard, (None, None))
            self._note(time, own)
            is_whole, reach = len(own) == len(self.fields), 0.51 * (step or 0)
            if self.last is None or time > self.last + reach or (is_whole and time >= self.last):
                self._place(sample | {ARRIVED: now}, own, reach)
            else:
                counts["late"] += 1
                if not is_whole and step and self.last - time > self.patience * step:
                    self.problem = f"{own[0]} is {self.last - time:.4g} s behind another channel. See --lateness."
                self.carried |= {} if is_whole else {name: sample[name] for name in own}
        return ended

    def release(self, step: float | None, overdue: float, counts: Counter[str]) -> list[Sample]:
        """The rows that are ready, and all up to the last that arrived by `overdue`."""
        rows, excess = self.rows, max(0, len(self.rows) - MOST_ROWS)
        if self.unheard:  # the model would answer from the training mean
            counts["dropped"] += excess
            del rows[:excess]
            return []
        forced, ready = excess, 0
        if rows and rows[0][ARRIVED] <= overdue:
            forced = max(excess, *(place for place, own in enumerate(rows, 1) if own[ARRIVED] <= overdue))
        while ready < len(rows):
            row = rows[ready]
            is_hole = step and self.last is not None and row[WHEN] - self.last > LOST_STEP * step
            is_awaited = is_hole and len(rows) - ready <= self.patience and OPENING not in row
            is_awaited = is_awaited and not (ready and rows[ready - 1][ARRIVED] == row[ARRIVED])  # inside a message
            if ready >= forced and (is_awaited or not self._is_complete(row, 0.51 * (step or 0))):
                break
            self.last, ready = row[WHEN], ready + 1
        released, self.rows = rows[:ready], rows[ready:]
        if released and self.carried:
            released[0], self.carried = self.carried | released[0], {}
        return released

    def _restarts(self, time: float, own: list[str], step: float) -> bool:
        """Its own channels' clock has jumped back, to long before the rows that went on."""
        limit, latest = time + RESTART_STEPS * step, [self.heard.get(name, (None, None))[0] for name in own]
        return all(known is not None and known > limit for known in [self.last, *latest])

    def _note(self, time: float, own: list[str]) -> None:
        for name in own:
            latest, period = self.heard.get(name, (None, None))
            if latest is None or time > latest:
                self.heard[name] = time, None if latest is None else min(time - latest, period or float("inf"))

    def _place(self, sample: Sample, own: list[str], reach: float) -> None:
        """Its readings join the nearest row within half a step that lacks them, or else add a row."""
        rows, time = self.rows, sample[WHEN]
        near = rows[
            bisect.bisect_left(rows, time - reach, key=when) : bisect.bisect_right(rows, time + reach, key=when)
        ]
        if open_rows := [row for row in near[:64] if row.keys().isdisjoint(own)]:
            row = min(open_rows, key=lambda row: abs(row[WHEN] - time))
            row |= sample | {WHEN: row[WHEN], ARRIVED: row[ARRIVED]}
        else:
            bisect.insort_right(rows, sample, key=when)

    def _fill(self, sample: Sample, own: list[str], start: int) -> int:
        """With no times, readings go to the earliest row that lacks them. Returns where the next may go."""
        place = len(self.rows)
        while place > start and self.rows[place - 1].keys().isdisjoint(own):
            place -= 1
        if place == len(self.rows):
            self.rows.append({})
        self.rows[place] = sample | self.rows[place]
        return place + 1

    def _is_complete(self, row: Sample, reach: float) -> bool:
        """Each channel is in it, has gone past it, or is not yet due."""
        lacking = [name for name in self.fields if name not in row]
        if row[WHEN] is None:
            return all(name in self.rows[-1] for name in lacking)
        return all(
            latest is not None and (latest >= row[WHEN] - reach or row[WHEN] + reach < latest + (period or 0))
            for latest, period in map(self.heard.__getitem__, lacking)
        )
