"""Paho's client, made cheap for many small messages."""

import contextlib
import io
import select
import socket
import ssl
import time
from typing import Any, NamedTuple, cast

from paho.mqtt import client as paho

from sensilla.serve.connectors import TIMEOUT
from sensilla.serve.connectors.address import Address

KEEP_ALIVE, READ_BYTES = 30, 2**20
WINDOW = 100  # messages that we publish ahead of the acknowledgements


class Published(NamedTuple):
    topic: str
    payload: bytes
    number: int | None  # to acknowledge, at QoS 1
    is_duplicate: bool
    is_retained: bool


class Client(paho.Client):
    """Paho calls the system three times for each packet, and makes a lock for each message. That costs more than the
    model does. So the socket is read and written in whole buffers, and messages go past paho, into `heard`.
    """

    def open(self, address: Address, **options: Any) -> None:
        self.received, self.unsent, self.window = io.BytesIO(), bytearray(), WINDOW
        self.refusal: str | None = None
        self.heard: list[Published] = []
        self.unread, self.wanted = bytearray(), 0  # the start of a packet, and its length if that is known
        self.on_connect = self._connected
        self.on_socket_register_write = lambda *_: None  # or paho would write each packet at once
        self.connect(address.host, address.port or (8883 if address.scheme == "mqtts" else 1883), KEEP_ALIVE, **options)
        self.link = cast(socket.socket, self.socket())
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.turn_until(self.is_connected)

    def _connected(self, _: Any, __: Any, ___: Any, reason: Any, properties: Any) -> None:
        self.refuse(reason)
        self.window = min(WINDOW, getattr(properties, "ReceiveMaximum", WINDOW))

    def leave(self) -> None:
        self.turn(0)
        with contextlib.suppress(OSError):
            self.link.send(bytes([paho.DISCONNECT, 0]))  # paho would close the socket before our buffer is sent

    def refuse(self, *reasons: Any) -> None:
        self.refusal = next((str(own) for own in reasons if own.is_failure), self.refusal)

    def _sock_recv(self, bufsize: int) -> bytes:
        if content := self.received.read(bufsize):
            return content
        raise BlockingIOError

    def _sock_send(self, buf: bytes | bytearray) -> int:
        self.unsent += buf
        return len(buf)

    def turn(self, timeout: float, *wakers: socket.socket) -> None:
        """Writes what it can, waits for the broker or a waker, and handles all that has come."""
        self._check(self.loop_misc() or self.loop_write())
        with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            del self.unsent[: self.link.send(self.unsent) if self.unsent else 0]
        if not (isinstance(self.link, ssl.SSLSocket) and self.link.pending()):
            select.select([self.link, *wakers], [self.link] if self.unsent else [], [], timeout)
        with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            if not (content := self.link.recv(READ_BYTES)):
                raise ConnectionError("the broker closed the connection")
            self.unread += content
            if len(self.unread) >= self.wanted:
                del self.unread[: self._split(bytes(self.unread))]

    def acknowledge(self, number: int) -> None:
        self.unsent += bytes([paho.PUBACK, 2, number >> 8, number & 0xFF])

    def _split(self, content: bytes) -> int:
        """Handles each whole packet, and returns where they end. See section 3.3 of either specification."""
        at, has_properties = 0, self.protocol == paho.MQTTv5
        while True:
            try:
                size, body = _variable(content, at + 1)
            except IndexError:
                size, body = 0, len(content) + 1
            if (end := body + size) > len(content):
                self.wanted = end - at
                return at
            if (flags := content[at]) & 0xF0 == paho.PUBLISH:
                start = body + 2 + (content[body] << 8 | content[body + 1])
                topic, number = content[body + 2 : start].decode(errors="replace"), None
                if flags & 0x06:
                    number, start = content[start] << 8 | content[start + 1], start + 2
                start = sum(_variable(content, start)) if has_properties else start
                self.heard.append(Published(topic, content[start:end], number, flags & 8 > 0, flags & 1 > 0))
            else:
                self.received = io.BytesIO(content[at:end])
                while self.received.tell() < end - at:
                    self._check(self.loop_read())
            at = end

    def turn_until(self, is_done: Any) -> None:
        until = time.monotonic() + TIMEOUT
        while not is_done():
            self.turn(0.1)
            if time.monotonic() > until:
                raise TimeoutError("the broker does not answer")

    def _check(self, code: int) -> None:
        if self.refusal or code:
            raise ConnectionError(f"the broker refused: {self.refusal}" if self.refusal else paho.error_string(code))


def _variable(content: bytes, at: int) -> tuple[int, int]:
    """A variable byte integer, and the place after it."""
    value = shift = 0
    while content[at] & 0x80:
        value, shift, at = value | (content[at] & 0x7F) << shift, shift + 7, at + 1
    return value | content[at] << shift, at + 1
