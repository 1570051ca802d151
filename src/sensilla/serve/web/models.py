"""Changing the model while the service runs."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from sensilla.serve.engine.lane import Lane
from sensilla.serve.web.asking import Service, body, takes

MODEL_BYTES = 2**28
routes = APIRouter(tags=["model"])


@routes.get("/model")
def described(service: Service) -> dict[str, Any]:
    """The live model, any in shadow with how it compares, and the one that a rollback would bring."""
    fleet = service.ledger.fleet
    shadow = fleet.shadow and _about(fleet.shadow) | fleet.comparison.summary()
    return _about(fleet.live) | {"shadow": shadow, "previous": service.lineup.previous}


@routes.post("/model", openapi_extra=takes(application_octet_stream="the bytes of a .sensilla file"))
async def swap(service: Service, request: Request, shadow: bool = False) -> dict[str, Any]:
    """Makes this model the live one, or runs it in `shadow`. It goes on from each device's last samples."""
    async with service.files:
        await run_in_threadpool(service.lineup.swap, await body(request, MODEL_BYTES), "the uploaded model", shadow)
    return described(service)


@routes.post("/model/promote")
def promote(service: Service) -> dict[str, Any]:
    """The model in shadow becomes the live one."""
    service.lineup.promote()
    return described(service)


@routes.post("/model/rollback")
def roll_back(service: Service) -> dict[str, Any]:
    """The model that was live before becomes the live one again."""
    service.lineup.roll_back()
    return described(service)


@routes.delete("/model/shadow")
def end_shadow(service: Service) -> dict[str, Any]:
    """Stops the model in shadow."""
    service.lineup.arrange(service.ledger.fleet.live, None)
    return described(service)


def _about(lane: Lane) -> dict[str, Any]:
    task = lane.predictor.task
    about: dict[str, Any] = {
        "model": lane.name,
        "title": lane.title,
        "task": lane.predictor.file.manifest.task,
        "target": task.target,
    }
    about |= {"fields": lane.fields.names, "classes": getattr(task, "classes", None)}
    return about | lane.spec.model_dump(include={"channels", "units", "rate", "window", "hop"})
