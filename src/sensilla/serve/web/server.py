"""The listening socket, with its token and its certificates."""

import os
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Self

import uvicorn

from sensilla.errors import SensillaError
from sensilla.options import ServeOptions
from sensilla.serve.connectors.address import is_loopback
from sensilla.serve.inbox import MOST_BYTES
from sensilla.serve.web.app import application
from sensilla.serve.web.guard import Guard

if TYPE_CHECKING:
    from sensilla.serve.service import Service

SHORTEST_TOKEN, MOST_CONNECTIONS = 16, 6000


class Server:
    """The port is taken first, so that a mistake shows before the store is touched."""

    def __init__(self, options: ServeOptions) -> None:
        self.token, self.tls, host = _token(options), _tls(options), options.host
        if not (self.token or is_loopback(host)):
            raise SensillaError(
                f"--host {host} can be reached from other machines, so it needs a token. "
                "Set SENSILLA_TOKEN to a long random text, or give --token-file."
            )
        try:
            self.socket = socket.create_server(
                (host, options.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
            )
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0]
            raise SensillaError(f"cannot listen on {host}:{options.port}: {reason}. See --host and --port.") from None
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http{'s' * bool(self.tls)}://{f'[{host}]' if ':' in host else host}:{self.socket.getsockname()[1]}"

    def start(self, service: "Service") -> None:
        config = uvicorn.Config(
            Guard(application(service), self.token),
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            server_header=False,
            proxy_headers=False,
            ws_max_size=MOST_BYTES,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl, self.server = self.tls, uvicorn.Server(config)
        self.thread = threading.Thread(target=self.server.run, args=([self.socket],), daemon=True, name="http")
        self.thread.start()
        while self.thread.is_alive() and not self.server.started:
            time.sleep(0.005)

    def stop(self) -> None:
        self.server.should_exit = True
        self.thread.join(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()


def _token(options: ServeOptions) -> str | None:
    try:
        token = (
            Path(options.token_file).read_text("utf-8-sig")
            if options.token_file
            else os.environ.get("SENSILLA_TOKEN") or None
        )
    except (OSError, ValueError) as error:
        raise SensillaError(f"cannot read --token-file: {getattr(error, 'strerror', 'it is not text')}.") from None
    if token is not None and not (
        len(token := token.strip()) >= SHORTEST_TOKEN and token.isascii() and token.isprintable()
    ):
        raise SensillaError(f"the token must be one line of at least {SHORTEST_TOKEN} ASCII characters.")
    return token


def _tls(options: ServeOptions) -> ssl.SSLContext | None:
    if not options.tls_cert:
        if options.tls_key or options.tls_ca:
            raise SensillaError("--tls-key and --tls-ca need --tls-cert.")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(options.tls_cert, options.tls_key, password="")
        if options.tls_ca:
            context.load_verify_locations(options.tls_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise SensillaError(
            f"cannot load --tls-cert, --tls-key or --tls-ca, which must be PEM: {error.strerror}."
        ) from None
    return context
