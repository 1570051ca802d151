"""The channels as one float32 array at one rate, with missing readings held."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from sensilla.data import align, clock, store
from sensilla.data import channels as inputs
from sensilla.data.recordings import RATE_TOLERANCE, Data
from sensilla.data.runs import Floats, Ints, Mask, Runs, changes
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, count, listing

MAX_UPSAMPLING = 16


@dataclass(frozen=True)
class Signals:
    values: Floats  # [sample, channel]; NaN only before a channel's first reading in a stretch
    starts: Ints  # the first sample of each stretch
    silent: Runs | None = None  # where no channel had a reading
    source_rows: Ints | None = None  # [sample] -> row of the table, where alignment made them differ
    notes: list[str] = field(default_factory=list)
    missing: Mask | None = None  # [sample, channel]: held, not read. Kept only where it is asked for

    @property
    def stretches(self) -> Runs:
        return Runs.numbered(self.starts, len(self.values))

    def rows(self, samples: Ints) -> Ints:
        return samples if self.source_rows is None else self.source_rows[samples]

    def per_sample(self, per_row: Runs) -> Runs:
        if self.source_rows is None:
            return per_row
        return Runs(np.searchsorted(self.source_rows, per_row.low), per_row.values, len(self.values)).merged()


def usual_rate(data: Data) -> float | None:
    """The rate of the median row."""
    rates = np.array([recording.rate or np.nan for recording in data.recordings])
    if not (known := ~np.isnan(rates)).any():
        return None
    median = np.quantile(rates[known], 0.5, method="inverted_cdf", weights=data.recording.lengths[known])
    return float(f"{median:.6g}")


def from_data(data: Data, spec: WindowSpec) -> Signals:
    found, rate = [data.table[name] for name in inputs.require(data, spec.channels)], spec.rate
    notes: list[str] = []
    data = (
        _bridged(data, spec.bridge / rate, spec.unheld != "nothing", notes)
        if spec.bridge and rate and data.time
        else data
    )
    values = store.array((data.table.height, len(found)), np.float32)
    for part in store.ranges(len(values), 1 + len(found) // 4):
        for place, column in enumerate(found):
            values[part, place] = column[part].cast(pl.Float32).to_numpy()
    signals = held(values, data.starts, spec)
    signals.notes.extend(notes)
    rates = np.array([recording.rate or rate or 1 for recording in data.recordings])
    ratios = (rate or rates) / rates
    ratios[np.abs(ratios - 1) <= RATE_TOLERANCE] = 1
    if spec.by_row:  # the mean rate of an uneven clock varies by chance
        ratios[(np.abs(np.log2(ratios)) < 1) & [bool(own.peak_rate) for own in data.recordings]] = 1
        data = replace(data, recordings=[replace(own, peak_rate=None) for own in data.recordings])
    if ratios.max() > MAX_UPSAMPLING:
        raise SensillaError(
            f"{data.recording_names[int(ratios.argmax())]} has {rates.min():.6g} samples a second, far too few for "
            f"a model at {rate:g} Hz. If its time column is not in seconds, give --rate."
        )
    if spec.unheld == "all" and (ratios != 1).any():  # the answer is the readings themselves
        place = int((ratios != 1).argmax())
        raise SensillaError(
            f"{data.recording_names[place]} has {rates[place]:.6g} samples a second, but this task needs all data "
            f"at {rate:g} Hz. Fit a model for each rate."
        )
    if other := sorted({f"{own:.4g}" for own in rates[ratios != 1]}):
        resampled = count(int((ratios != 1).sum()), "recording")
        signals.notes.append(f"Resampled {resampled} from {listing(other, 3)} Hz to {rate:g} Hz.")
        if spec.resampling == "held" and ratios.max() > 1:
            signals.notes.append("Held readings fill the steps between, so expect errors beyond the intervals.")
    elif not len(data.lost) and not any(recording.peak_rate for recording in data.recordings):
        return signals
    return _aligned(data, signals, rates, ratios, spec.resampling)


def _bridged(data: Data, longest: float, fills: bool, notes: list[str]) -> Data:
    """With each gap of up to so many seconds as lost samples, or else closed."""
    rows = np.setdiff1d(data.starts, data.recording.low)
    after, before = (data.table.select("row", str(data.time))[own] for own in (rows, rows - 1))
    seconds = (clock.seconds(after[:, 1], data.units) - clock.seconds(before[:, 1], data.units)).to_numpy()
    rates = np.array([own.rate or 0 for own in data.recordings])[data.recording[rows]]
    lost = np.round(seconds * rates).astype(int) - 1
    short = (after["row"] - before["row"] == 1).to_numpy() & (lost > 0) & (lost <= longest * rates + 0.5)
    lost = np.sort(np.append(data.lost, np.repeat(rows[short], lost[short] * fills)))
    if short.any():
        notes.append(f"This task does bridge {count(int(short.sum()), 'gap')}, each of up to {longest:,.6g} s.")
    return replace(data, starts=np.setdiff1d(data.starts, rows[short]), lost=lost)


def held(values: Floats, starts: Ints, spec: WindowSpec) -> Signals:
    """Carries each channel's last reading forward, as a live stream must. Changes `values` in place."""
    channels = spec.channels
    lacking, silent = np.zeros(len(channels)), []
    kept = None if spec.unheld == "nothing" else store.array(values.shape, bool)
    for part in store.ranges(len(values), len(channels)):
        low = max(0, part.start - 1)
        inside = starts[np.searchsorted(starts, low) : np.searchsorted(starts, part.stop)]
        if (missing := align.hold(values[low : part.stop], inside - low)) is not None:
            missing = missing[part.start - low :]
            lacking += missing.sum(axis=0)
            silent.append(part.start + np.flatnonzero(np.diff(missing.all(axis=1), prepend=False, append=False)))
        if kept is not None:
            kept[part] = False if missing is None else missing
    if not lacking.any():
        return Signals(values, starts, missing=kept)
    shares = zip(channels, lacking / len(values), strict=True)
    affected = listing(f"{name} ({share:.2%})" for name, share in shares if share)
    note = f"Missing readings in {affected}."
    note += "" if spec.unheld == "all" else " The last reading is held; with none, the training mean stands in."
    edges = np.concatenate(silent)
    return Signals(values, starts, Runs.covering(edges[::2], edges[1::2], len(values)), notes=[note], missing=kept)


