"""`Model.stream()`: samples in, finished decisions out."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sensilla.data import columns
from sensilla.data.examples import SIGNAL
from sensilla.data.grid import phases
from sensilla.data.recordings import RATE_TOLERANCE
from sensilla.data.runs import Floats, Ints
from sensilla.data.signals import MAX_UPSAMPLING
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, count, listing, located
from sensilla.options import StreamOptions, samples
from sensilla.runtime.graph import joined
from sensilla.runtime.live.cutter import Cutter
from sensilla.runtime.live.intake import UNKNOWN, Intake, Pushed
from sensilla.runtime.live.pace import Pace, Resampler, pass_steady
from sensilla.runtime.live.rows import IDLE, OPENS, Rows
from sensilla.runtime.predictor import Predictor
from sensilla.runtime.tape import grown
from sensilla.tasks import Outputs
from sensilla.tasks.future import RECENT_ROWS, times_after


class Position(NamedTuple):
    rows: int  # taken so far
    behind: float  # how many rows ago the next answer began
    alarm: bool
    idle: int


class Stream:
    """One live stream or many. However the samples are cut into pushes, the rows are those of `predict`."""

    def __init__(self, predictor: Predictor, options: StreamOptions) -> None:
        self.predictor, self.options, spec = predictor, options, predictor.spec
        predictor.check(options)
        hop = samples(options.hop, spec.rate, "--hop") if options.hop else spec.hop
        self.spec = spec.model_copy(update={"hop": hop, "at": options.at or spec.at})
        self.intake = Intake(self.spec, predictor.file.manifest.reading.overridden(options))
        self.cutter = Cutter(predictor, self.spec, self._constants)
        self.rate, self.ratio = _rates(options.rate, self.spec)
        self.slots: dict[Hashable, int] = {}
        self.names: list[Hashable] = []
        self.free: list[int] = []
        self.paces: dict[int, Pace] = {}
        self.resamplers: dict[int, Resampler] = {}
        self.rows, self.idle, self.machines = (np.zeros(0, np.int64) for _ in range(3))
        self.numbered = 0  # how many streams, from the first, are named by their slots

    def push(self, samples: Any, times: Any = None, ahead: Any = None) -> pl.DataFrame:
        """Takes samples, and returns the decisions that they finish.

        `samples` is [time, channel] or a frame. For many streams it is [stream, time, channel], or a dict of those by
        name, and so are the others. `times` are seconds or stamps, which reveal gaps. `ahead` is [step, input], the
        known inputs of a forecast for the horizon after the last sample.
        """
        return self.frame(self.run(samples, times, ahead))

    def run(self, samples: Any, times: Any = None, ahead: Any = None) -> Outputs:
        """`push` as arrays: the graph's outputs, `start`, `end`, and `stream`, which indexes `names`."""
        is_stacked = getattr(samples, "ndim", 0) == 3
        if is_stacked and self.intake.is_plain and times is None and not (self.ratio or self._known or self.paces):
            return self._joined(self.cutter.take(self._stacked(samples)))
        if is_stacked or isinstance(samples, Mapping):
            given, times, ahead = _by_name(samples), _by_name(times), _by_name(ahead)
        else:
            given, times, ahead = {None: samples}, {None: times}, {None: ahead}
        if stray := [name for name in [*times, *ahead] if name not in given]:
            raise SensillaError(f"times and ahead must be by stream, as the samples are, but there is no {stray[0]!r}.")
        if len(given) > 1 and set(given) == set(self.spec.channels):
            raise SensillaError("a dictionary holds streams, not channels. Make it a frame: pl.DataFrame(samples).")
        pushed: dict[int, Pushed] = {}
        futures: dict[int, Floats] = {}
        with self._all_or_nothing(given):
            for name, own in given.items():
                with located(f"stream {name}" if name is not None else "push"):
                    pushed[slot := self.slot(name)] = self.intake(own, times.get(name))
                    self.check(slot, pushed[slot])
                    futures |= {slot: self.future(ahead.get(name))} if self._known else {}
        slots = sorted(slot for slot, own in pushed.items() if len(own.values))
        parts = [pushed[slot] for slot in slots]
        answers = (
            self.take(np.array(slots), np.array([len(own.values) for own in parts]), Pushed.joined(parts))
            if slots
            else self._blank
        )
        return self._joined([answers, self.look_ahead(futures)]) if futures else answers

    def take(self, slots: Ints, counts: Ints, pushed: Pushed) -> Outputs:
        """So many checked rows for each rising slot. Those of a steady clock cost no work of their own."""
        high, slot = counts.cumsum(), np.repeat(slots, counts)
        low, place = high - counts, pushed.seconds
        if place is None:
            place = np.arange(1.0, len(slot) + 1) + np.repeat(self.rows[slots] - low, counts)
        rows = Rows.of(slot, pushed.values, place, pushed.flags)
        is_plain = np.full(len(slots), not self.ratio and pushed.idle is None)
        if pushed.seconds is not None and not self.cutter.is_table and is_plain[0]:
            is_plain = pass_steady([self.paces[own] for own in slots.tolist()], rows, low, high)
        self.rows[slots] += counts * is_plain
        if not is_plain.all():
            others = [self._rows(slots[own], pushed[low[own] : high[own]]) for own in np.flatnonzero(~is_plain)]
            rows = Rows.joined([rows[np.repeat(is_plain, counts)], *others])
            rows = rows[np.argsort(rows.slot, kind="stable")]
        return self._joined(self.cutter.take(rows))

    def look_ahead(self, futures: Mapping[int, Floats]) -> Outputs:
        slots = sorted(futures)
        return self._joined(self.cutter.look_ahead(np.array(slots), np.stack([futures[own] for own in slots])))

    def position(self, name: Hashable) -> Position:
        slot, cutter = self.slots[name], self.cutter
        behind = (cutter.count[slot] - cutter.next[slot]) / (self.ratio or 1)
        return Position(int(self.rows[slot]), float(behind), bool(cutter.alarm[slot]), int(self.idle[slot]))

    def resume(self, name: Hashable, past: Pushed, position: Position) -> Outputs:
        """Goes on where another stream stopped, perhaps of another model. `past` holds its last rows."""
        slot, cutter, size, ratio = self.slot(name), self.cutter, len(past.values), self.ratio or 1
        self.rows[slot], self.idle[slot] = position.rows - size, position.idle
        if past.seconds is not None:
            self.pace(slot).resume(past.seconds)
        # A shorter window than the last one's already has answers to give.
        known = size - int(np.clip(np.ceil(position.behind - max(0, cutter.waits - 1) / ratio - 1e-6), 0, size))
        cutter.is_muted = True
        list(cutter.take(self._rows(slot, past[:known])))
        cutter.is_muted, cutter.alarm[slot] = False, position.alarm
        cutter.next[slot] = max(cutter.opening, cutter.count[slot] - round((position.behind - size + known) * ratio))
        return self._joined(cutter.take(self._rows(slot, past[known:]))) if known < size else self._blank

    def gap(self, *names: Hashable) -> pl.DataFrame:
        """Says that samples were lost, in these streams or in all. Returns what was still waiting for later ones."""
        return self.frame(self.flush(*names))

    def close(self, *names: Hashable) -> pl.DataFrame:
        """As `gap`, and then forgets the streams, so that their memory serves new ones."""
        last = self.gap(*names)
        self.forget(*names)
        return last

    def forget(self, *names: Hashable) -> None:
        for slot in [self.slots.pop(name) for name in names or list(self.slots)]:
            self.paces.pop(slot, None), self.resamplers.pop(slot, None)
            self.free.append(slot)
            self.cutter.reset(np.array([slot]))
        self.numbered = 0

    def flush(self, *names: Hashable) -> Outputs:
        """`gap` without the cost of a frame."""
        if lacking := [name for name in names if name not in self.slots]:
            raise SensillaError(f"there is no stream named {listing(map(repr, lacking))}.")
        slots = sorted({self.slots[name] for name in names or self.slots})
        if not slots:
            return self._blank
        waiting = [self._rows(slot, Pushed(np.zeros((0, len(self.spec.channels)))), is_final=True) for slot in slots]
        return self._joined([*self.cutter.take(Rows.joined(waiting)), *self.cutter.close(np.array(slots))])

    def frame(self, answers: Outputs) -> pl.DataFrame:
        """What `run` gives, as the rows of `predict`."""
        task, intake, rows = self.predictor.task, self.intake, len(answers["stream"])
        places = [intake.as_times(answers[name], name) for name in ("start", "end")]
        if self.spec.unheld == "all":
            places = [places[0].alias(intake.name)]
        values = task.columns({name: own for name, own in answers.items() if name not in ("stream", "start", "end")})
        if self.spec.horizon:
            origin = np.repeat(np.arange(rows), len(values[0]) // max(1, rows))
            places = [own.gather(origin) for own in places]
            recent = intake.as_times(self.cutter.latest(answers["stream"][-1:], RECENT_ROWS), intake.name)
            rate = None if intake.axis is None else self.spec.rate
            values.insert(2, times_after(places[1], values[1], recent, intake.units, rate))
        if self.names != [None]:
            streams = pl.Series(
                "stream", [self.names[own] for own in answers["stream"].tolist()] or self.names[:1], strict=False
            )
            streams = streams if rows else streams.clear()
            places.insert(0, streams.gather(origin) if self.spec.horizon else streams)
        return pl.DataFrame(places + values)

    @contextmanager
    def _all_or_nothing(self, names: Iterable[Hashable]) -> Iterator[None]:
        """Checking a push opens streams and notes their clocks, which a refusal undoes."""
        axis, new = self.intake.axis, [own for own in names if own not in self.slots]
        slots = [self.slots[own] for own in names if own in self.slots]
        seen = {own: (pace.stamps, pace.rate) if (pace := self.paces.get(own)) else None for own in slots}
        try:
            yield
        except SensillaError:
            self.intake.axis = axis
            for slot, before in seen.items():
                if before:
                    self.paces[slot].stamps, self.paces[slot].rate = before
                else:
                    self.paces.pop(slot, None)
            if opened := [own for own in new if own in self.slots]:
                self.forget(*opened)
            raise

    @property
    def _known(self) -> list[str]:
        return self.predictor.task.known_inputs

    @cached_property
    def _blank(self) -> Outputs:
        """No answers, of the right kinds."""
        outputs = self.predictor.graph({SIGNAL: np.zeros((1, *self.spec.shape))})
        blank = {name: (own[..., 0] if self.spec.answers_samples else own)[:0] for name, own in outputs.items()}
        blank |= {"alarm": np.zeros(0, bool)} if "level" in blank else {}
        blank |= {"idle": np.zeros(0, bool)} if self.spec.active and self.predictor.task.answers_idle else {}
        blank |= {"readings": np.zeros((0, len(self.spec.channels)))} if self.spec.unheld == "all" else {}
        return blank | {"stream": np.zeros(0, np.int64), "start": np.zeros(0), "end": np.zeros(0)}

    def _joined(self, answers: Iterable[Outputs]) -> Outputs:
        found = [own for own in answers if len(own["stream"])]
        return joined(found) if len(found) > 1 else found[0] if found else self._blank

    def slot(self, name: Hashable) -> int:
        if name in self.slots:
            return self.slots[name]
        machine = self._machine(name)
        if not self.free:
            self.free.append(len(self.names))
            self.names.append(name)
        if len(self.names) > len(self.rows):
            self.cutter.grow(size := len(self.names) + len(self.names) // 4)
            self.rows, self.idle, self.machines = (grown(own, size) for own in (self.rows, self.idle, self.machines))
        slot = self.slots[name] = self.free.pop()
        self.names[slot], self.rows[slot], self.idle[slot], self.machines[slot] = name, 0, IDLE, machine
        return slot

    def _machine(self, name: Hashable) -> int:
        if not self.spec.per:
            return 0
        if (wanted := self.options.machine or str(name)) not in self.spec.machines:
            raise SensillaError(
                f"the model has a normal for each {self.spec.per}. Name the stream after one, or give "
                f"model.stream(machine=...), from: {listing(self.spec.machines)}."
            )
        return self.spec.machines.index(wanted)

    def _stacked(self, array: Floats) -> Rows:
        """Streams that keep step cost no work of their own in Python."""
        streams, length = array.shape[:2]
        values = self.intake.checked(array.reshape(streams * length, array.shape[2]), self.spec.channels)
        self.check(0, Pushed(values))
        if streams > self.numbered:
            if any(self.slot(name) != name for name in range(streams)):
                slots = np.array([self.slot(name) for name in range(streams)])
                return Rows.joined([self._rows(slots[own], Pushed(array[own])) for own in np.argsort(slots)])
            self.numbered = streams
        place = self.rows[:streams, None] + np.arange(1.0, length + 1)
        self.rows[:streams] += length
        return Rows.of(np.repeat(np.arange(streams), length), values, place.ravel())

    def pace(self, slot: int) -> Pace:
        if slot not in self.paces:
            self.paces[slot] = Pace(self.spec, self.rate, self.options.patience)
        return self.paces[slot]

    def check(self, slot: int, pushed: Pushed) -> None:
        if pushed.seconds is not None:
            if not self.paces and self.rows.any():
                raise SensillaError("these samples have times, but earlier ones had none.")
            self.pace(slot).check(pushed.seconds)
        elif len(pushed.values) and self.paces:
            raise SensillaError("these samples have no times, but earlier ones had.")
        if (
            len(pushed.values)
            and self.spec.calendar
            and (self.intake.axis is None or self.intake.axis.dtype.is_numeric())
        ):
            raise SensillaError(
                "the model uses the calendar, so the samples need dates: give times, or a column of them."
            )

    def future(self, ahead: Any) -> Floats:
        known, horizon = self._known, self.spec.horizon
        if hasattr(ahead, "columns"):
            ahead = np.stack([ahead[columns.find(name, list(ahead.columns), "ahead")] for name in known], axis=1)
        values = np.zeros((0, 1)) if ahead is None else self.intake.checked(ahead, known)[:horizon]
        if len(values) < horizon or np.isnan(values[-1]).any():
            raise SensillaError(
                f"the model needs {listing(known)} for the {count(horizon, 'step')} ahead. Give ahead=."
            )
        return values

    def _rows(self, slot: int, pushed: Pushed, is_final: bool = False) -> Rows:
        size, flags = len(pushed.values), pushed.flags
        if pushed.idle is not None:
            idle = np.append(self.idle[slot], pushed.idle)
            idle = idle[np.maximum.accumulate(np.arange(size + 1) * (idle != UNKNOWN))]
            flags, self.idle[slot] = flags | idle[1:] | OPENS * (np.diff(idle) != 0), idle[-1]
        place = self.rows[slot] + np.arange(1.0, size + 1) if pushed.seconds is None else pushed.seconds
        self.rows[slot] += size
        rows = Rows.of(np.full(size, slot), pushed.values, place, flags)
        if slot in self.paces and not self.cutter.is_table:
            rows = self.paces[slot].take(rows, is_final)
        if self.ratio:
            self.resamplers[slot] = self.resamplers.get(slot) or Resampler(self.spec, self.ratio)
            rows = self.resamplers[slot].take(rows, is_final)
        return rows

    def _constants(self, slots: Ints, places: Floats) -> Floats:
        values = phases(self.intake.as_times(places, "time"), self.spec) if self.spec.calendar else []
        return np.stack(values + [self.machines[slots]] * bool(self.spec.per), axis=1).astype(np.float32)


def _by_name(given: Any) -> Mapping[Hashable, Any]:
    return given if isinstance(given, Mapping) else {} if given is None else dict(enumerate(given))


def _rates(text: str | None, spec: WindowSpec) -> tuple[float | None, float | None]:
    """The rate of the samples, and the factor to the model's where they differ."""
    if text is None:
        return spec.rate, None
    rate = pl.Series([text.lower().removesuffix("hz").strip()]).cast(pl.Float64, strict=False)[0]
    if not (rate and 0 < rate < np.inf):
        raise SensillaError(f"--rate {text} must give a positive number of samples per second.")
    if not spec.rate or abs(spec.rate / rate - 1) <= RATE_TOLERANCE:
        return rate, None
    if spec.unheld == "all" or spec.rate / rate > MAX_UPSAMPLING:
        raise SensillaError(f"this model cannot take {rate:g} samples a second. Fit one for that rate.")
    return rate, spec.rate / rate
