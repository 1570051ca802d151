"""A WebSocket client. The service's own WebSocket is part of its HTTP API."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from websockets.sync.client import ClientConnection, connect

from sensilla.serve.connectors import TIMEOUT, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import is_loopback
from sensilla.serve.connectors.http import Web
from sensilla.serve.inbox import MOST_BYTES, Message


class WebSocket(Web):
    def _connected(self, path: str) -> ClientConnection:
        proxy: Any = None if is_loopback(self.address.host) else True
        return connect(
            self.url(path),
            ssl=self.tls,
            additional_headers=self.headers,
            max_size=MOST_BYTES,
            proxy=proxy,
            compression=None,
        )

    def listen(self, inlet: Inlet) -> None:
        with self._connected(self.address.path) as link:
            inlet.ready()
            while not inlet.stopping.is_set():
                with suppress(TimeoutError):
                    inlet.put(Message(self.address.device, link.recv(0.25, decode=False), self.format))

    @contextmanager
    def sending(self) -> Iterator[Send]:
        links: dict[str, ClientConnection] = {}

        def send(outgoing: Sequence[Outgoing]) -> None:
            used = {}
            for path, payload in self.encoded(outgoing):
                used[path] = links[path] = links.get(path) or closing.enter_context(self._connected(path))
                links[path].send(payload, text=True)
                _drain(links[path])
            for link, answered in [(own, own.ping()) for own in used.values()]:
                for _ in range(round(TIMEOUT / 0.01)):
                    _drain(link)
                    if answered.wait(0.01):
                        break
                else:
                    raise TimeoutError("it does not answer")

        with ExitStack() as closing:
            yield send


def _drain(link: ClientConnection) -> None:
    """Unread answers would in the end stop the other side."""
    with suppress(TimeoutError):
        while True:
            if (answer := link.recv(0, decode=False)).startswith(b'{"error"'):
                raise ConnectionError(f"it answered: {json.loads(answer)['error']}")
