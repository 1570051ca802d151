"""Every device: what it sent, what was decided, and what is wrong with it."""

import json
import zlib
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sensilla.errors import SensillaError, first_line, listing
from sensilla.serve import payloads
from sensilla.serve.engine.clocks import COUNTED
from sensilla.serve.engine.decisions import IDLE, NO_DATA, WARMING_UP, Decision
from sensilla.serve.engine.lane import Lane
from sensilla.serve.engine.shadow import Comparison
from sensilla.serve.inbox import Message

LONGEST_NAME, MOST_SAMPLES = 128, 20_000
REPEATS, RECEIPTS, PROBLEMS = 64, 2**14, 50  # how many of each are remembered
SILENCE = 10.0
MODEL_ALARM, SILENT = "the model raised an alarm", "the device is silent"


class Limits(NamedTuple):
    devices: int
    lateness: float
    silence: float | None


class Tick(NamedTuple):
    """Time passes. Silence counts only from `since`, when the service last began to listen."""

    now: float
    since: float
    is_connected: bool


class Change(NamedTuple):
    """An alarm begins or ends."""

    device: str
    text: str
    kind: str | None  # none, if it ends
    decision: int | None = None  # its place among the step's


@dataclass
class Outcome:
    decisions: list[Decision] = field(default_factory=list)
    alarms: list[Change] = field(default_factory=list)


@dataclass(slots=True)
class Device:
    name: str
    seen: float
    status: str = ""
    wait: float = 0.0  # the longest of late between its messages
    messages: int = 0
    bad: int = 0
    problem: str = ""
    decision: str = ""  # the last one's JSON
    alarms: dict[str, str] = field(default_factory=dict)  # each one's text and kind
    recent: dict[int, None] = field(default_factory=dict)  # digests of its last messages


