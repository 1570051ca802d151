"""A POST for each message: a webhook, or another service's /streams."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

import httpx

from sensilla.errors import SensillaError
from sensilla.serve.connectors import TIMEOUT, Connector, Outgoing, RejectedError, Send
from sensilla.serve.connectors.address import TLS, Address, is_loopback


class Web(Connector):
    """Options that are not ours belong to the other side."""

    options = ("*",)

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        if not address.host:
            raise SensillaError("it needs a host.")
        self.tls, bearer = address.tls(), address.options.get("bearer")
        self.headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
        ours = ("format", "bearer", "device", "ca", *(TLS if "cert" in address.options else ()))
        self.query = "&".join(own for own in address.parts.query.split("&") if own.partition("=")[0] not in ours)
        address.path, address.escape = address.parts.path.removeprefix("/"), lambda name: quote(name, safe="")

    def url(self, path: str) -> str:
        return f"{self.address.scheme}://{self.address.parts.netloc}/{path}{'?' * bool(self.query)}{self.query}"


class Http(Web):
    batch = 1  # so that none is sent again because a later one failed

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        if role == "from":
            raise SensillaError("the service always takes samples at POST /streams/{device}. See --host and --port.")
        self.headers["Content-Type"] = "text/plain" if self.format.startswith("influx") else "application/json"

    @contextmanager
    def sending(self) -> Iterator[Send]:
        def send(outgoing: Sequence[Outgoing]) -> None:
            for path, payload in self.encoded(outgoing):
                until = time.monotonic() + TIMEOUT
                while (
                    answer := client.post(self.url(path), content=payload)
                ).status_code == 429 and time.monotonic() < until:
                    time.sleep(0.5)
                if not answer.is_success:
                    is_final = answer.status_code in (
                        400,
                        413,
                        422,
                        *((404, 410) if self.address.has("device") else ()),
                    )
                    raise (RejectedError if is_final else ConnectionError)(
                        f"it answered {answer.status_code} {answer.text[:300]}"
                    )

        uses_proxies = not is_loopback(self.address.host)
        with httpx.Client(
            verify=self.tls or True, headers=self.headers, timeout=TIMEOUT, trust_env=uses_proxies
        ) as client:
            yield send
