"""Where a model's windows lie in some data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from sensilla.data import channels, columns, signals, sql, store
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Runs
from sensilla.data.signals import Signals
from sensilla.data.spec import PERIODS, WindowSpec
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, count, listing, located

MOST_WINDOWS = 2**20  # that are learned from and scored


@dataclass(frozen=True)
class Pieces:
    """Each answer lies inside one piece, and its window may see from the piece's `earliest` up to its `latest`."""

    low: Ints
    high: Ints
    earliest: Ints
    latest: Ints


@dataclass(frozen=True)
class Grid:
    """A window every `hop` samples, or at each anchor, or with no hop, one for each stretch."""

    signals: Signals
    spec: WindowSpec
    data: Data | None = None
    idle: Runs | None = None
    anchors: Ints | None = None  # the first sample of each answer
    sides: Pieces | None = None
    most: int | None = None

    @classmethod
    def of(cls, data: Data, spec: WindowSpec) -> "Grid":
        data, converted = channels.in_units(with_indicators(data, spec), spec.channels, spec.units)
        idle = anchors = None
        if spec.active:
            # A missing reading does not stop the machine.
            idle = Runs.where(~sql.condition(data.table, spec.active, "--active", holds=True))
            data = replace(data, starts=np.union1d(data.starts, idle.low))
        measured = signals.from_data(data, spec)
        measured.notes[:0] = converted
        if spec.at:
            with located("--at says which rows to classify"):
                anchors = samples_of(measured, sql.condition(data.table, spec.at, "the condition"))
        return cls(measured, spec, data, idle and measured.per_sample(idle), anchors)

    @cached_property
    def pieces(self) -> Pieces:
        stretches = self.signals.stretches
        return self.sides or Pieces(stretches.low, stretches.high, stretches.low, stretches.high)

    @cached_property
    def _firsts(self) -> Ints:
        """Where each piece's first answer begins."""
        pieces = self.pieces
        return pieces.low if self.spec.pads else np.maximum(pieces.low, pieces.earliest + self.spec.lead)

    @cached_property
    def _numbers(self) -> Runs:
        """Which piece each window lies in."""
        spec, pieces = self.spec, self.pieces
        spare = pieces.high - self._firsts - spec.span
        if self.anchors is not None:
            last = pieces.high - 1 if spec.pads else np.maximum(pieces.high - spec.span, self._firsts - 1)
            counts = np.searchsorted(self.anchors, last, "right") - np.searchsorted(self.anchors, self._firsts)
        elif spec.hop is None:
            counts = np.ones(len(spare), np.int64)
        else:  # a window that pads covers the last sample too
            counts = 1 - (-spare.clip(0) // spec.hop) if spec.pads else np.maximum(0, spare // spec.hop + 1)
        return Runs.numbered(counts.cumsum() - counts, int(counts.sum()))

    @property
    def thinning(self) -> int:
        return max(1, -(-self._numbers.size // (self.most or MOST_WINDOWS))) if self.spec.hop else 1

    def cut(self, part: slice | None = None, with_idle: bool = False) -> Windows:
        """These windows, or else all of them, evenly thinned where there are too many."""
        spec, pieces, every = self.spec, self.pieces, self._numbers
        numbers = np.arange(*(part or slice(None, None, self.thinning)).indices(every.size))
        piece = every.place(numbers)
        place = numbers - every.low[piece]
        if self.anchors is None:
            first = np.minimum(self._firsts[piece] + place * (spec.hop or 0), pieces.high[piece] - 1)
        else:
            first = self.anchors[np.searchsorted(self.anchors, self._firsts)[piece] + place]
        windows = self.at(first, pieces.earliest[piece], pieces.latest[piece])
        kept = np.ones(len(first), bool) if with_idle or not self.idle else ~self.idle[first]
        if spec.span == 1 and not spec.horizon and self.signals.source_rows is not None:  # a row gets one answer
            kept &= (first == windows.low) | (self.signals.rows(first) != self.signals.rows(first - 1))
        if self.signals.silent and spec.hop and spec.unheld != "all":
            # A window that is mostly held values says nothing about its time.
            kept &= 2 * self.signals.silent.total(windows.first, windows.end) <= windows.end - windows.first
        return windows if kept.all() else windows[kept]

    def at(self, first: Ints, low: Ints, high: Ints) -> Windows:
        """The windows whose answers begin at these samples."""
        spec, measured = self.spec, self.signals
        unheld = spec.lead if spec.unheld == "answer" else 0
        constants = self._constants(first) if spec.calendar or spec.per else None
        return Windows(
            measured.values, spec.window, first - spec.lead, low, high, spec.pads, measured.missing, unheld, constants
        )

    def chunks(self, with_idle: bool = False, width: int = 4) -> Iterator[Windows]:
        """`width` is about how many values an answer holds."""
        return filter(len, (self.cut(part, with_idle) for part in store.ranges(self._numbers.size, width)))

    def _constants(self, first: Ints) -> Floats:
        assert self.data
        values: list[Floats | Ints] = []
        if self.spec.calendar:
            if not self.data.time or self.data.table.schema[self.data.time] != pl.Datetime:
                raise SensillaError("the model uses the calendar, but the data has no dates. See --time.")
            values += phases(self.data.table[self.data.time].gather(self.signals.rows(first - 1)), self.spec)
        if self.spec.per:
            values.append(_machine_numbers(self.data, self.spec, self.signals.rows(first)))
        return np.stack(values, axis=1).astype(np.float32)

    def check(self) -> None:
        if next(self.chunks(with_idle=True), None) is None:
            if self.anchors is not None and not len(self.anchors):
                raise SensillaError(f"no row matches {self.spec.at!r}, so there is no instant to answer for. See --at.")
            raise too_short(self.spec.window, int(self.signals.stretches.lengths.max()))

    def left_out(self) -> list[str]:
        """Notes on the stretches and windows that cannot be used."""
        lengths, notes = self.signals.stretches.lengths, []
        if self.spec.hop and not self.spec.pads and len(short := lengths[lengths < self.spec.window]):
            notes.append(
                f"Left out {count(int(short.sum()), 'sample')} in {count(len(short), 'piece')} "
                f"shorter than the window of {self.spec.window:,}."
            )
        if self.signals.silent and (
            silent := replace(self, signals=replace(self.signals, silent=None))._total() - self._total()
        ):
            notes.append(f"Left out {count(silent, 'window')} with no readings for over half the time.")
        if self.idle and (idle := int(self.idle.total())):
            notes.append(f"The machine is idle for {count(idle, 'sample')}, by --active.")
        return notes

    def _total(self) -> int:
        return sum(map(len, self.chunks(with_idle=True)))

    def thinned(self) -> list[str]:
        return [f"Of {self._numbers.size:,} windows, one in {self.thinning:,} is used."] if self.thinning > 1 else []


def phases(stamps: pl.Series, spec: WindowSpec) -> list[Floats]:
    """How far each period of the calendar has come."""
    zone, own = spec.timezone, stamps.dtype.time_zone  # type: ignore[attr-defined]
    # A bare offset says nothing of summer time, so beside one, new local stamps are taken as they are.
    if zone and own and (own == "UTC" or not zone.startswith("Etc/")):
        stamps = stamps.dt.convert_time_zone(zone)
    seconds = stamps.dt.replace_time_zone(None).to_physical().to_numpy() / 1e6
    return [seconds % PERIODS[period] / PERIODS[period] for period in spec.calendar]


def samples_of(measured: Signals, condition: pl.Series) -> Ints:
    rows = condition.arg_true().to_numpy().astype(np.int64)
    if measured.source_rows is None:
        return rows
    return np.searchsorted(measured.source_rows, rows).clip(max=len(measured.values) - 1)


def with_indicators(data: Data, spec: WindowSpec) -> Data:
    if not spec.indicators:
        return data
    found = {name: columns.find(name, data.table.columns, "the model's input") for name, _ in spec.indicators.values()}
    keys = {name: store.column(columns.class_keys, data.table[own]) for name, own in found.items()}
    marks = [(keys[name] == value).fill_null(False).alias(title) for title, (name, value) in spec.indicators.items()]
    return replace(data, table=data.table.with_columns(marks))


def machine_names(data: Data, per: str, rows: Ints) -> pl.Series:
    values = data.table[per].gather(rows)
    return values.replace(data.short_files) if per == "file" else columns.as_names(values).cast(pl.String)


def _machine_numbers(data: Data, spec: WindowSpec, rows: Ints) -> Ints:
    assert spec.per
    if (per := columns.match(spec.per, data.table.columns)) is None:
        raise SensillaError(
            f"the model has a normal for each {spec.per}, but the data has no such column. "
            f"Give --machine with one of: {listing(spec.machines)}."
        )
    names = machine_names(data, per, rows)
    numbers = names.replace_strict(spec.machines, range(len(spec.machines)), default=None, return_dtype=pl.Int64)
    if numbers.has_nulls():
        raise SensillaError(
            f"the model has no normal for the {spec.per} {listing(names.filter(numbers.is_null()).unique().sort())}. "
            f"Fit it again with that data, or give --machine with one of: {listing(spec.machines)}."
        )
    return numbers.to_numpy()


def too_short(window: int, longest: int) -> SensillaError:
    if longest >= window:
        return SensillaError("no window has readings for at least half of its length.")
    return SensillaError(
        f"the window of {window:,} samples is longer than every recording: the longest unbroken part has {longest:,}."
    )