def moments(blocks: Iterable[Floats]) -> tuple[Floats, Floats]:
    """Each channel's mean and standard deviation over blocks [sample, channel], leaving out NaN."""
    parts = []
    for block in blocks:
        readings = np.ascontiguousarray(block.T, np.float64)
        known = ~np.isnan(readings)
        mean = readings.sum(axis=1, where=known) / known.sum(axis=1).clip(1)
        parts.append((known.sum(axis=1), mean, np.square(readings - mean[:, None]).sum(axis=1, where=known)))
    counts, means, squares = map(np.array, zip(*parts, strict=True))
    total = counts.sum(axis=0).clip(1)
    mean = (counts * means).sum(axis=0) / total
    return mean, np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0) / total)


def _aligned(data: Data, signals: Signals, rates: Floats, ratios: Floats, resampling: str) -> Signals:
    ticks, plans, stretches = store.array((len(signals.values),), np.float64), [], signals.stretches
    for low, high, owner in zip(stretches.low, stretches.high, data.recording[stretches.low], strict=True):
        ratio, peak, wanted = float(ratios[owner]), data.recordings[owner].peak_rate, rates[owner] * ratios[owner]
        if resampling == "held":  # the ticks are the wanted samples themselves
            _set_ticks(ticks[low:high], data, low, peak and wanted, float(align.fraction(ratio)))
            ratio, peak = 1.0, None
        else:  # where the pace varies, ticks come at a multiple of the wanted rate that loses nothing
            ratio = 1 / np.ceil(peak / wanted) if peak else ratio
            _set_ticks(ticks[low:high], data, low, peak and wanted / ratio, 1.0)
        plans.append((low, high, align.Aligner(signals.values.shape[1], ratio, interpolates=bool(peak))))
    lengths = np.array([aligner.length(int(ticks[high - 1]) + 1) for _, high, aligner in plans])
    starts, size = lengths.cumsum() - lengths, int(lengths.sum())
    values, rows = store.array((size, signals.values.shape[1]), np.float32), store.array((size,), np.int64)
    missing = None if signals.missing is None else store.array(values.shape, bool)
    for start, (low, high, aligner) in zip(starts, plans, strict=True):
        own, readings = ticks[low:high], signals.values[low:high]
        for part in [*store.ranges(high - low, values.shape[1]), None]:
            samples = aligner.push(readings[part], own[part]) if part else aligner.finish()
            numbers = np.arange(aligner.given - len(samples), aligner.given)
            values[start + numbers] = samples
            source = aligner.source(numbers, own)
            rows[start + numbers] = low + (
                aligner.source(numbers, own, is_delayed=True) if resampling == "delayed" else source
            )
            if missing is not None and signals.missing is not None:
                is_lost = (own[source] <= numbers - 1) & (aligner.filter is None and not aligner.interpolates)
                missing[start + numbers] = signals.missing[low + source] | is_lost[:, None]
    aligned = Signals(values, starts, None, rows, signals.notes, missing)
    return replace(aligned, silent=signals.silent and aligned.per_sample(signals.silent))


def _set_ticks(ticks: Floats, data: Data, low: int, per_second: float | None, per_row: float) -> None:
    """Rows count the ticks of a steady clock, as jitter is mostly in the stamps. Otherwise the stamps do."""
    for part in store.ranges(len(ticks)):
        rows = np.arange(part.start, part.stop)
        if per_second and data.time:
            beyond = data.table[data.time][low + part.start : low + min(len(ticks), part.stop + 1)]
            seconds = clock.seconds(beyond, data.units).to_numpy()
            new = np.flatnonzero(changes(seconds))  # a burst is spread out towards the next stamp
            origin = clock.seconds(data.table[data.time][low : low + 1], data.units)[0]
            ticks[part] = (np.interp(rows - part.start, new, seconds[new]) - origin) * per_second
        else:
            lost = np.searchsorted(data.lost, low + rows, "right") - np.searchsorted(data.lost, low, "right")
            ticks[part] = (rows + lost) * per_row
        ticks[part] = ticks[part].round(6)
