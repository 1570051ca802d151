"""Modbus TCP, as a client: modbus://host/UNIT?speed=holding:0:float32&heat=input:4:int16:0.1."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pymodbus.client import ModbusTcpClient

from sensilla.errors import SensillaError, listing
from sensilla.serve import payloads
from sensilla.serve.connectors import TIMEOUT, Connector, Inlet, Outgoing, Send
from sensilla.serve.connectors.address import Address
from sensilla.serve.connectors.polling import numbers, paced
from sensilla.serve.payloads.stamps import TIME

TYPES = {own.name.lower(): own for own in ModbusTcpClient.DATATYPE if own.value[1]}
SETTINGS, COUNTER, TAKEN = ("device", "rate", "words"), "counter", "taken"
MOST_READ, MOST_WRITTEN = 125, 123  # registers in one request


@dataclass(frozen=True, order=True)
class Register:
    table: str
    address: int  # from 0, as on the wire
    kind: str = "uint16"
    scale: float = 1.0

    @classmethod
    def of(cls, name: str, text: str) -> "Register":
        try:
            table, address, kind, scale = [*(parts := text.lower().split(":")), *["", "", "uint16", "1"][len(parts) :]]
            own = cls(table, int(address), kind, float(scale))
            if table in ("holding", "input") and kind in TYPES and own.scale and 0 <= own.address <= own.end <= 2**16:
                return own
        except ValueError:
            pass
        raise SensillaError(
            f"write {name} as holding:ADDRESS:TYPE:SCALE or input:..., with a type of {listing(TYPES)}."
        )

    @property
    def end(self) -> int:
        return self.address + TYPES[self.kind].value[1]


class Modbus(Connector):
    """With a `counter` that steps with each sample, it takes each once, and copies the counter to any `taken`."""

    options = ("*",)

    def __init__(self, address: Address, role: str) -> None:
        super().__init__(address, role)
        self.registers = {name: Register.of(name, own) for name, own in address.options.items() if name not in SETTINGS}
        self.taken = self.registers.pop(TAKEN, None)
        self.order: Any = address.choice("words", {"big": "big", "little": "little"})
        self.rate = address.option("rate", None, float)
        if not (address.host and self.registers.keys() - {COUNTER} and (address.path or "1").isdecimal()):
            raise SensillaError(
                "it needs registers, as in modbus://host/1?speed=holding:0:float32, where 1 is the unit."
            )
        if role != "from" and any(own.table == "input" for own in self.registers.values()):
            raise SensillaError("only holding registers can be written.")
        self.unit = int(address.path or 1)

    def check(self, inlet: Inlet) -> None:
        if not 0 < (self.rate or inlet.rate or 0) <= 1000:
            raise SensillaError(
                f"{self.address} needs a rate of up to 1000 to poll at. Add &rate= with samples a second."
            )

    @contextmanager
    def _connected(self) -> Iterator[ModbusTcpClient]:
        with ModbusTcpClient(
            self.address.host, port=self.address.port or 502, timeout=TIMEOUT / 3, retries=0
        ) as client:
            if not client.connected:
                raise ConnectionError("it does not accept a connection")
            yield client

    def listen(self, inlet: Inlet) -> None:
        rate, counter = self.rate or inlet.rate or 1, self.registers.get(COUNTER)
        device, last, when = self.address.device or f"{self.address.host}-{self.unit}", None, time.time()
        with self._connected() as client:
            for due in paced(max(4 * rate, 500 * bool(self.taken)) if counter else rate, inlet, is_counted=not counter):
                sample = self._read(client, self.registers)
                is_first, count = last is None, sample.pop(COUNTER, 0)
                inlet.ready()
                if counter and count == last:
                    continue
                steps = (
                    1 if is_first or not counter else round(count - last) % 2 ** (16 * (counter.end - counter.address))
                )
                inlet.lost += steps - 1 if steps < 2**15 else 0
                # The device's own count keeps time, unless the device has paused or started again.
                when = when + steps / rate if counter and steps < 2**15 else due
                when, last = due if due - when > TIMEOUT else when, count
                is_stale = (
                    counter and is_first and (not self.taken or self._read(client, {TAKEN: self.taken})[TAKEN] == count)
                )
                if not is_stale:
                    inlet.put_samples(device, [sample | {TIME: when}])
                if self.taken:
                    self._write(client, {self.taken: count})

    @contextmanager
    def sending(self) -> Iterator[Send]:
        counter, count = self.registers.get(COUNTER), 0

        def send(outgoing: Sequence[Outgoing]) -> None:
            nonlocal count
            for device, payload in outgoing:
                for sample in payloads.samples_in(payload) if self.address.device in ("", device) else []:
                    values = numbers(sample)
                    if found := {own: values[name] for name, own in self.registers.items() if name in values}:
                        count = (count + 1) % 2 ** (16 * (counter.end - counter.address)) if counter else 0
                        self._write(client, found | ({counter: count} if counter else {}))
                        self._await(client, count)

        with self._connected() as client:
            count = round(self._read(client, {COUNTER: counter})[COUNTER]) if counter else 0
            yield send

    def _await(self, client: ModbusTcpClient, count: int) -> None:
        until = time.monotonic() + TIMEOUT
        while self.taken and self._read(client, {TAKEN: self.taken})[TAKEN] != count:
            if time.monotonic() > until:
                raise TimeoutError("nothing has taken the last sample")
            time.sleep(0.001)

    def _read(self, client: ModbusTcpClient, registers: dict[str, Register]) -> dict[str, Any]:
        """Neighbours come in one request, and so from one moment."""
        values = {}
        for run in _runs(list(registers.values()), MOST_READ):
            read = client.read_holding_registers if run[0].table == "holding" else client.read_input_registers
            words = _checked(read(run[0].address, count=run[-1].end - run[0].address, device_id=self.unit)).registers
            for own in run:
                part = words[own.address - run[0].address : own.end - run[0].address]
                values[own] = client.convert_from_registers(part, TYPES[own.kind], self.order) * own.scale  # type: ignore[operator]
        return {name: values[own] for name, own in registers.items()}

    def _write(self, client: ModbusTcpClient, values: dict[Register, float]) -> None:
        """The counter's run goes last."""
        for run in sorted(_runs(list(values), MOST_WRITTEN), key=lambda run: self.registers.get(COUNTER) in run):
            words = [
                word
                for own in run
                for word in client.convert_to_registers(_stored(values[own], own), TYPES[own.kind], self.order)
            ]
            _checked(client.write_registers(run[0].address, words, device_id=self.unit))


def _runs(registers: list[Register], most: int) -> list[list[Register]]:
    """Only touching ones: a device may refuse the addresses between."""
    runs: list[list[Register]] = []
    for own in sorted(registers):
        if (
            runs
            and (last := runs[-1][-1]).table == own.table
            and last.end == own.address
            and own.end - runs[-1][0].address <= most
        ):
            runs[-1].append(own)
        else:
            runs.append([own])
    return runs


def _stored(value: float, register: Register) -> float:
    if register.kind.startswith("float"):
        return value / register.scale
    bits, is_signed = 16 * (register.end - register.address), register.kind[0] != "u"
    low, high = -(2 ** (bits - 1)) * is_signed, 2 ** (bits - is_signed) - 1
    return min(max(round(value / register.scale), low), high) if math.isfinite(value) else low


def _checked(answer: Any) -> Any:
    if answer.isError():
        raise ConnectionError(f"it answered with the exception code {answer.exception_code}; 2 is a wrong address")
    return answer
