"""For Prometheus. No label holds a device's name, so their number is bounded."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from sensilla.serve.engine.decisions import IDLE, NO_DATA, OK, WARMING_UP
from sensilla.serve.inbox import Message

if TYPE_CHECKING:
    from sensilla.serve.service import Service

COUNTS = {
    "messages": "Messages taken in",
    "samples": "Rows that reached the model",
    "decisions": "Decisions made",
    "bad": "Messages refused",
    "repeated": "Messages that had come before",
    "ignored": "Messages on topics that the model does not use",
    "late": "Samples that came after their turn",
    "dropped": "Rows given up while a channel had never been heard",
}


class Metrics:
    def __init__(self, service: "Service") -> None:
        self.service, self.registry = service, CollectorRegistry()
        about = "From the arrival of a batch's first message until its decisions are stored"
        self.latency = Histogram("sensilla_latency_seconds", about, registry=self.registry)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def observe(self, messages: list[Message]) -> None:
        if messages:
            self.latency.observe(max(0.0, time.time() - messages[0].arrived))

    def collect(self) -> Iterator[Any]:
        service, fleet = self.service, self.service.ledger.fleet
        yield from (
            CounterMetricFamily(f"sensilla_{name}", about, fleet.counts[name]) for name, about in COUNTS.items()
        )
        yield CounterMetricFamily(
            "sensilla_lost", "Losses that a source's protocol showed", sum(own.inlet.lost for own in service.sources)
        )
        yield CounterMetricFamily(
            "sensilla_overloaded", "Requests turned away while the queue was full", service.inbox.turned_away
        )
        yield CounterMetricFamily(
            "sensilla_rejected",
            "Messages that a webhook refused for good",
            sum(own.rejected for own in service.destinations),
        )
        yield GaugeMetricFamily("sensilla_queued", "Messages waiting for the engine", len(service.inbox.messages))
        yield GaugeMetricFamily("sensilla_store_up", "Whether the store takes writes", not service.ledger.trouble)
        devices = list(fleet.devices.values())
        states = Counter(dict.fromkeys((OK, IDLE, WARMING_UP, NO_DATA), 0))
        states.update(own.status for own in devices if own.status)
        yield _gauges("devices", "Devices", "status", states)
        yield _gauges(
            "alarms",
            "Alarms that are on",
            "kind",
            Counter(kind for own in devices for kind in list(own.alarms.values())),
        )
        links = {
            f"{place} {own.role} {own.connector.address}": own.summary() for place, own in enumerate(service.links, 1)
        }
        yield _gauges(
            "connected", "Whether a link is up", "link", {name: own["connected"] for name, own in links.items()}
        )
        yield _gauges(
            "backlog",
            "Waiting in the store",
            "link",
            {name: own["backlog"] for name, own in links.items() if "backlog" in own},
        )


def _gauges(name: str, about: str, label: str, values: dict[str, Any]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"sensilla_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
