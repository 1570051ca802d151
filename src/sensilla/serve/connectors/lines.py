"""A message on each line: a serial port, or standard input and output."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import serial

from sensilla.errors import SensillaError, listing
from sensilla.serve import payloads
from sensilla.serve.connectors import Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import Address
from sensilla.serve.inbox import MOST_BYTES, Message

NUMBER = re.compile(r"\s*([-+]?\.?\d.*|nan|)", re.IGNORECASE)


class Lines(Connector):
    """JSON, line protocol, or delimited numbers: under a header, or else in the order of the model's channels."""

    options: ClassVar[tuple[str, ...]] = ("format", "columns")
    names_devices = True

    def _read(self, inlet: Inlet, more: Callable[[], bytes | None]) -> None:
        """`more` gives none at the end."""
        self.header = (
            self.address.options.get("columns", "").split(",") if "columns" in self.address.options else inlet.fields
        )
        rest = b""
        inlet.ready()
        while not inlet.stopping.is_set():
            content = more()
            *lines, rest = (rest[: MOST_BYTES + 1] + (b"\n" if content is None else content)).split(b"\n")
            if found := [own for line in filter(None, map(bytes.strip, lines)) if (own := self._message(line))]:
                inlet.put(*found)
            if content is None:
                return

    def _message(self, line: bytes) -> Message | None:
        message = Message(self.address.device, line, self.format)
        if self.format or line[:1] in b"[{#" or b"=" in line or len(line) > MOST_BYTES:
            return message
        text = line.decode("utf-8-sig", "replace")
        separator = next((own for own in "\t;," if own in text), None)
        cells = [
            own.strip().strip('"') for own in (text.replace(",", ".") if separator == ";" else text).split(separator)
        ]
        if all(":" in own and own[0].isalpha() for own in cells):  # as Arduino's plotter takes them: x:1,y:2
            message.payload = payloads.as_json([dict(own.split(":", 1) for own in cells)])
        elif (
            len(cells) >= min(2, len(self.header))
            and not any(map(NUMBER.fullmatch, cells))
            and (separator or cells == self.header)
        ):
            self.header = cells
            return None
        elif len(cells) == len(self.header):
            message.payload = payloads.as_json([dict(zip(self.header, cells, strict=True))])
        else:
            message.problem = (
                f"the line {text[:60]!r} does not hold {listing(self.header)}. Send a header, or give ?columns=."
            )
        return message

    def _sender(self, write: Callable[[bytes], Any], flush: Callable[[], Any]) -> Send:
        def send(outgoing: Sequence[Outgoing]) -> None:
            for device, payload in outgoing:
                if payload.startswith(b"[") and self.format in ("", "json"):
                    payload = payloads.as_json(
                        [own | {payloads.DEVICE: device} for own in payloads.samples_in(payload)]
                    )
                write(payloads.encode(payload, self.format, device) + b"\n")
            flush()

        return send


class Standard(Lines):
    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        if (address.scheme == "stdin") != (role == "from"):
            raise SensillaError("stdin is for --from, and stdout for --to.")

    def listen(self, inlet: Inlet) -> None:
        self._read(inlet, lambda: os.read(sys.stdin.fileno(), 2**16) or None)

    @contextmanager
    def sending(self) -> Iterator[Send]:
        yield self._sender(sys.stdout.buffer.write, sys.stdout.buffer.flush)


class Serial(Lines):
    options = (*Lines.options, "baud")

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        self.port, self.baud = address.place or f"/{address.path}", address.option("baud", 115_200, int)
        if self.port == "/":
            raise SensillaError("it needs a port, as in serial:///dev/ttyUSB0 or serial://COM3.")

    def listen(self, inlet: Inlet) -> None:
        with serial.Serial(self.port, self.baud, timeout=0.25) as port:
            self._read(inlet, lambda: port.read(port.in_waiting or 1))

    @contextmanager
    def sending(self) -> Iterator[Send]:
        with serial.Serial(self.port, self.baud) as port:
            yield self._sender(port.write, port.flush)
