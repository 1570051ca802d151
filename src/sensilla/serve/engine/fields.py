"""What a model needs from a message, and finding it under the names that a device uses."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from sensilla.data import clock, columns, sheets, sql, units
from sensilla.data.recordings import Reading
from sensilla.data.runs import Floats
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, listing
from sensilla.formats.records import flattened
from sensilla.options import names
from sensilla.serve.engine.clocks import COUNTED, LOCAL, ZONED
from sensilla.serve.payloads import AHEAD, GAP, Sample, opens, stamps
from sensilla.serve.payloads.stamps import TIME

LATEST, LONGEST_WORD = 1e11, 256  # seconds either side of 1970, and characters
WHEN, OPENING = "__seconds", "__opens"  # in a tidy sample, beside the fields


class Source(NamedTuple):
    key: str
    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Layout:
    """Where the fields are in samples with certain keys."""

    sources: dict[str, Source]
    time: str | None
    getter: Callable[[Sample], Any] | None  # of every field and then the time, if they need no more work


class Fields:
    def __init__(self, spec: WindowSpec, reading: Reading) -> None:
        self.reading, self.renamed = reading, {old.casefold(): new for old, new in sheets.renamings(reading).items()}
        self.names = _needed(spec, reading)
        self.is_plain = self.names == spec.channels and not (reading.missing or spec.active or spec.at)
        self.is_plain &= not any(sql.definition(own)[0] in self.names for own in reading.define)
        self.units = dict(zip(spec.channels, spec.units, strict=True))
        self.blanks = {*columns.NO_READING, *(own.rpartition("=")[2].strip().lower() for own in reading.missing)}
        try:
            self.zone = ZoneInfo(reading.timezone) if reading.timezone else None
        except (KeyError, ValueError):
            raise SensillaError(f"--timezone {reading.timezone} is not a zone such as Europe/Berlin.") from None
        self.layout = lru_cache(256)(self._layout)

    def quickly(self, samples: list[Sample]) -> tuple[Floats, str] | None:
        """[row, field and time] and the kind of clock, for the usual message: alike, whole samples of numbers."""
        first = samples[0]
        layout = self.layout(tuple(first))
        if not layout.getter or len(set(map(len, samples))) > 1:
            return None
        try:
            rows = list(map(layout.getter, samples))
            if layout.time and isinstance(first[layout.time], str):
                times, kinds = zip(*(self._time(own[-1], layout.time) for own in rows), strict=True)
                table = _table([(*own[:-1], time) for own, time in zip(rows, times, strict=True)])
                return (table, kinds[0]) if len(set(kinds)) == 1 else None
            table = _table(rows)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        if not layout.time:
            return table, COUNTED
        factor, kind = _scale(low := float(min(times := table[:, -1].tolist())), layout.time)
        if not -LATEST < low * factor <= max(times) * factor < LATEST or math.isnan(sum(times)):
            return None
        if factor != 1:
            table[:, -1] *= factor
        return table, kind

    def tidy(self, samples: list[Sample]) -> tuple[list[Sample], str]:
        """Any samples, with only the fields that they have, under the model's names and in its units."""
        tidied, kinds = [], set()
        for given in samples:
            flat = flattened({key: own for key, own in given.items() if key != AHEAD})
            layout = self.layout(tuple(flat))
            if sample := {name: self._value(name, flat[own.key], own) for name, own in layout.sources.items()}:
                sample[WHEN], kind = self._time(flat[layout.time], layout.time) if layout.time else (None, COUNTED)
                tidied.append(sample | ({OPENING: True} if opens(given) else {}))
                kinds.add(kind)
        if len(kinds) > 1:
            raise SensillaError("its samples keep time in different ways.")
        return tidied, kinds.pop() if kinds else COUNTED

    def lacks_all(self, sample: Sample) -> SensillaError:
        have = listing(key[:40] for key in sample) or "nothing"
        has_lists = any(isinstance(own, list) for own in sample.values())
        advice = "Lists must be of one length, with no single reading beside them." if has_lists else "See --rename."
        return SensillaError(f"the model needs {listing(self.names)}, but the message has {have}. {advice}")

    def _value(self, name: str, value: Any, source: Source) -> Any:
        if value is None or (isinstance(value, str) and value.strip().lower() in self.blanks):
            return None
        if name not in self.units and isinstance(value, str | bool):  # SQL or an indicator takes it as it is
            return value[:LONGEST_WORD] if isinstance(value, str) else value
        try:
            number = float(value) * source.factor + source.offset
        except (ValueError, OverflowError):
            raise SensillaError(f"{name} holds {str(value)[:40]!r}, which is not a number.") from None
        return number if math.isfinite(number) else None

    def _time(self, value: Any, key: str) -> tuple[float, str]:
        if isinstance(value, str) and not value.lstrip("-").replace(".", "", 1).isdecimal():
            seconds, has_zone = stamps.parsed(value, self.zone)
            return seconds, ZONED if has_zone else LOCAL
        if value is None:
            raise SensillaError("every sample needs a time, but one has none.")
        factor, kind = _scale(number := float(str(value)[:400]) if not isinstance(value, bool) else math.nan, key)
        if not abs(number * factor) < LATEST:
            raise SensillaError(f"{str(value)[:40]} is not a time.")
        return number * factor, kind

    def _layout(self, keys: tuple[str, ...]) -> Layout:
        titles = {self.renamed.get(key.casefold(), key): key for key in keys}
        sources = {name: own for name in self.names if (own := self._source(name, titles))}
        free = [title for title, key in titles.items() if key not in {own.key for own in sources.values()}]
        named = [columns.match(name, free) for name in [*names(self.reading.time)[:1], TIME]]
        time = next((titles[own] for own in [*named, *filter(clock.TIME.fullmatch, free)] if own), None)
        if sources and self.reading.time and self.reading.given("time") and not named[0]:
            raise SensillaError(f"the message has no field {self.reading.time}, which --time names.")
        picked = [own.key for own in sources.values()] + [time or next(iter(sources.values()), Source("")).key]
        is_direct = self.is_plain and len(sources) == len(self.names) and (GAP not in keys or GAP in self.names)
        is_direct &= all(own[1:] == (1, 0) for own in sources.values())
        return Layout(sources, time, itemgetter(*picked) if is_direct else None)

    def _source(self, name: str, titles: dict[str, str]) -> Source | None:
        """As in a file, letter case and a unit after the name may differ. A path may come before it."""
        wanted = units.bare(name).casefold()
        alike = [own for own in titles if wanted in (bare := units.bare(own[:256]).casefold(), bare.rpartition("/")[2])]
        if not (title := columns.match(name, titles) or (alike[0] if len(alike) == 1 else None)):
            return None
        if not ((unit := units.in_name(title)) and (needed := self.units.get(name))):
            return Source(titles[title])
        zero, one = units.converted(pl.Series(title, [0.0, 1.0]), unit, needed)
        return Source(titles[title], one - zero, zero)


