"""CoAP (RFC 7252) over UDP. As a source, the service is the server that devices POST to."""

import asyncio
import hmac
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import aiocoap
from aiocoap.resource import Resource

from sensilla.errors import SensillaError
from sensilla.serve.connectors import Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import Address, is_loopback
from sensilla.serve.inbox import MOST_BYTES, Message

PORT, JSON, TEXT, SENML = 5683, 50, 0, 110


class Coap(Connector):
    options = ("format", "token")

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        if not (address.host and address.path):
            raise SensillaError("it needs a host and a path, as in coap://127.0.0.1/sensors/{device}.")

    def check(self, inlet: Inlet) -> None:
        if not (is_loopback(self.address.host) or self.address.options.get("token")):
            raise SensillaError(
                f"{self.address} listens beyond this machine, so it needs ?token=${{NAME}}, which devices send too."
            )

    def listen(self, inlet: Inlet) -> None:
        async def serve() -> None:
            place = self.address.host, self.address.port or PORT
            context = await aiocoap.Context.create_server_context(Receiver(self, inlet), place, transports=["udp6"])
            inlet.ready()
            await asyncio.to_thread(inlet.stopping.wait)
            await context.shutdown()

        asyncio.run(serve())

    @contextmanager
    def sending(self) -> Iterator[Send]:
        token, kind = self.address.options.get("token"), {"": JSON, "json": JSON, "senml": SENML}.get(self.format, TEXT)

        async def post(path: str, payload: bytes) -> None:
            while True:
                request = aiocoap.Message(
                    code=aiocoap.POST, uri=f"coap://{self.address.place}", payload=payload, content_format=kind
                )
                request.opt.uri_path, request.opt.uri_query = path.split("/"), [f"token={token}"] * bool(token)
                if (answer := await context.request(request).response).code != aiocoap.Code.TOO_MANY_REQUESTS:
                    break
                await asyncio.sleep(1)
            if not answer.code.is_successful():
                raise ConnectionError(f"it answered {answer.code} {answer.payload[:300].decode(errors='replace')}")

        def send(outgoing: Sequence[Outgoing]) -> None:
            for own in self.encoded(outgoing):
                runner.run(post(*own))

        with asyncio.Runner() as runner:
            context = runner.run(aiocoap.Context.create_client_context(transports=["simple6"]))
            try:
                yield send
            finally:
                runner.run(context.shutdown())


class Receiver(Resource):  # type: ignore[misc]
    """It answers once the message is in the store."""

    def __init__(self, connector: Coap, inlet: Inlet) -> None:
        super().__init__()
        self.connector, self.inlet, self.token = connector, inlet, connector.address.options.get("token")

    async def needs_blockwise_assembly(self, request: Any) -> bool:
        """Blocks that are not assembled are refused below, before they take any memory."""
        return self._refusal(request) is None

    def _refusal(self, request: Any) -> Any:
        if self.token and not any(
            hmac.compare_digest(own.encode(), f"token={self.token}".encode()) for own in request.opt.uri_query
        ):
            return aiocoap.Code.UNAUTHORIZED
        if request.opt.block1 and request.opt.block1.start >= MOST_BYTES:
            return aiocoap.Code.REQUEST_ENTITY_TOO_LARGE
        return None if self.connector.address.match("/".join(request.opt.uri_path)) else aiocoap.Code.NOT_FOUND

    async def render_post(self, request: Any) -> Any:
        if refusal := self._refusal(request):
            return aiocoap.Message(code=refusal)
        device, channel = self.connector.address.match("/".join(request.opt.uri_path)) or ("", "")
        message = Message(device, request.payload, self.connector.format, channel)
        if not await self.inlet.inbox.deliver(message):
            return aiocoap.Message(code=aiocoap.Code.TOO_MANY_REQUESTS, max_age=1)
        return aiocoap.Message(
            code=aiocoap.Code.BAD_REQUEST if message.problem else aiocoap.Code.CHANGED, payload=message.problem.encode()
        )

    render_put = render_post
