"""Sparkplug B 3.0: a host that keeps track of births, and an edge node for `replay` and for decisions."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from sensilla.errors import SensillaError
from sensilla.serve.payloads.stamps import TIME, scalars, seconds

NAMESPACE, REBIRTH = "spBv1.0", "Node Control/Rebirth"
FIELDS = {
    "Metric": "name:string:1 alias:uint64:2 timestamp:uint64:3 datatype:uint32:4 is_null:bool:7 int_value:uint32:10 "
    "long_value:uint64:11 float_value:float:12 double_value:double:13 boolean_value:bool:14 string_value:string:15",
    "Payload": "timestamp:uint64:1 metrics:message:2 seq:uint64:3",
}
SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by data type: these travel as unsigned numbers
INT64, DOUBLE, BOOLEAN, STRING = 4, 10, 11, 12
TYPES, SLOTS = {bool: BOOLEAN, str: STRING}, {DOUBLE: "double_value", BOOLEAN: "boolean_value", STRING: "string_value"}
MOST_NODES, MOST_METRICS, REBIRTH_SECONDS = 10_000, 200_000, 5.0


def _payload_class() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="sparkplug"), descriptor_pb2.FieldDescriptorProto
    for title, fields in FIELDS.items():
        message = file.message_type.add(name=title)
        for name, kind, number in (own.split(":") for own in fields.split()):
            more = {"label": kinds.LABEL_REPEATED, "type_name": "Metric"} if kind == "message" else {}
            message.field.add(name=name, number=int(number), type=f"TYPE_{kind.upper()}", **more)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


@dataclass
class Node:
    sequence: int | None = None
    asked: float = 0.0
    metrics: dict[tuple[str, int | str], tuple[str, int]] = field(default_factory=dict)  # by device, and alias or name


@dataclass(frozen=True)
class Heard:
    device: str
    samples: list[dict[str, Any]]
    lost: int = 0  # messages
    command: tuple[str, bytes] | None = None  # to publish


class Host:
    def __init__(self) -> None:
        self.nodes: dict[tuple[str, str], Node] = {}
        self.metrics = 0

    def hear(self, topic: str, content: bytes) -> Heard:
        _, group, kind, name, device = [*topic.split("/"), "", "", "", ""][:5]
        if kind[1:] not in ("BIRTH", "DATA", "DEATH") or kind == "NDEATH":  # which has no number in the sequence
            return Heard("", [])
        try:
            payload = Payload.FromString(content)
        except DecodeError:
            raise SensillaError("the message is not in Sparkplug B.") from None
        if len(self.nodes) >= MOST_NODES or self.metrics >= MOST_METRICS:  # those that live will be born again
            self.nodes, self.metrics = {}, 0
        node = self.nodes.setdefault((group, name), Node())
        is_born = kind == "NBIRTH" or node.sequence is not None
        lost = 0 if kind == "NBIRTH" or node.sequence is None else (payload.seq - node.sequence - 1) % 256
        node.sequence = payload.seq if is_born else None
        if kind.endswith("BIRTH"):
            self._note(node, device, payload, is_node=kind == "NBIRTH")
        samples: dict[int, dict[str, Any]] = {}
        for metric in payload.metrics:
            known = node.metrics.get((device, metric.name or metric.alias), (metric.name, metric.datatype))
            if not known[0]:
                is_born, lost = False, lost or 1
            elif kind.endswith("DATA") or not metric.is_null:
                stamp = metric.timestamp or payload.timestamp
                samples.setdefault(stamp, {TIME: stamp / 1000} if stamp else {})[known[0]] = _value(metric, known[1])
        command = None
        if (lost or not is_born) and time.time() > node.asked + REBIRTH_SECONDS:
            node.asked, asking = time.time(), _stamped([{"name": REBIRTH, "datatype": BOOLEAN, "boolean_value": True}])
            command = f"{NAMESPACE}/{group}/NCMD/{name}", asking.SerializeToString()
        return Heard(f"{name}/{device}" if device else name, list(samples.values()), lost, command)

    def _note(self, node: Node, device: str, birth: Any, is_node: bool) -> None:
        self.metrics -= len(node.metrics)
        node.metrics = {} if is_node else node.metrics
        for own in birth.metrics:
            keys = [own.name, own.alias] if own.HasField("alias") else [own.name]
            node.metrics |= {(device, key): (own.name, own.datatype) for key in keys}
        self.metrics += len(node.metrics)


def _value(metric: Any, datatype: int) -> Any:
    value = next((own for about, own in metric.ListFields() if about.name.endswith("_value")), None)
    if (bits := SIGNED_BITS.get(datatype)) and isinstance(value, int):
        value = (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    return None if metric.is_null else value


class Edge:
    """Gives topics and payloads, with a birth before any metric that is new."""

    def __init__(self, group: str, node: str, connections: int) -> None:
        self.group, self.node, self.sequence = group, node, 0
        self.session = {"name": "bdSeq", "datatype": INT64, "long_value": connections % 256}  # ties a death to a birth
        self.born: dict[str, dict[str, int]] | None = None

    def topic(self, kind: str, device: str = "") -> str:
        return f"{NAMESPACE}/{self.group}/{kind}/{self.node}/{device}".removesuffix("/")

    @property
    def death(self) -> tuple[str, bytes]:
        return self.topic("NDEATH"), _stamped([self.session]).SerializeToString()

    def hear(self, command: bytes) -> None:
        with contextlib.suppress(DecodeError):
            if any(own.name == REBIRTH and own.boolean_value for own in Payload.FromString(command).metrics):
                self.born = None

    def messages(self, device: str, samples: list[dict[str, Any]]) -> list[tuple[str, bytes]]:
        found = []
        if self.born is None:
            self.born, self.sequence = {}, 0
            found.append(
                self._next("NBIRTH", "", [self.session, {"name": REBIRTH, "datatype": BOOLEAN, "boolean_value": False}])
            )
        readings = [(name, own, sample) for sample in samples for name, own in scalars(sample).items()]
        before = self.born.get(device, {})
        kinds = {name: TYPES.get(type(own), DOUBLE) for name, own, _ in readings if own is not None} | before
        metrics = [
            {"name": name, "timestamp": round((seconds(sample) or time.time()) * 1000)}
            | ({"is_null": True} if own is None else {SLOTS[kinds[name]]: own})
            for name, own, sample in readings
            if name in kinds
        ]
        if kinds != before:
            self.born[device] = kinds
            births = [{"name": name, "datatype": kind, "is_null": True} for name, kind in kinds.items()]
            found.append(self._next("DBIRTH", device, births))
        return [*found, self._next("DDATA", device, metrics)]

    def _next(self, kind: str, device: str, metrics: list[dict[str, Any]]) -> tuple[str, bytes]:
        payload = _stamped(metrics)
        payload.seq, self.sequence = self.sequence, (self.sequence + 1) % 256
        return self.topic(kind, device), payload.SerializeToString()


def _stamped(metrics: list[dict[str, Any]]) -> Any:
    now = round(time.time() * 1000)
    return Payload(timestamp=now, metrics=[{"timestamp": now} | own for own in metrics])