def _table(rows: list[tuple[Any, ...]]) -> Floats:
    table = np.empty((len(rows), len(rows[0])))
    try:
        struct.pack_into(f"{table.size}d", table.data, 0, *chain.from_iterable(rows))  # half the time of np.array
    except struct.error:
        table[:] = [[math.nan if own is None else float(own) for own in row] for row in rows]
    return table


def _scale(number: float, key: str) -> tuple[float, str]:
    """The factor to seconds, and the kind of clock."""
    unit = _unit(key)
    if per_second := clock.epoch_ticks(number, number, unit):
        return 1 / per_second, ZONED
    return unit or 1.0, _KINDS[unit or 1.0]


_unit = lru_cache(256)(lambda key: clock.stated_unit(key, {}))
_KINDS = {seconds: spelling for spelling, seconds in reversed(units.SECONDS.items())}


def _needed(spec: WindowSpec, reading: Reading) -> list[str]:
    """The channels, or what they and the conditions are worked out from."""
    wanted = [spec.indicators[own][0] if own in spec.indicators else own for own in spec.channels]
    wanted += [name for text in (spec.active, spec.at) if text for name in sql.named_columns(text)]
    for name, text in map(sql.definition, reversed(reading.define)):
        if found := columns.match(name, dict.fromkeys(wanted)):
            wanted = [own for own in wanted if own != found] + sql.named_columns(text)
    return list({own.casefold(): own for own in reversed(wanted)}.values())[::-1] if wanted != spec.channels else wanted
