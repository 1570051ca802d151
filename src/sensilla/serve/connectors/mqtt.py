"""MQTT 3.1.1 and 5, with QoS 1 and a session that outlasts the connection."""

import contextlib
import itertools
import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from sensilla.errors import SensillaError
from sensilla.serve import payloads
from sensilla.serve.connectors import Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import TLS, Address
from sensilla.serve.connectors.mqtt_client import Client, Published
from sensilla.serve.inbox import QUEUED, Message
from sensilla.serve.payloads import sparkplug

VERSIONS = {"3.1.1": paho.MQTTv311, "5": paho.MQTTv5}
SESSION_SECONDS = 7 * 86400
BURST, GLANCE = 10, 0.001


class Mqtt(Connector):
    options = ("format", "version", "client", "retain", *TLS)

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        self.version, self.tls = address.choice("version", VERSIONS), address.tls()
        self.retain = address.choice("retain", {"false": False, "true": True})
        levels = address.path.split("/")
        if not (address.host and address.path):
            raise SensillaError("it needs a host and a topic, as in mqtt://localhost/plant/{device}/sensors.")
        if any(set(own) & set("+#") and (role != "from" or len(own) > 1) for own in levels) or "#" in levels[:-1]:
            raise SensillaError("+ and # must each be a whole level, with # last, and are only for --from.")
        self.sparkplug = levels[1:3] if levels[0] == sparkplug.NAMESPACE else None
        if self.sparkplug is not None and len(self.sparkplug) < 1 + (role != "from"):
            raise SensillaError("for Sparkplug B, write spBv1.0/GROUP to listen and spBv1.0/GROUP/NODE to send.")
        self.needs_stamps |= bool(self.sparkplug)
        self.host, self.connections = sparkplug.Host(), itertools.count()

    @contextlib.contextmanager
    def _connected(
        self, session: str = "", will: tuple[str, bytes] | None = None, **callbacks: Any
    ) -> Iterator[Client]:
        is_new = self.version == paho.MQTTv5
        client = Client(
            CallbackAPIVersion.VERSION2,
            session,
            None if is_new else not session,
            protocol=self.version,
        )
        client.username_pw_set(self.address.user, self.address.password)
        client.max_inflight_messages_set(0)
        for name, own in callbacks.items():
            setattr(client, name, own)
        if self.tls:
            client.tls_set_context(self.tls)
        if will:
            client.will_set(*will, qos=1)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval, properties.ReceiveMaximum = SESSION_SECONDS * bool(session), QUEUED // 2
        try:
            client.open(self.address, **({"clean_start": not session, "properties": properties} if is_new else {}))
            yield client
            if will:
                client.turn_until(client.publish(*will, qos=1).is_published)
            client.leave()
        finally:
            if link := client.socket():
                link.close()

    def listen(self, inlet: Inlet) -> None:
        """A message is acknowledged only once it is in the store."""
        address, (waker, bell) = self.address, socket.socketpair()
        stored: deque[int] = deque()
        waker.setblocking(False)
        bell.setblocking(False)

        def on_stored(message: Message) -> None:
            stored.append(message.receipt or 0)
            if len(stored) == 1:
                with contextlib.suppress(OSError):
                    bell.send(b"!")

        def on_subscribe(client: Client, _: Any, __: int, reasons: list[Any], ___: Any) -> None:
            client.refuse(*reasons)
            if not client.refusal:
                inlet.ready()

        session = address.options.get("client") or f"sensilla{inlet.name}{address.key[:7]}"
        opening = self._connected(session, on_subscribe=on_subscribe)
        with waker, bell, opening as client:
            topic = (
                f"{sparkplug.NAMESPACE}/{self.sparkplug[0]}/+/{[*self.sparkplug, '+'][1]}/#"
                if self.sparkplug
                else address.filter("+")
            )
            client.subscribe(topic, 1)
            due, heard = 0.0, client.heard
            while not inlet.stopping.is_set():
                # Waking for each message would cost more than deciding. But a broker that sends many at once may
                # be holding more back, until it has our acknowledgements.
                if 0 < len(heard) < BURST and time.monotonic() < due:
                    time.sleep(GLANCE)
                    client.turn(0)
                    if len(heard) < BURST:
                        inlet.stopping.wait(due - time.monotonic())
                        client.turn(0)
                if heard:
                    due = time.monotonic() + inlet.inbox.batching
                    inlet.inbox.put([self._message(own, client, inlet, on_stored) for own in heard], is_urgent=True)
                    heard.clear()
                with contextlib.suppress(BlockingIOError):
                    waker.recv(4096)
                while stored:
                    client.acknowledge(stored.popleft())
                client.turn(0.25, waker)

    def _message(self, heard: Published, client: Client, inlet: Inlet, on_stored: Any) -> Message:
        stored = None if heard.number is None else on_stored
        message = Message("", heard.payload, self.format, "", heard.number, heard.is_duplicate, stored)
        # A retained message is an old one, sent again with each subscription.
        if self.sparkplug and not heard.is_retained:
            self._unpack(heard, message, client, inlet)
        elif not heard.is_retained and (names := self.address.match(heard.topic)):
            message.device, message.channel = names
        else:
            message.payload, message.format = b"[]", ""
        return message

    def _unpack(self, heard: Published, message: Message, client: Client, inlet: Inlet) -> None:
        try:
            found = self.host.hear(heard.topic, heard.payload)
        except SensillaError as error:
            message.problem = str(error)
            return
        message.device, message.payload, message.format = (
            found.device,
            payloads.as_json(found.samples),
            payloads.GATHERED,
        )
        inlet.lost += found.lost
        if found.command:
            client.publish(*found.command)

    @contextlib.contextmanager
    def sending(self) -> Iterator[Send]:
        edge = sparkplug.Edge(self.sparkplug[0], self.sparkplug[1], next(self.connections)) if self.sparkplug else None
        unanswered: set[int] = set()

        def on_publish(client: Client, _: Any, number: int, reason: Any, __: Any) -> None:
            unanswered.discard(number)
            if reason.is_failure:
                client.refuse(reason)

        def send(outgoing: Sequence[Outgoing]) -> None:
            client.turn(0) if edge or not outgoing else None
            messages = self.encoded(outgoing)
            if edge:
                while client.heard:
                    edge.hear((command := client.heard.pop(0)).payload)
                    if command.number is not None:
                        client.acknowledge(command.number)
                escape = self.address.escape
                messages = (
                    own for device, body in outgoing for own in edge.messages(escape(device), payloads.samples_in(body))
                )
            for topic, payload in messages:
                unanswered.add(client.publish(topic, payload, 0 if edge else 1, self.retain).mid)
                if len(unanswered) >= client.window:
                    client.turn_until(lambda: len(unanswered) <= client.window // 2)
            client.turn_until(lambda: not (unanswered or client.unsent))

        with self._connected(will=edge.death if edge else None, on_publish=on_publish) as client:
            if edge:
                client.subscribe(edge.topic("NCMD"), 1)
            yield send
