"""Sources and destinations, chosen by a URL's scheme."""

import pkgutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from sensilla.errors import SensillaError, listing, located, unknown
from sensilla.serve import payloads
from sensilla.serve.connectors.address import Address
from sensilla.serve.inbox import Inbox, Message

Outgoing = tuple[str, bytes]  # a device, and JSON: a decision, or a list of samples
Send = Callable[[Sequence[Outgoing]], None]
TIMEOUT = 10.0  # seconds, for a peer to answer

_CLASSES = {
    "mqtt:Mqtt": "mqtt mqtts",
    "http:Http": "http https",
    "websocket:WebSocket": "ws wss",
    "opcua:OpcUa": "opc.tcp",
    "modbus:Modbus": "modbus",
    "amqp:Amqp": "amqp amqps",
    "coap:Coap": "coap",
    "dds:Dds": "dds",
    "lines:Serial": "serial",
    "lines:Standard": "stdin stdout",
}
SCHEMES = {scheme: f"{__name__}.{place}" for place, schemes in _CLASSES.items() for scheme in schemes.split()}


class RejectedError(ConnectionError):
    """The peer will never take this message, which is the only one of its batch."""


@dataclass
class Inlet:
    """What a source knows of the service."""

    inbox: Inbox
    stopping: threading.Event
    name: str  # the same after a restart
    fields: list[str]  # that the model needs
    rate: float | None
    ready: Callable[[], None] = lambda: None  # to call once it is connected
    lost: int = 0  # messages or samples, where the protocol shows any

    def put(self, *messages: Message) -> None:
        """Waits while the service is behind."""
        self.inbox.put(messages)

    def put_samples(self, device: str, samples: list[payloads.Sample]) -> None:
        self.put(Message(device, payloads.as_json(samples), payloads.GATHERED))


class Connector:
    """It need not reconnect or retry: on any error it is called again."""

    options: ClassVar[tuple[str, ...]] = ("format",)  # that its URL may have
    batch: ClassVar[int] = 500  # messages in one `send`
    names_devices: ClassVar[bool] = False  # with no {device} in its URL
    needs_stamps = False  # it cannot carry elapsed time, or samples with no time

    def __init__(self, address: Address, role: str) -> None:
        """Checks the URL, and connects to nothing."""
        self.address, self.role, self.format = address, role, address.options.get("format", "")
        if "*" not in self.options and (wrong := set(address.options) - {*self.options, "device"}):
            raise unknown("option", wrong.pop(), [*self.options, "device"])
        if self.format and self.format not in payloads.FORMATS:
            raise SensillaError(f"the format must be one of {listing(payloads.FORMATS)}.")
        self.needs_stamps |= self.format == "senml"

    def check(self, inlet: Inlet) -> None:
        """Refuses a source that could never serve this model safely."""

    def listen(self, inlet: Inlet) -> None:
        """Feeds the inlet until it is stopping, or the source has ended for good."""
        raise NotImplementedError

    @contextmanager
    def sending(self) -> Iterator[Send]:
        """`send` returns once the peer has everything. With nothing to send, it is called each second."""
        raise NotImplementedError
        yield

    def encoded(self, outgoing: Sequence[Outgoing]) -> Iterator[Outgoing]:
        """A message for each topic: with {channel} in the URL, each channel goes apart."""
        for device, payload in outgoing:
            if not self.address.has("channel"):
                yield self.address.topic(device), payloads.encode(payload, self.format, device)
                continue
            for channel, samples in payloads.by_channel(payloads.samples_in(payload)).items():
                yield (
                    self.address.topic(device, channel),
                    payloads.encode(payloads.as_json(samples), self.format, device),
                )


def of(url: str, role: str) -> Connector:
    """`role` is the option that gave the URL."""
    with located(f"--{role}"):
        address = Address(("stdin:" if role == "from" else "stdout:") if url == "-" else url)
        if address.scheme not in SCHEMES:
            raise SensillaError(f"a URL must begin with one of {listing((f'{own}:' for own in SCHEMES), 20)}")
        try:
            kind: Any = pkgutil.resolve_name(SCHEMES[address.scheme])
        except ImportError as error:
            raise SensillaError(
                f'{address.scheme} needs an extra: pip install ".[industrial]" in Sensilla\'s folder.'
            ) from error
    with located(f"--{role} {address}"):
        return kind(address, role)
