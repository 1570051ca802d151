"""What every route needs from a request."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from starlette.requests import HTTPConnection

from sensilla.serve.inbox import too_large

if TYPE_CHECKING:
    from sensilla.serve.service import Service as Running
else:
    Running = Any


async def _service(connection: HTTPConnection) -> Running:
    return connection.app.state.service


Service = Annotated[Running, Depends(_service)]


async def body(request: Request, limit: int) -> bytes:
    content, refusal = bytearray(), HTTPException(413, str(too_large(limit)))
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for chunk in request.stream():
        content += chunk
        if len(content) > limit:
            raise refusal
    return bytes(content)


def listed(bodies: list[str]) -> Response:
    """These are JSON already."""
    return Response(f"[{','.join(bodies)}]", media_type="application/json")


def takes(**kinds: Any) -> dict[str, Any]:
    """For OpenAPI: an example of each type of body."""
    content = {kind.replace("_", "/", 1).replace("_", "-"): {"example": own} for kind, own in kinds.items()}
    return {"requestBody": {"required": True, "content": content}}
