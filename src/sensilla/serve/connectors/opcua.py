"""OPC UA, as a client: opc.tcp://host:4840/Plant/{device} names objects whose variables are the channels."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509

from sensilla.errors import SensillaError, listing
from sensilla.serve import payloads
from sensilla.serve.connectors import TIMEOUT, Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import Address
from sensilla.serve.connectors.polling import numbers, paced
from sensilla.serve.payloads import stamps

KEYS = ("cert", "key", "server_cert")
PUBLISHING_MS, QUEUE, OVERFLOW = 50, 10_000, 0x480  # the last: the bits of a status that say so
CASTS = {"Boolean": bool, "String": str, "Float": float, "Double": float}
Variables = dict[str, dict[str, Any]]  # by device and name


class OpcUa(Connector):
    options = ("endpoint", "poll", *KEYS)
    needs_stamps = True

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        self.keys, self.poll = [address.options.get(own, "") for own in KEYS], address.option("poll", 0.0, float)
        if not (address.host and address.path) or address.has("channel"):
            raise SensillaError("it needs a path under Objects, as in opc.tcp://host:4840/Plant/{device}.")
        if any(self.keys) and not all(Path(own).is_file() for own in self.keys):
            raise SensillaError(f"to sign and encrypt, it needs three files: {listing(KEYS)}.")
        if address.password and not any(self.keys):
            raise SensillaError(f"a password goes only to a server that is verified. Give {listing(KEYS)}.")

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[tuple[Client, Variables]]:
        address = self.address
        client = Client(
            f"opc.tcp://{address.host}:{address.port or 4840}/{address.options.get('endpoint', '')}", TIMEOUT
        )
        if address.user:
            client.set_user(address.user), client.set_password(address.password or "")
        if all(self.keys):
            names = (await uacrypto.load_certificate(self.keys[0])).extensions.get_extension_for_class(
                x509.SubjectAlternativeName
            )
            client.application_uri = next(iter(names.value.get_values_for_type(x509.UniformResourceIdentifier)), "")
            await client.set_security(
                security_policies.SecurityPolicyBasic256Sha256, *self.keys[:2], server_certificate=self.keys[2]
            )
        async with client:
            yield client, await self._variables(client)

    async def _variables(self, client: Client) -> Variables:
        async def children(node: Any, kind: ua.NodeClass) -> dict[str, Any]:
            found = await node.get_children_descriptions(nodeclassmask=kind)
            return {own.BrowseName.Name: client.get_node(own.NodeId) for own in found if own.NodeId.NamespaceIndex}

        levels = self.address.path.strip("/").split("/")
        objects = {self.address.device or levels[-1]: client.nodes.objects}
        for level in levels:
            inside = {device: await children(own, ua.NodeClass.Object) for device, own in objects.items()}
            objects = {
                name if level == "{device}" else device: node
                for device, own in inside.items()
                for name, node in own.items()
                if level in (name, "{device}")
            }
            if not objects:
                raise LookupError(
                    f"it has no object {level}, but only: {listing(name for own in inside.values() for name in own)}"
                )
        return {device: await children(own, ua.NodeClass.Variable) for device, own in objects.items()}

    def listen(self, inlet: Inlet) -> None:
        async def run() -> None:
            async with self._connected() as (client, variables):
                places = {node: (device, name) for device, own in variables.items() for name, node in own.items()}
                await (self._poll if self.poll else self._subscribe)(client, places, inlet)

        asyncio.run(run())

    async def _subscribe(self, client: Client, places: dict[Any, tuple[str, str]], inlet: Inlet) -> None:
        """A new stamp counts as a change, so a steady value is still a reading."""
        subscription = await client.create_subscription(PUBLISHING_MS, changes := Changes())
        changed = ua.DataChangeFilter(Trigger=ua.DataChangeTrigger.StatusValueTimestamp)
        wanted = [
            ua.MonitoredItemCreateRequest(
                ua.ReadValueId(node.nodeid, ua.AttributeIds.Value),
                ua.MonitoringMode.Reporting,
                ua.MonitoringParameters(handle, 0.0, changed, QUEUE, True),
            )
            for handle, node in enumerate(places, 1)
        ]
        if all(isinstance(own, ua.StatusCode) for own in await subscription.create_monitored_items(wanted)):
            raise ConnectionError("it has no variable there that can be monitored")
        inlet.ready()
        while not inlet.stopping.is_set():
            await asyncio.sleep(PUBLISHING_MS / 1000)
            await client.check_connection()
            found, changes.found = changes.found, []
            inlet.lost += sum(own.StatusCode.value & OVERFLOW == OVERFLOW for _, own in found)
            _put(
                inlet,
                [
                    (places[node], own, (own.SourceTimestamp or own.ServerTimestamp or datetime.now(UTC)).timestamp())
                    for node, own in found
                ],
            )

    async def _poll(self, client: Client, places: dict[Any, tuple[str, str]], inlet: Inlet) -> None:
        clock = paced(self.poll, inlet)
        while due := await asyncio.to_thread(next, clock, 0.0):
            values = await client.read_attributes(list(places))
            inlet.ready()
            _put(inlet, [(place, own, due) for place, own in zip(places.values(), values, strict=True)])

    @contextmanager
    def sending(self) -> Iterator[Send]:
        """Each field goes to the variable of its name. Only samples bring their own stamps."""
        types: dict[Any, ua.VariantType] = {}

        async def write(device: str, sample: payloads.Sample) -> None:
            own = variables.get(device) if self.address.has("device") else next(iter(variables.values()))
            if own is None or self.address.device not in ("", device):
                return
            values, nodes = [], {name: node for name, node in own.items() if name in sample}
            stamp = datetime.fromtimestamp(stamps.seconds(sample) or 0, UTC) if stamps.TIME in sample else None
            for name, node in nodes.items():
                kind = types[node] = types.get(node) or await node.read_data_type_as_variant_type()
                value = sample[name] if kind.name == "String" else numbers(sample).get(name)
                if sample[name] is None or value is None:
                    values.append(
                        ua.DataValue(StatusCode=ua.StatusCode(ua.StatusCodes.BadNoData), SourceTimestamp=stamp)
                    )
                else:
                    values.append(
                        ua.DataValue(ua.Variant(CASTS.get(kind.name, round)(value), kind), SourceTimestamp=stamp)
                    )
            if nodes:
                await client.write_values(nodes.values(), values)

        async def write_all(outgoing: Sequence[Outgoing]) -> None:
            await client.check_connection()
            for device, payload in outgoing:
                for sample in payloads.samples_in(payload):
                    await write(device, sample)

        with asyncio.Runner() as runner:
            client, variables = runner.run((connection := self._connected()).__aenter__())
            try:
                yield lambda outgoing: runner.run(write_all(outgoing))
            finally:
                runner.run(connection.__aexit__(None, None, None))


class Changes:
    def __init__(self) -> None:
        self.found: list[tuple[Any, ua.DataValue]] = []

    def datachange_notification(self, node: Any, _: Any, about: Any) -> None:
        self.found.append((node, about.monitored_item.Value))


def _put(inlet: Inlet, readings: list[tuple[tuple[str, str], Any, float]]) -> None:
    """Readings of one moment make one sample. One of bad quality is missing."""
    devices: dict[str, dict[float, payloads.Sample]] = defaultdict(dict)
    for (device, name), reading, when in readings:
        value = None if reading.StatusCode.is_bad() else reading.Value.Value
        devices[device].setdefault(when, {})[name] = value
    for device, samples in devices.items():
        ordered = [samples[when] | {stamps.TIME: when} for when in sorted(samples)]
        for low in range(0, len(ordered), 1000):
            inlet.put_samples(device, ordered[low : low + 1000])
