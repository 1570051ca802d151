"""How the service and its devices are doing."""

import itertools
import json
import time
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sensilla.serve.engine.fleet import Device, Fleet
from sensilla.serve.engine.lane import SHOWN
from sensilla.serve.ledger import signal
from sensilla.serve.store import decisions
from sensilla.serve.web.asking import Service, listed
from sensilla.serve.web.operators import number_of

routes = APIRouter(tags=["state"])


@routes.get("/health")
async def health(service: Service) -> Response:
    """`ok`, or `degraded` while a source or a destination is down. With no store it is `down`, and 503."""
    if service.ledger.trouble or service.error:
        return JSONResponse({"status": "down"}, 503)
    return JSONResponse({"status": "ok" if all(own.connected for own in service.links) else "degraded"})


@routes.get("/metrics")
def metrics(service: Service) -> Response:
    """For Prometheus."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@routes.get("/status")
def status(service: Service) -> Response:
    """Counts since the start, each source and destination, and the last messages that were refused."""
    fleet = service.ledger.fleet
    found = {
        "counts": dict(fleet.counts),
        "links": [own.summary() for own in service.links],
        "problems": list(fleet.problems)[::-1],
    }
    return JSONResponse(found | {"store": service.ledger.trouble or "ok"})


@routes.get("/devices")
def devices(service: Service) -> Response:
    """Each device's status, last decision and alarms."""
    fleet = service.ledger.fleet
    return listed([_described(fleet, own) for own in list(fleet.devices.values())])


@routes.get("/signal")
def recent(service: Service, device: str) -> Response:
    """A device's last samples, and the decisions that end among them. A `place` is seconds, or a sample's number."""
    with service.ledger.lock:
        if not (track := (lane := service.ledger.fleet.live).tracks.get(device)):
            raise HTTPException(404, "there is no such device.")
        found = signal(lane, lane.history.last(track.slot, SHOWN))
    wanted = (decisions.c.device == device) & ~decisions.c.is_shadow & decisions.c.place.is_not(None)
    rows = service.store.rows(
        sa.select(decisions.c.place, decisions.c.body).where(wanted).order_by(decisions.c.id.desc()).limit(SHOWN)
    )
    places = set(found["places"])
    made = [
        {"place": own["place"], "decision": json.loads(own["body"])}
        for own in itertools.takewhile(lambda own: own["place"] in places, rows)
    ]
    return JSONResponse(found | {"decisions": made[::-1]})


@routes.get("/decisions")
def stored(
    service: Service,
    device: str | None = None,
    after: str | None = None,
    shadow: bool = False,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """In order: the first ones `after` an id, or else the latest."""
    query = sa.select(decisions.c.body).where(decisions.c.is_shadow == shadow).limit(limit)
    query = query if device is None else query.where(decisions.c.device == device)
    query = (
        query.where(decisions.c.id > number_of(after)).order_by(decisions.c.id)
        if after
        else query.order_by(decisions.c.id.desc())
    )
    return listed([own["body"] for own in service.store.rows(query)][:: 1 if after else -1])


def _described(fleet: Fleet, device: Device) -> str:
    about: dict[str, Any] = {
        "device": device.name,
        "status": device.status,
        "seconds_ago": round(time.time() - device.seen, 1),
    }
    about |= {
        "messages": device.messages,
        "bad": device.bad,
        "problem": fleet.waiting_for(device.name) or device.problem,
    }
    return f'{json.dumps(about | {"alarms": dict(device.alarms)})[:-1]}, "decision": {device.decision or "null"}}}'
