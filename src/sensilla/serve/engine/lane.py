"""One model, run over every device."""

import io
from collections import Counter
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from sensilla.data.recordings import RATE_TOLERANCE
from sensilla.data.runs import Floats
from sensilla.data.timing import LOST_STEP
from sensilla.errors import SensillaError
from sensilla.options import StreamOptions
from sensilla.runtime import modelfile
from sensilla.runtime.live.intake import Intake, Pushed
from sensilla.runtime.live.pace import MOST_STAMPS, OtherRateError, measured
from sensilla.runtime.live.rows import OPENS
from sensilla.runtime.live.stream import Position, Stream
from sensilla.runtime.predictor import Predictor
from sensilla.serve.engine import decisions, history
from sensilla.serve.engine.clocks import COUNTED, Streams
from sensilla.serve.engine.decisions import Decision
from sensilla.serve.engine.fields import OPENING, WHEN, Fields
from sensilla.serve.engine.health import Health
from sensilla.serve.engine.joining import Joiner
from sensilla.serve.payloads import AHEAD, Sample
from sensilla.tasks import Outputs

SHOWN = 512  # rows of history, at the least


@dataclass(eq=False)
class Track:
    """One device in one lane."""

    device: str
    kind: str  # of its clock
    stream: Stream
    slot: int  # in the history
    last: float | None = None  # the time of its last row
    joiner: Joiner | None = None  # only while its samples come in parts or out of turn
    opens: bool = False  # its next row follows a gap
    pending: list[Any] = field(default_factory=list)  # tables [row, channel and time], or lists of tidy samples
    ahead: Floats | None = None


