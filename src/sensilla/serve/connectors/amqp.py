"""AMQP 0-9-1, as RabbitMQ speaks it: amqp://host/EXCHANGE/plant.{device}.sensors."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pika

from sensilla.errors import SensillaError
from sensilla.serve.connectors import TIMEOUT, Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import TLS, Address, escaper
from sensilla.serve.inbox import QUEUED, Message


class Amqp(Connector):
    options = ("format", "vhost", "queue", *TLS)

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        self.key, (self.exchange, _, key) = address.key, address.path.partition("/")
        if not (address.host and self.exchange and key):
            raise SensillaError("it needs an exchange and a routing key, as in amqp://host/amq.topic/plant.{device}.")
        address.path, address.separator, address.escape = key, ".", escaper(r"[.*#%]")
        self.parameters = pika.ConnectionParameters(
            address.host,
            address.port or (5671 if address.scheme == "amqps" else 5672),
            address.options.get("vhost", "/"),
            pika.PlainCredentials(address.user or "guest", address.password or "guest"),
            ssl_options=pika.SSLOptions(tls, address.host) if (tls := address.tls()) else None,
            blocked_connection_timeout=TIMEOUT,
        )

    def listen(self, inlet: Inlet) -> None:
        """From a durable queue. A message is acknowledged only once it is in the store."""

        def on_message(_: Any, delivery: Any, properties: Any, body: bytes) -> None:
            def stored(_: Message) -> None:
                with contextlib.suppress(pika.exceptions.AMQPError):  # it will be delivered again
                    link.add_callback_threadsafe(partial(channel.basic_ack, delivery.delivery_tag))

            device, name = self.address.match(delivery.routing_key) or (self.address.device, "")
            receipt = zlib.crc32(str(properties.message_id).encode())
            inlet.put(Message(device, body, self.format, name, receipt, delivery.redelivered, stored))

        with pika.BlockingConnection(self.parameters) as link:
            channel, queue = link.channel(), self.address.options.get("queue") or f"sensilla.{inlet.name}.{self.key}"
            channel.queue_declare(queue, durable=True, passive="queue" in self.address.options)
            channel.queue_bind(queue, self.exchange, self.address.filter("*"))
            channel.basic_qos(prefetch_count=QUEUED // 4)
            channel.basic_consume(queue, on_message)
            inlet.ready()
            while not inlet.stopping.is_set():
                link.process_data_events(0.25)
                if not channel.consumer_tags:
                    raise ConnectionError("the broker ended the subscription")

    @contextlib.contextmanager
    def sending(self) -> Iterator[Send]:
        def send(outgoing: Sequence[Outgoing]) -> None:
            for key, payload in self.encoded(outgoing):
                channel.basic_publish(self.exchange, key, payload, pika.BasicProperties(delivery_mode=2))
            channel.tx_commit() if outgoing else link.process_data_events(0)

        with pika.BlockingConnection(self.parameters) as link:
            (channel := link.channel()).tx_select()
            yield send