class Fleet:
    def __init__(self, live: Lane, limits: Limits) -> None:
        self.live, self.limits = live, limits
        self.shadow: Lane | None = None
        self.comparison = Comparison()
        self.devices: dict[str, Device] = {}
        self.receipts: dict[int, None] = {}
        self.counts: Counter[str] = Counter()
        self.problems: deque[dict[str, Any]] = deque(maxlen=PROBLEMS)
        self.outcome = Outcome()
        self.is_full = False  # and no device is silent, as far as this step has seen

    @property
    def lanes(self) -> list[Lane]:
        return [self.live, self.shadow] if self.shadow else [self.live]

    def step(self, messages: list[Message], tick: Tick | None = None) -> Outcome | None:
        """Returns nothing if nothing has changed."""
        touched: dict[str, None] = {}
        self.is_full = False
        for message in messages:
            try:
                self._take(message, touched)
            except Exception as error:  # whatever it holds, it must not stop the others
                message.problem = str(error) if isinstance(error, SensillaError) else f"{first_line(error)}."
                self.refuse(message.device, message.problem, message.arrived)
        if len(self.receipts) > 2 * RECEIPTS:
            self.receipts = dict.fromkeys(list(self.receipts)[-RECEIPTS:])
        self.counts["messages"] += len(messages)
        silent = self._time_passes(tick, touched) if tick else []
        self._settle(touched, silent)
        outcome, self.outcome = self.outcome, Outcome()
        return outcome if messages or touched or silent or outcome.decisions else None

    def finish(self) -> Outcome:
        """No more will come from any device."""
        self._time_passes(Tick(float("inf"), 0, True), {})
        self._settle([], [])
        for name in list(self.devices):
            self._forget(name)
        outcome, self.outcome = self.outcome, Outcome()
        return outcome

    def recall(self, alarms: list[dict[str, Any]]) -> None:
        """The store knows best which are on: a checkpoint keeps findings, but not how near others were."""
        for device in self.devices.values():
            device.alarms = {}
        for own in (own for own in alarms if own["device"] in self.devices):
            self.devices[own["device"]].alarms[own["text"]] = own["kind"]
        for name, track in self.live.tracks.items():
            self.live.health.restore(track.slot, list(self.devices[name].alarms))

    def refuse(self, name: str, problem: str, now: float) -> None:
        self.counts["bad"] += 1
        self.problems.append({"time": now, "device": name[:LONGEST_NAME], "problem": problem})
        if device := self.devices.get(name):
            device.bad, device.problem = device.bad + 1, problem

    def _take(self, message: Message, touched: dict[str, None]) -> None:
        if message.problem:
            raise SensillaError(message.problem)
        topic = zlib.crc32(f"{message.device} {message.channel}".encode())
        digest = zlib.crc32(message.payload, topic) << 32 | zlib.adler32(message.payload)
        if message.receipt is not None:
            if (receipt := message.receipt ^ digest) in self.receipts and message.is_redelivered:
                self.counts["repeated"] += 1
                return
            self.receipts[receipt] = None
        found = payloads.decode(message.payload, message.format, message.device, message.channel, message.arrived)
        message.devices = list(found)
        if len(found) == 1:
            message.device = next(iter(found))
        errors = []
        for name, samples in found.items():
            try:
                if samples:
                    self._take_samples(name, samples, message, digest, touched)
            except SensillaError as error:
                errors.append(error if len(found) == 1 else SensillaError(f"{name[:LONGEST_NAME]}: {error}"))
        if errors:
            raise errors[0]

    def _take_samples(
        self, name: str, samples: list[payloads.Sample], message: Message, digest: int, touched: dict[str, None]
    ) -> None:
        device, now, track = self.devices.get(name), message.arrived, self.live.tracks.get(name)
        if len(samples) > MOST_SAMPLES:
            raise SensillaError(f"the message has more than the limit of {MOST_SAMPLES:,} samples.")
        if device is None:
            self._make_room(name, touched)
        elif track and track.kind != COUNTED and digest in device.recent:  # as after a broker's restart
            self.counts["repeated"] += 1
            return
        try:
            count = self.live.accept(name, samples, now)
        finally:
            if device is None and name in self.live.tracks:
                device = self.devices[name] = Device(name, now)
        if self.shadow and device:
            try:
                self.shadow.accept(name, samples, now)
            except SensillaError as error:
                self.comparison.refused, self.comparison.problem = self.comparison.refused + 1, str(error)
        if not (count and device):
            if not (message.channel or message.format == payloads.GATHERED):  # those may be for others to read
                raise self.live.fields.lacks_all(samples[0])
            self.counts["ignored"] += 1
            return
        rate = self.live.tracks[name].stream.rate
        waited = now - device.seen if device.status != NO_DATA or device.messages < 4 else 0
        device.wait = max(0.99 * device.wait, waited, count / rate if rate else 0)
        device.seen, device.messages = now, device.messages + 1
        if payloads.opens(samples[0]):  # as each replay does, whose messages are those of the last
            device.recent.clear()
        device.recent[digest] = None
        if len(device.recent) > REPEATS:
            del device.recent[next(iter(device.recent))]
        touched[name] = None

    def _make_room(self, name: str, touched: dict[str, None]) -> None:
        if len(name) > LONGEST_NAME or not name.isprintable() or not name.strip(". "):
            raise SensillaError(f"a device's name must be 1 to {LONGEST_NAME} printable characters, and not only dots.")
        if len(self.devices) >= self.limits.devices:
            silent = (own for own in self.devices.values() if own.status == NO_DATA and own.name not in touched)
            if self.is_full or not (oldest := min(silent, key=lambda own: own.seen, default=None)):
                self.is_full = True
                raise SensillaError(f"there are already {self.limits.devices:,} devices. See --max-devices.")
            self._forget(oldest.name)

    def _forget(self, name: str) -> None:
        for lane in self.lanes:
            lane.forget(name)
        self.outcome.alarms += [Change(name, text, None) for text in self.devices.pop(name).alarms]

    def _time_passes(self, tick: Tick, touched: dict[str, None]) -> list[Device]:
        """Returns the devices that have fallen silent."""
        for lane in self.lanes if tick.now - tick.since > self.limits.lateness else []:
            for name, track in list(lane.tracks.items()):
                try:
                    if track.joiner and lane.release(track, tick.now - self.limits.lateness):
                        touched[name] = None
                except SensillaError as error:
                    lane.problems.append((name, str(error)))
        silent = [
            own
            for own in self.devices.values()
            if own.status != NO_DATA
            and tick.now - max(own.seen, tick.since) > (self.limits.silence or max(SILENCE, 3 * own.wait))
        ]
        for own in silent if tick.is_connected else []:  # or the broker may yet deliver the rest
            for lane in self.lanes:
                lane.pause(own.name, is_gap=own.name in lane.tracks and lane.tracks[own.name].kind == COUNTED)
        return silent

    def _settle(self, touched: Iterable[str], silent: list[Device]) -> None:
        live, made = self.live, [own for own in self.live.run() if own.device in self.devices]
        shadowed = self.shadow.run() if self.shadow else []
        if shadowed:
            self.comparison.add(
                made, shadowed, lambda name: self.devices[name].decision if name in self.devices else ""
            )
        for own in made:
            device = self.devices[own.device]
            device.decision, device.status = own.body, own.status
            if own.is_alarm != (MODEL_ALARM in device.alarms):
                self._alarm(device, MODEL_ALARM, "model" if own.is_alarm else None, len(self.outcome.decisions))
            self.outcome.decisions.append(own)
        for device in filter(None, map(self.devices.get, touched)):
            if SILENT in device.alarms:
                self._alarm(device, SILENT, None)
            if device.name in live.tracks and live.is_idle(device.name):
                self._announce(device, IDLE)
            elif device.status in ("", NO_DATA, IDLE):
                self._announce(device, WARMING_UP)
        for device in silent:
            self._announce(device, NO_DATA)
            self._alarm(device, SILENT, "silence")
        for device in filter(None, map(self.devices.get, live.changed)):
            findings = live.health.findings(live.tracks[device.name].slot) if device.name in live.tracks else {}
            for text in (findings.keys() ^ device.alarms.keys()) - {MODEL_ALARM, SILENT}:
                self._alarm(device, text, findings.get(text))
        for name, problem in live.problems:
            self.refuse(name, problem, self.devices[name].seen if name in self.devices else 0)
        for lane in self.lanes:
            lane.changed, lane.problems = set(), []
        self.counts += live.counts
        live.counts.clear()
        self.outcome.decisions += shadowed

    def waiting_for(self, name: str) -> str:
        track = self.live.tracks.get(name)
        unheard = track.joiner.unheard if track and track.joiner else []
        return f"no reading of {listing(unheard)} has come yet" if unheard else ""

    def _announce(self, device: Device, status: str) -> None:
        if status != device.status:
            device.status, detail = status, self.waiting_for(device.name)
            body = {"device": device.name, "status": status, "model": self.live.name} | (
                {"detail": detail} if detail else {}
            )
            self.outcome.decisions.append(Decision(device.name, json.dumps(body, separators=(",", ":")), status))

    def _alarm(self, device: Device, text: str, kind: str | None, decision: int | None = None) -> None:
        device.alarms.update({text: kind}) if kind else device.alarms.pop(text)
        self.outcome.alarms.append(Change(device.name, text, kind, decision))