class Lane:
    """`accept` only queues a device's rows, so that `run` can take all the devices in one batch."""

    def __init__(self, content: bytes, title: str, options: StreamOptions, is_shadow: bool = False) -> None:
        self.content, self.name, self.title = content, sha256(content).hexdigest()[:12], title
        self.predictor = Predictor.of(modelfile.unpacked(io.BytesIO(content), title)[0], title)
        self.options, self.is_shadow, first = options, is_shadow, Stream(self.predictor, options)
        self.spec, self.rate, reading = first.spec, first.rate, first.intake.reading
        self.fields = Fields(self.spec, reading)
        self.intake = Intake(self.spec, reading.model_copy(update={"rename": [], "time": None, "series": None}))
        self.needs = self.spec.window + first.cutter.hop + 32  # samples, to go on from
        self.history = history.History(
            len(self.spec.channels), max(SHOWN, round(self.needs / min(1, first.ratio or 1)))
        )
        self.health = Health(self.predictor, self.history)
        self.streams = Streams(self.predictor, options)
        self.tracks: dict[str, Track] = {}
        self.due: dict[Track, None] = {}
        self.unchecked: list[Track] = []  # in their rate
        self.made: list[Decision] = []
        self.counts: Counter[str] = Counter()
        self.problems: list[tuple[str, str]] = []  # for each device whose samples were refused only as they ran
        self.changed: set[str] = set()  # devices, in their health
        if options.machine:
            first.slot(None)

    def accept(self, device: str, samples: list[Sample], now: float) -> int:
        """Returns how many of the samples hold anything that the model needs."""
        track, quick = self.tracks.get(device), self.fields.quickly(samples)
        if quick and (track := self._track(device, quick[1])) and self._is_next(track, quick[0]):
            self._queue(track, quick[0], quick[0][:, -1])
            count = len(samples)
        else:
            tidy, kind = self.fields.tidy(samples)
            if not (count := len(tidy)):
                return 0
            track = self._track(device, kind)
            if track.joiner is None:
                heard = dict.fromkeys(
                    self.fields.names if self.history.count[track.slot] or track.pending else [], (track.last, None)
                )
                track.joiner = Joiner(self.fields.names, track.last, heard=heard)  # type: ignore[arg-type]
            self._queue_rows(track, track.joiner.add(tidy, self._step(track), now, self.counts))
            self.release(track, -np.inf)
            if track.joiner.problem:
                self.problems.append((device, track.joiner.problem))
        if AHEAD in samples[-1] and self.predictor.task.known_inputs:
            track.ahead = track.stream.future(self._future(samples[-1][AHEAD]))
            self.due[track] = None
        return count

    def release(self, track: Track, overdue: float) -> bool:
        """Returns whether any waiting rows went on."""
        rows = track.joiner.release(self._step(track), overdue, self.counts) if track.joiner else []
        self._queue_rows(track, rows)
        return bool(rows)

    def run(self) -> list[Decision]:
        """All that is due."""
        self._run()
        while self.unchecked:
            if self.tracks.get((track := self.unchecked.pop()).device) is track:
                self._follow_rate(track)
        made, self.made = self.made, []
        return made

    def pause(self, device: str, is_gap: bool) -> None:
        """The device is silent: answers that wait for later samples are given now."""
        if not (track := self.tracks.get(device)) or not (is_gap or self.spec.pads):
            return
        self._run()
        position = track.stream.position(device)
        self._decide(track.stream, track.stream.flush(device))
        track.opens = is_gap
        if not is_gap:
            behind = 0 if self.spec.answers_samples else position.behind
            self._move(track, track.stream, position._replace(behind=behind))

    def forget(self, device: str) -> None:
        if device in self.tracks:
            self._run()
            track = self.tracks.pop(device)
            track.stream.forget(device)
            self.history.free.append(track.slot)

    def is_idle(self, device: str) -> bool:
        track = self.tracks[device]
        return bool(
            self.spec.active and self.history.count[track.slot] and track.stream.idle[track.stream.slots[device]]
        )

    def saved(self, track: Track) -> tuple[dict[str, Any], Floats]:
        """All that another lane needs to go on, as plain data and the last rows."""
        about: dict[str, Any] = {
            "kind": track.kind,
            "rate": track.stream.rate,
            "last": track.last,
            "opens": track.opens,
        }
        about |= {"position": track.stream.position(track.device), "joiner": track.joiner and asdict(track.joiner)}
        about |= {"findings": list(self.health.findings(track.slot))}
        return about, self.history.last(track.slot, round(self.needs / (track.stream.ratio or 1)))

    def restore(self, device: str, about: dict[str, Any], rows: Floats) -> None:
        stream = self.streams.of(about["kind"], about["rate"] or self.rate)
        track = self._open(device, about["kind"], stream)
        track.last, track.opens = about["last"], about["opens"]
        track.joiner = about["joiner"] and Joiner(**about["joiner"] | {"fields": self.fields.names})
        self.history.add(np.array([track.slot]), np.array([len(rows)]), rows)
        self.health.restore(track.slot, about["findings"])
        self._move(track, stream, Position(*about["position"]))

    def _track(self, device: str, kind: str) -> Track:
        track = self.tracks.get(device)
        if track and track.kind == kind:
            return track
        if track and COUNTED in (kind, track.kind) and not track.opens and self.history.count[track.slot]:
            raise SensillaError(
                f"these samples have {'no ' * (kind == COUNTED)}times, unlike the device's earlier ones."
            )
        stream = self.streams.of(kind, self.rate)
        self.forget(device)  # as when its clock has just been set
        return self._open(device, kind, stream)

    def _open(self, device: str, kind: str, stream: Stream) -> Track:
        stream.slot(device)
        self.tracks[device] = track = Track(device, kind, stream, self.history.new())
        self.health.reset(track.slot)
        return track

    def _move(self, track: Track, stream: Stream, position: Position) -> None:
        rows = self.history.last(track.slot, round(self.needs / (stream.ratio or 1)))
        track.stream.forget(track.device)
        track.stream, past = stream, history.as_pushed(rows, track.kind != COUNTED, bool(self.spec.active))
        self._decide(stream, stream.resume(track.device, past, position))

    def _retime(self, track: Track, rate: float) -> None:
        try:
            stream = self.streams.of(track.kind, rate)
        except SensillaError as error:
            raise SensillaError(f"{error} If its times are not in seconds, name their field like time_ms.") from None
        self._move(track, stream, track.stream.position(track.device))

    def _follow_rate(self, track: Track) -> None:
        """A stream checks only its first stamps, but a device may be set to another rate at any time."""
        stamps, rate = self.history.last(track.slot, MOST_STAMPS)[:, history.PLACE], track.stream.rate
        if not rate or abs((stamps[-1] - stamps[0]) * rate / (len(stamps) - 1) - 1) <= RATE_TOLERANCE:
            return
        found = measured(stamps)
        if found.rate and not found.peak_rate and abs(found.rate / rate - 1) > 2 * RATE_TOLERANCE:
            try:
                self._retime(track, float(f"{found.rate:.4g}"))
            except SensillaError as error:
                self.problems.append((track.device, str(error)))

    def _step(self, track: Track) -> float | None:
        if track.kind == COUNTED or track.stream.cutter.is_table:
            return None
        pace = track.stream.paces.get(track.stream.slots[track.device])
        return 1 / rate if (rate := pace.rate if pace else track.stream.rate) else None

    def _is_next(self, track: Track, table: Floats) -> bool:
        if track.joiner and track.joiner.rows:
            return False
        step = self._step(track)
        if track.last is not None and step and not 0 <= table.item(0, -1) - track.last <= LOST_STEP * step:
            return False
        track.joiner = None
        return True

    def _queue_rows(self, track: Track, rows: list[Sample]) -> None:
        for part in _stretches(rows):
            times = np.array([own[WHEN] or 0.0 for own in part])
            if OPENING in part[0]:
                self._run()
                track.opens = True
            table = (
                np.array([[*map(own.get, self.fields.names), own[WHEN]] for own in part], float)
                if self.fields.is_plain
                else None
            )
            self._queue(track, part if table is None else table, times)

    def _queue(self, track: Track, rows: Any, times: Floats) -> None:
        if track.kind != COUNTED:
            try:
                track.stream.pace(track.stream.slots[track.device]).check(times)
            except OtherRateError as error:
                self._run()
                self._retime(track, error.rate)
            track.last = times.item(-1)
        track.pending.append(rows)
        self.due[track] = None

    def _run(self) -> None:
        due, self.due = (
            sorted(self.due, key=lambda own: (own.kind, own.stream.rate or 0, own.stream.slots[own.device])),
            {},
        )
        for stream, group in groupby(due, lambda own: own.stream):
            tracks = list(group)
            self._push(stream, [own for own in tracks if own.pending])
            if futures := {stream.slots[own.device]: own.ahead for own in tracks if own.ahead is not None}:
                self._decide(stream, stream.look_ahead(futures))
            for own in tracks:
                own.pending, own.ahead = [], None

    def _push(self, stream: Stream, tracks: list[Track]) -> None:
        if not tracks:
            return
        try:
            pushed = self._pushed([part for own in tracks for part in own.pending], tracks[0].kind != COUNTED)
        except (SensillaError, pl.exceptions.PolarsError) as error:
            self.problems += [(tracks[0].device, str(error))] if len(tracks) == 1 else []
            for own in tracks if len(tracks) > 1 else []:
                self._push(stream, [own])
            return
        slots, kept, counts, opens = np.array(
            [(stream.slots[own.device], own.slot, sum(map(len, own.pending)), own.opens) for own in tracks]
        ).T
        assert isinstance(pushed.flags, np.ndarray)
        pushed.flags[(low := counts.cumsum() - counts)] |= OPENS * opens
        rows = np.arange(1.0, counts.sum() + 1) + np.repeat(stream.rows[slots] - low, counts)
        self._decide(stream, stream.take(slots, counts, pushed))
        self.history.add(kept, counts, history.as_rows(pushed, rows if pushed.seconds is None else pushed.seconds))
        changed = self.health.update(kept, counts, stream.machines[slots])
        self.changed.update(own.device for own in tracks if changed and own.slot in changed)
        self.counts["samples"] += len(rows)
        for place in np.flatnonzero(opens):
            tracks[place].opens = False
        if pushed.seconds is not None and not (stream.cutter.is_table or self.spec.by_row):
            self.unchecked += [tracks[own] for own in np.flatnonzero(self.history.count[kept] % MOST_STAMPS < counts)]

    def _pushed(self, parts: list[Any], is_timed: bool) -> Pushed:
        if self.fields.is_plain:
            table = np.concatenate(parts)
            return Pushed(table[:, :-1], table[:, -1] if is_timed else None, np.zeros(len(table), int))
        rows = [own for part in parts for own in part]
        found = self.intake(
            pl.DataFrame([pl.Series(name, [own.get(name) for own in rows], strict=False) for name in self.fields.names])
        )
        seconds = np.array([own[WHEN] for own in rows]) if is_timed else None
        return Pushed(found.values, seconds, np.zeros(len(rows), int) | found.flags, found.idle)

    def _future(self, ahead: Any) -> Any:
        known = self.predictor.task.known_inputs
        if not (isinstance(ahead, list) and all(isinstance(own, dict) for own in ahead)):
            raise SensillaError(f"{AHEAD} must be a list with an object of known inputs for each step.")
        return [[own.get(name) for name in known] for own in self.fields.tidy(ahead)[0]] or None

    def _decide(self, stream: Stream, answers: Outputs) -> None:
        self.made += decisions.of(stream, answers, self.name, self.is_shadow)


def _stretches(rows: list[Sample]) -> list[list[Sample]]:
    edges = [place for place, own in enumerate(rows) if not place or OPENING in own]
    return [rows[low:high] for low, high in zip(edges, [*edges[1:], len(rows)], strict=False)]
