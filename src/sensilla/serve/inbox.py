"""Messages on their way from the connectors to the engine."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from sensilla.errors import SensillaError

MOST_BYTES = 2**20  # of one message
QUEUED, QUEUED_BYTES = 4096, 2**25


@dataclass(slots=True)
class Message:
    device: str  # empty if the payload names it
    payload: bytes
    format: str = ""  # empty if the payload shows it
    channel: str = ""  # from the topic
    receipt: int | None = None  # the broker's number for it, if the broker may deliver it again
    is_redelivered: bool = False
    stored: "Callable[[Message], object] | None" = None  # called once it cannot be lost
    arrived: float = field(default_factory=time.time)
    replies: list[str] | None = None  # filled with its device's decisions, for a sender that waits
    problem: str = ""
    devices: Sequence[str] = ()  # that it turned out to hold


class Inbox:
    """Bounded: when it is full, a source waits. Batches are `batching` seconds apart, unless a sender is waiting."""

    def __init__(self, batching: float) -> None:
        self.batching, self.due = batching, 0.0
        self.messages: list[Message] = []
        self.size, self.turned_away, self.is_urgent, self.is_closed = 0, 0, False, False
        self.changed = threading.Condition()

    def put(self, messages: Sequence[Message], is_urgent: bool = False, timeout: float | None = None) -> bool:
        """Returns whether there was room in time. Once the inbox is closed, there never is."""
        for own in messages:
            if len(own.payload) > MOST_BYTES:
                own.payload, own.problem = b"", str(too_large(MOST_BYTES))
        with self.changed:
            if not self.changed.wait_for(self._has_room, timeout) or self.is_closed:
                return False
            was_empty = not self.messages
            self.messages += messages
            self.size += sum(len(own.payload) for own in messages)
            self.is_urgent |= is_urgent or len(self.messages) >= QUEUED // 4
            if was_empty or self.is_urgent:
                self.changed.notify_all()
        return True

    async def deliver(self, message: Message) -> bool:
        """For a sender that waits until it is stored. Returns at once, and false, if there is no room."""
        done: Future[Message] = Future()
        done.set_running_or_notify_cancel()  # the sender may leave, but the message stays
        message.stored, message.replies = done.set_result, []
        if not self.put([message], is_urgent=True, timeout=0):
            self.turned_away += 1
            return False
        await asyncio.wrap_future(done)
        return True

    def take(self, timeout: float) -> list[Message]:
        with self.changed:
            if self.changed.wait_for(lambda: self.messages or self.is_closed, timeout):
                self.changed.wait_for(lambda: self.is_urgent or self.is_closed, self.due - time.monotonic())
                self.due = time.monotonic() + self.batching
            taken, self.messages, self.size, self.is_urgent = self.messages, [], 0, False
            self.changed.notify_all()
        return taken

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def _has_room(self) -> bool:
        return self.is_closed or (len(self.messages) < QUEUED and self.size < QUEUED_BYTES)


def too_large(limit: int) -> SensillaError:
    return SensillaError(f"the message is over the limit of {limit // 2**20} MiB.")
