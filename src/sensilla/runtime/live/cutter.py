"""Cutting many streams into the windows that `Grid` cuts from a file, and running them in one batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from sensilla.data import align
from sensilla.data.examples import SIGNAL
from sensilla.data.runs import Floats, Ints, Mask, changes, spans, spread
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.runtime.graph import joined
from sensilla.runtime.live.rows import ADDED, IDLE, MARKED, OPENS, SILENT, Rows
from sensilla.runtime.predictor import Predictor
from sensilla.runtime.sharing.engine import Memory, are_whole
from sensilla.runtime.tape import Tape, grown
from sensilla.tasks import Outputs
from sensilla.tasks.anomaly import latched
from sensilla.tasks.samples import by_sample

ROOM, HOPS = 512, 8  # the most samples, and shared hops, of one stream at a time
NEVER = -(2**62)


class Cutter:
    """Answers hold the graph's outputs, their `stream`, and the places of their `start` and `end`."""

    def __init__(self, predictor: Predictor, spec: WindowSpec, constants: Callable[[Ints, Floats], Floats]) -> None:
        self.graph, self.task, self.spec, self.constants = predictor.graph, predictor.task, spec, constants
        self.hop, self.is_table = spec.hop or spec.window, spec.hop is None and spec.window == 1
        self.waits = spec.window - spec.lead if self.task.known_inputs or not spec.horizon else 0
        self.opening = 0 if spec.pads else spec.lead
        kinds = {"values": np.float32} | ({} if spec.unheld == "nothing" else {"readings": np.float64, "missing": bool})
        self.tapes = {name: self._tape(len(spec.channels), kind) for name, kind in kinds.items()}
        self.tapes |= {"place": self._tape(1, np.float64), "flags": self._tape(1, np.int8)}
        self.memory = Memory(shared, HOPS) if (shared := predictor.shared(self.hop)) else None
        # For each stream, in samples of its stretch: how many it has, where its next answer begins, the last that
        # had no reading, and where the window begins that shared work has reached.
        self.count, self.next, self.silent, self.reached = (np.zeros(0, np.int64) for _ in range(4))
        self.alarm = np.zeros(0, bool)
        self.is_muted = False  # rows that were answered elsewhere only fill the tapes

    def _tape(self, width: int, kind: type) -> Tape:
        return Tape(self.spec.window + 1, ROOM, width, kind, self.spec.horizon)

    def grow(self, slots: int) -> None:
        for tape in self.tapes.values():
            tape.grow(slots)
        if self.memory:
            self.memory.grow(slots)
        self.count, self.next = grown(self.count, slots), grown(self.next, slots, self.opening)
        self.silent, self.reached = grown(self.silent, slots, NEVER), grown(self.reached, slots, NEVER)
        self.alarm = grown(self.alarm, slots)

    def take(self, rows: Rows) -> Iterator[Outputs]:
        """`rows` are in the order of their slots."""
        for part in _rounds(rows):
            low, high = spans(changes(part.slot))
            slots = part.slot[low]
            if (opens := part.have(OPENS)[low]).any():
                yield from self.close(slots[opens])
            self._store(part, slots, low, high)
            yield from self._due(slots, self.count[slots] - self.waits)

    def close(self, slots: Ints) -> Iterator[Outputs]:
        """The end of a stretch: windows that pad go on to cover its last sample."""
        if self.spec.pads:
            count = self.count[slots]
            yield from self._due(slots, np.where(count > 0, (count - self.spec.span).clip(0) + self.hop - 1, -1))
        self.reset(slots)

    def reset(self, slots: Ints) -> None:
        self.count[slots], self.next[slots], self.alarm[slots] = 0, self.opening, False
        self.silent[slots] = self.reached[slots] = NEVER

    def look_ahead(self, slots: Ints, known: Floats) -> Iterator[Outputs]:
        """The forecasts up to the last sample, given [slot, step, input] for the steps after it."""
        index = self.tapes["values"].position(slots)[:, None] + np.arange(known.shape[1])
        self.tapes["values"].flat[index, -known.shape[2] :] = known
        self.tapes["missing"].flat[index, -known.shape[2] :] = np.isnan(known)
        yield from self._due(slots, self.count[slots], known.shape[1])

    def latest(self, slots: Ints, count: int) -> Floats:
        tape = self.tapes["place"]
        return tape.flat[tape.position(slots)[:, None] - np.arange(min(count, tape.keep), 0, -1)].ravel()

    def _store(self, rows: Rows, slots: Ints, low: Ints, high: Ints) -> None:
        counts, tape = high - low, self.tapes["values"]
        values = rows.values
        if (missing := np.isnan(values)).any() and not self.is_table:
            last = np.where(self.count[slots, None] > 0, tape.flat[tape.position(slots) - 1], np.nan)
            values, heads = np.insert(values, low, last, axis=0), low + np.arange(len(low))
            align.hold(values, heads)
            values = np.delete(values, heads, axis=0)
        for own in self.tapes.values():
            own.extend(slots, counts)
        behind = np.arange(len(rows)) - np.repeat(high, counts)
        index = np.repeat(tape.position(slots), counts) + behind
        stored = {"values": values, "readings": rows.values, "missing": missing}
        stored |= {"place": rows.place[:, None], "flags": rows.flags[:, None]}
        for name, own in self.tapes.items():
            own.flat[index] = stored[name]
        self.count[slots] += counts
        if (is_silent := rows.have(SILENT)).any():
            self.silent[rows.slot[is_silent]] = (self.count[rows.slot] + behind)[is_silent]

    def _due(self, slots: Ints, last: Ints, ahead: int = 0) -> Iterator[Outputs]:
        """The answers that begin up to each slot's `last` sample."""
        spec, counts = self.spec, ((last - self.next[slots]) // self.hop + 1).clip(0)
        if self.is_muted or not counts.any():
            return
        owner, number = spread(counts)
        slot = slots[owner]
        first, count = self.next[slot] + number * self.hop, self.count[slot]
        first = np.minimum(first, count - 1) if spec.pads else first
        self.next[slots] += counts * self.hop
        tape, missing = self.tapes["values"], self.tapes.get("missing")
        zero = (end := tape.position(slot)) - count
        low = np.maximum(zero, slot * tape.values.shape[1])
        windows = Windows(tape.flat, spec.window, zero + first - spec.lead, low, end + ahead, spec.pads)
        windows = replace(windows, missing=missing.flat, unheld=spec.lead * bool(spec.horizon)) if missing else windows
        if not (kept := self._kept(windows, slot, first)).all():
            windows, slot, first = windows[kept], slot[kept], first[kept]
        if len(windows):
            yield self._answers(windows, slot, first)

    def _kept(self, windows: Windows, slot: Ints, first: Ints) -> Mask:
        spec, flags = self.spec, self.tapes["flags"].flat[:, 0]
        unwanted = IDLE * (not self.task.answers_idle) | ADDED * (spec.span == 1 and not spec.horizon)
        own = flags[np.minimum(windows.start + spec.lead, windows.high - 1)]
        kept = own & (unwanted | MARKED) == MARKED * bool(spec.at)
        if spec.hop and spec.unheld != "all" and (doubt := self.silent[slot] >= first - spec.lead).any():
            some = windows[doubt]
            some = some.part(0, spec.lead) if spec.horizon else some
            steps = some.first[:, None] + np.arange(some.length)
            silent = (flags.take(steps, mode="clip") & SILENT > 0) & (steps < some.end[:, None])
            kept[doubt] &= 2 * silent.sum(axis=1) <= some.end - some.first + spec.horizon
        return kept

    def _answers(self, windows: Windows, slot: Ints, first: Ints) -> Outputs:
        spec, place, flags = self.spec, self.tapes["place"].flat[:, 0], self.tapes["flags"].flat[:, 0]
        told = windows.part(0, spec.lead) if spec.horizon else windows.part(spec.lead, spec.span)
        if spec.calendar or spec.per:
            windows = replace(windows, constants=self.constants(slot, place[told.end - 1]))
        outputs = dict(self._run(windows, slot, first - spec.lead))
        if spec.answers_samples:
            samples, window, outputs = by_sample(told, outputs)
            outputs |= {"readings": self.tapes["readings"].flat[samples]} if "readings" in self.tapes else {}
            outputs |= {"stream": slot[window], "start": (at := self._filled_places(samples)), "end": at}
            is_row = flags[samples] & ADDED == 0
            return outputs if self.task.answers_lost else {name: own[is_row] for name, own in outputs.items()}
        if "level" in outputs:
            is_first = changes(slot) | self.is_table
            outputs["alarm"] = latched(outputs["level"], is_first, self.alarm[slot] & (not self.is_table))
            self.alarm[slot] = outputs["alarm"]
        outputs |= {"idle": flags[told.start] & IDLE > 0} if spec.active and self.task.answers_idle else {}
        return outputs | {"stream": slot, "start": place[told.start], "end": place[told.end - 1]}

    def _filled_places(self, samples: Ints) -> Floats:
        """A lost sample lies evenly between the rows around it."""
        place, flags = self.tapes["place"].flat[:, 0], self.tapes["flags"].flat[:, 0]
        places = place[samples]
        if (is_lost := flags[samples] & ADDED > 0).any():
            reach = np.arange(1, self.spec.window)
            back, on = (
                1 + (flags.take(samples[is_lost, None] + way * reach, mode="clip") & ADDED == 0).argmax(axis=1)
                for way in (-1, 1)
            )
            places[is_lost] += (place[samples[is_lost] + on] - places[is_lost]) * back / (back + on)
        return places

    def _run(self, windows: Windows, slot: Ints, start: Ints) -> Outputs:
        """Each stream's last run of whole windows shares work. Any before it go through the window graph."""
        if not self.memory:
            return self.graph.run({SIGNAL: windows})
        low, high = spans(changes(slot))
        is_whole, is_even = are_whole(windows), np.append(np.diff(start) == self.hop, False)
        is_even[high - 1] = True
        # A window that is left out, or an opening, lies before the run.
        begins = np.maximum(low, np.maximum.reduceat(np.where(is_whole & is_even, 0, np.arange(len(slot)) + 1), low))
        batches, order, lengths = [], [], high - begins
        for length in set(lengths.tolist()) - {0}:
            index = begins[lengths == length, None] + np.arange(length)
            slots, own = slot[index[:, 0]], windows if index.size == len(slot) else windows[index.ravel()]
            batches.append(self.memory.follow(slots, own, self.reached[slots] != start[index[:, 0]] - self.hop))
            self.reached[slots] = start[index[:, -1]]
            order.append(index.ravel())
        if len(order) == 1 and len(order[0]) == len(slot):
            return batches[0]
        if len(rest := np.flatnonzero(np.arange(len(slot)) < np.repeat(begins, high - low))):
            batches, order = [*batches, self.graph.run({SIGNAL: windows[rest]})], [*order, rest]
        back = np.argsort(np.concatenate(order))
        return {name: values[back] for name, values in joined(batches).items()}


def _rounds(rows: Rows) -> list[Rows]:
    """Parts in which a stream has at most `ROOM` rows, and opens a stretch only with its first."""
    is_first, numbers = changes(rows.slot), np.arange(len(rows))
    begins = is_first | rows.have(OPENS)
    if len(rows) > ROOM:
        begins |= (numbers - np.maximum.accumulate(numbers * begins)) % ROOM == 0
    if (begins == is_first).all():
        return [rows] if len(rows) else []
    part = begins.cumsum()
    part -= np.maximum.accumulate(part * is_first)
    return [rows[own] for own in np.split(np.argsort(part, kind="stable"), np.bincount(part).cumsum()[:-1])]
