"""Samples in, decisions out."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool

from sensilla.errors import SensillaError
from sensilla.options import PredictOptions
from sensilla.runtime import output
from sensilla.runtime.predictor import Predictor
from sensilla.serve import payloads
from sensilla.serve.inbox import MOST_BYTES, Message
from sensilla.serve.web.asking import Service, body, listed, takes

FILE_BYTES = 2**26
ENDINGS = {b"[": ".json", b"{": ".json", b"PAR1": ".parquet"}  # by how a file begins
EXAMPLE = [{"time": "2025-01-31T09:30:00.02Z", "x": 0.1, "y": -0.4}]
routes = APIRouter(tags=["samples"])


@routes.post("/streams/{device:path}", openapi_extra=takes(application_json=EXAMPLE))
async def push(service: Service, request: Request, device: str, format: str = "") -> Response:
    """Takes a device's next samples, as JSON, SenML or line protocol, and returns the decisions that they finish.

    It answers once they are stored, or with 429 if the service is behind. A WebSocket at this path does the same for
    each message. With no device in the path, the message names it.
    """
    message = _message(device, await body(request, MOST_BYTES), format)
    if not await service.inbox.deliver(message):
        raise HTTPException(429, "the service is behind. Send this again.", {"Retry-After": "1"})
    if message.problem:
        raise SensillaError(message.problem)
    return listed(message.replies or [])


@routes.websocket("/streams/{device:path}")
async def push_each(service: Service, link: WebSocket, device: str, format: str = "") -> None:
    await link.accept()
    with suppress(WebSocketDisconnect):
        while (event := await link.receive())["type"] == "websocket.receive":
            message = Message(device, event.get("bytes") or (event.get("text") or "").encode(), format)
            while not await service.inbox.deliver(message):
                await asyncio.sleep(0.1)
            with suppress(WebSocketDisconnect, RuntimeError):  # what it sent before it left still counts
                if message.problem:
                    await link.send_json({"error": message.problem})
                for decision in message.replies or []:
                    await link.send_text(decision)


def _message(device: str, payload: bytes, format: str) -> Message:
    if format and format not in payloads.FORMATS:
        raise SensillaError(f"the format must be one of {', '.join(payloads.FORMATS)}.")
    return Message(device, payload, format)


@routes.post("/predict", openapi_extra=takes(application_json=EXAMPLE, text_csv="x,y\n0.1,-0.4\n"))
async def predict(
    service: Service,
    request: Request,
    hop: str | None = None,
    rate: str | None = None,
    machine: str | None = None,
    events: bool = False,
) -> Response:
    """Returns the rows of `sensilla predict` for a whole recording in CSV, JSON or Parquet. It stores nothing."""
    asked = {name: own for name, own in {"hop": hop, "rate": rate, "machine": machine}.items() if own}
    options = PredictOptions.of(service.options.narrowed(PredictOptions).model_dump(exclude_unset=True) | asked)
    async with service.files:
        content = await body(request, FILE_BYTES)
        answers = await run_in_threadpool(_predicted, service.ledger.fleet.live.predictor, content, options, events)
    return Response(answers, media_type="application/json")


def _predicted(predictor: Predictor, content: bytes, options: PredictOptions, events: bool) -> str:
    ending = next((own for start, own in ENDINGS.items() if content[:99].lstrip().startswith(start)), ".csv")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / f"request{ending}").write_bytes(content)
        try:
            answers = predictor.predict(*predictor.read(path, options), bool(options.hop), events)
            return "".join(output.as_json(own.drop("file", strict=False) for own in answers))
        except SensillaError as error:
            raise SensillaError(str(error).replace(str(path), "the request")) from None
