"""SenML in JSON (RFC 8428)."""

from typing import Any

from sensilla.formats.records import senml_readings
from sensilla.serve.payloads.stamps import TIME, scalars, seconds

ABSOLUTE = 2**28  # a smaller time counts from now


def decode(records: list[dict[str, Any]], now: float) -> list[dict[str, Any]]:
    """The base name is the device. With no names beside it, its last part is the channel."""
    is_timed, samples = any("t" in own or "bt" in own for own in records), []
    latest: dict[tuple[str, float], dict[str, Any]] = {}
    for time, base, name, unit, value in senml_readings(records):
        if not name:
            cut = max(base.rfind(":"), base.rfind("/")) + 1
            base, name = base[:cut], base[cut:]
        title = f"{name} ({unit})" if unit else name
        if (base, time) not in latest or title in latest[base, time]:
            sample: dict[str, Any] = {"device": base.rstrip(":/")} if base else {}
            sample |= {TIME: time + now * (time < ABSOLUTE)} if is_timed else {}
            latest[base, time] = sample
            samples.append(sample)
        latest[base, time][title] = value
    return samples


def encode(samples: list[dict[str, Any]], device: str) -> list[dict[str, Any]]:
    records = []
    for sample in samples:
        when = {"t": time} if (time := seconds(sample)) is not None else {}
        for name, value in scalars(sample).items():
            field = "vb" if isinstance(value, bool) else "vs" if isinstance(value, str) else "v"
            records += [{"n": name, field: value} | when] if value is not None else []
    return [own if place else {"bn": f"{device}:"} | own for place, own in enumerate(records)]
