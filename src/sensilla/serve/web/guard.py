"""Who may ask: the bearer of the token, and never another site's page."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sensilla.serve.connectors.address import is_loopback

PUBLIC = ("/", "/docs", "/openapi.json", "/health")  # with /static, these hold no data
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if not (refusal := self._refusal(scope)):
            await self.app(scope, receive, with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            asking = {"WWW-Authenticate": "Bearer"} if refusal[0] == 401 else {}
            await JSONResponse({"error": refusal[1]}, refusal[0], asking)(scope, receive, with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return 403, "pages of other sites may not use this service."
        if not self.token:  # another site could make its own name point here
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            return None if is_loopback(name) else (403, "with no token, the service answers only as localhost.")
        is_public = scope["type"] == "http" and (scope["path"] in PUBLIC or scope["path"].startswith("/static/"))
        kind, _, given = headers.get("authorization", "").partition(" ")
        if is_public or (kind.lower() == "bearer" and hmac.compare_digest(given.encode(), self.token.encode())):
            return None
        return 401, "this needs the header Authorization: Bearer TOKEN."
