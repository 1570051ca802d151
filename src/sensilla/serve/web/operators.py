"""What people do: acknowledge alarms, and correct decisions."""

import json
import re
import time
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from sensilla.serve import store
from sensilla.serve.links import ALARMS, as_alarm
from sensilla.serve.store import alarms, corrections, decisions, excerpts
from sensilla.serve.web.asking import Service, body, takes

Words = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
Limit = Annotated[int, Query(ge=1, le=10_000)]
routes = APIRouter(tags=["operators"])


class Acknowledgement(BaseModel):
    operator: Words = ""
    note: Words = ""


class Correction(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    decision: Words
    label: Annotated[Words, Field(min_length=1)]
    operator: Words = ""


def _form(kind: type[BaseModel]) -> Any:
    """FastAPI would read a body of any size."""

    async def parsed(request: Request) -> BaseModel:
        try:
            return kind.model_validate_json(await body(request, 2**20) or b"{}")
        except ValidationError as error:
            raise RequestValidationError([own | {"loc": ("body", *own["loc"])} for own in error.errors()]) from None

    return Depends(parsed)


def number_of(id: str) -> int:
    if not (found := re.fullmatch(r"(?:\w+-)?a?(\d{1,18})", id)):
        raise HTTPException(404, "that is not an id.")
    return int(found[1])


@routes.get("/alarms")
def listing(service: Service, open: bool = False, limit: Limit = 100) -> list[dict[str, Any]]:
    """The newest first. With `open`, those that are still on or not yet acknowledged."""
    query = ALARMS.where(alarms.c.ended.is_(None) | alarms.c.acknowledged.is_(None)) if open else ALARMS
    return [
        as_alarm(own, service.store.name) for own in service.store.rows(query.order_by(alarms.c.id.desc()).limit(limit))
    ]


@routes.post("/alarms/{id}/acknowledge", openapi_extra=takes(application_json={"operator": "night shift", "note": ""}))
def acknowledge(service: Service, id: str, form: Annotated[Acknowledgement, _form(Acknowledgement)]) -> dict[str, Any]:
    """The first acknowledgement stands."""
    is_it = alarms.c.id == number_of(id)
    with service.store.writing() as link:
        link.execute(
            alarms.update()
            .where(is_it, alarms.c.acknowledged.is_(None))
            .values(acknowledged=time.time(), **form.model_dump())
        )
    if not (rows := service.store.rows(ALARMS.where(is_it))):
        raise HTTPException(404, "there is no such alarm.")
    return as_alarm(rows[0], service.store.name)


@routes.post("/decisions/{id}/keep")
def keep(service: Service, id: str) -> dict[str, Any]:
    """Returns a decision with its window's `samples`, and keeps them. Only the last few hundred samples are at hand."""
    number = number_of(id)
    if not (rows := service.store.rows(sa.select(excerpts).where(excerpts.c.id == number))):
        if not (
            found := service.store.rows(
                sa.select(decisions).where(decisions.c.id == number, decisions.c.place.is_not(None))
            )
        ):
            raise HTTPException(404, "there is no such decision.")
        with service.ledger.lock, service.store.writing() as link:
            store.put(link, excerpts, rows := [service.ledger.excerpt(found[0])])
    return {name: json.loads(rows[0][name]) for name in ("decision", "samples")}


@routes.post(
    "/corrections", openapi_extra=takes(application_json={"decision": "3f9a01c2-17", "label": "walk", "operator": ""})
)
def correct(service: Service, form: Annotated[Correction, _form(Correction)]) -> dict[str, Any]:
    """Records the right answer for a decision, with its samples if they were kept. A later one replaces it."""
    kept, number = keep(service, form.decision), number_of(form.decision)
    row = form.model_dump() | {"id": number, "device": kept["decision"]["device"], "made": time.time()}
    with service.store.writing() as link:
        store.put(link, corrections, [{name: row[name] for name in corrections.c.keys()}])  # noqa: SIM118
    return kept | {"label": form.label}


@routes.get("/corrections")
def corrected(service: Service, limit: Limit = 100) -> list[dict[str, Any]]:
    """The newest first, each with its decision and samples."""
    return service.store.corrected(limit)
