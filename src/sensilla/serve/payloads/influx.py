"""InfluxDB's line protocol: `imu,device=watch7 x=0.1,y=2i 1735689600000000000`."""

import json
import re
from typing import Any

from sensilla.errors import SensillaError
from sensilla.serve.payloads.stamps import TIME, scalars, seconds

TICKS = {"influx": 10**9, "influx-us": 10**6, "influx-ms": 10**3, "influx-s": 1}  # in a second
WORD, VALUE = r"(?:[^\\ ,=]|\\.)++", r'"(?:[^\\"]|\\.)*+"|[^ ,"]++'
PAIR = re.compile(rf"({WORD})=({VALUE})")
TAG = re.compile(rf",({WORD})=({WORD})")
LINE = re.compile(rf"((?:[^\\ ,]|\\.)++)((?:,{WORD}={WORD})*+) +((?:{WORD}=(?:{VALUE}),?)++)(?: +(-?\d{{1,19}}))?")
TRUTHS = {"t": True, "true": True, "f": False, "false": False}


def decode(text: str, format: str) -> list[dict[str, Any]]:
    """A field is known by its key, or by the measurement and its key. The field `value` is the measurement."""
    samples = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        if line.startswith("#"):
            continue
        if not (found := LINE.fullmatch(line)):
            raise SensillaError(f"{line[:60]!r} is not in line protocol.")
        measurement, sample = _plain(found[1]), {_plain(key): _plain(own) for key, own in TAG.findall(found[2])}
        for key, own in PAIR.findall(found[3]):
            key, value = _plain(key), _value(own)
            sample[key] = sample[measurement if key == "value" else f"{measurement}_{key}"] = value
        samples.append(sample | ({TIME: int(found[4]) / TICKS[format]} if found[4] else {}))
    return samples


def _plain(word: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", word) if "\\" in word else word


def _value(text: str) -> Any:
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return TRUTHS[text.lower()] if text.lower() in TRUTHS else int(text[:-1]) if text[-1] in "iu" else float(text)


def encode(samples: list[dict[str, Any]], device: str, format: str) -> bytes:
    lines = []
    for sample in samples:
        fields = [f"{_escaped(key)}={_written(own)}" for key, own in scalars(sample).items() if own is not None]
        when = "" if (time := seconds(sample)) is None else f" {round(time * 1e6) * TICKS[format] // 10**6}"
        lines += [f"sensilla,device={_escaped(device)} {','.join(fields)}{when}"] if fields else []
    return "\n".join(lines).encode()


def _escaped(word: str) -> str:
    """The protocol has no way to write a line break, or a backslash before a separator."""
    return re.sub(r"[ ,=]", r"\\\g<0>", re.sub(r"[\\\r\n]", "_", word))


def _written(value: Any) -> str:
    if isinstance(value, str):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", value.replace("\n", " ")) + '"'
    return json.dumps(value)
