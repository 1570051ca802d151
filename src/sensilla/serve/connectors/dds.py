"""DDS: dds://DOMAIN/topic, reliable. It stays on loopback unless it is given a Cyclone DDS configuration."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cyclonedds import builtin, core, domain, dynamic, idl, pub, sub, topic
from cyclonedds.core import Policy
from cyclonedds.util import duration

from sensilla.errors import SensillaError
from sensilla.serve import payloads
from sensilla.serve.connectors import TIMEOUT, Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import Address
from sensilla.serve.inbox import QUEUED, Message

LOOPBACK = """<CycloneDDS><Domain>
<General><Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>
<AllowMulticast>false</AllowMulticast></General>
<Discovery><ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers></Discovery>
</Domain></CycloneDDS>"""
BOUNDED = Policy.History.KeepAll, Policy.ResourceLimits(max_samples=QUEUED)
RELIABLE = Policy.Reliability.Reliable(duration(seconds=TIMEOUT))


@dataclass
class Text(idl.IdlStruct, typename="sensilla.Message"):
    device: str
    payload: str


class Dds(Connector):
    options, names_devices = ("format", "config"), True

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        if not (address.host.isdecimal() and int(address.host) < 233 and address.path) or address.has("device"):
            raise SensillaError("it needs a domain and one topic, as in dds://0/sensors. Each sample names its device.")
        try:
            self.config = Path(address.options["config"]).read_text() if "config" in address.options else LOOPBACK
        except OSError as error:
            raise SensillaError(f"cannot read its config: {error.strerror}.") from None

    def _participant(self) -> Any:
        _domain(int(self.address.host), self.config)
        return domain.DomainParticipant(int(self.address.host))

    def listen(self, inlet: Inlet) -> None:
        """It takes the type of the topic's first writer, so a struct of readings needs no IDL here."""
        participant = self._participant()
        writers, found = builtin.BuiltinDataReader(participant, builtin.BuiltinTopicDcpsPublication), None
        inlet.ready()
        while not found:
            if inlet.stopping.wait(0.05):
                return
            found = next(
                (own for own in writers.take(256) if getattr(own, "topic_name", "") == self.address.path), None
            )
        kind: Any = Text
        if found.type_name.replace("::", ".") != "sensilla.Message":
            kind = dynamic.get_types_for_typeid(participant, found.type_id, duration(seconds=TIMEOUT))[0]
        reliability = found.qos[Policy.Reliability] or RELIABLE
        reader = sub.DataReader(
            participant, topic.Topic(participant, self.address.path, kind), core.Qos(reliability, *BOUNDED)
        )
        waiting = core.WaitSet(participant)
        waiting.attach(core.ReadCondition(reader, core.SampleState.Any | core.ViewState.Any | core.InstanceState.Any))
        while not inlet.stopping.is_set():
            waiting.wait(duration(milliseconds=250))
            if taken := [self._message(own) for own in reader.take(256) if isinstance(own, kind)]:
                inlet.put(*taken)
            inlet.lost += reader.get_sample_lost_status().total_count_change

    def _message(self, sample: Any) -> Message:
        if isinstance(sample, Text):
            return Message(self.address.device or sample.device, sample.payload.encode(), self.format)
        return Message(self.address.device, payloads.as_json([asdict(sample)]))

    @contextmanager
    def sending(self) -> Iterator[Send]:
        participant = self._participant()
        writer = pub.DataWriter(
            participant, topic.Topic(participant, self.address.path, Text), core.Qos(RELIABLE, *BOUNDED)
        )

        def send(outgoing: Sequence[Outgoing]) -> None:
            until = time.monotonic() + TIMEOUT
            while outgoing and not writer.get_matched_subscriptions():  # DDS keeps nothing for a later reader
                if time.monotonic() > until:
                    raise ConnectionError("the topic has no reader")
                time.sleep(0.05)
            for device, payload in outgoing:
                writer.write(Text(device, payloads.encode(payload, self.format, device).decode()))
            if not writer.wait_for_acks(duration(seconds=TIMEOUT)):
                raise TimeoutError("a reader does not answer")

        yield send


@cache
def _domain(number: int, config: str) -> Any:
    return domain.Domain(number, config)
