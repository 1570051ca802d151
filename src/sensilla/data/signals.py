"""The channels as one float32 array at one rate, with missing readings held."""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import polars as pl

from sensilla.data import channels as inputs
from sensilla.data.assemble import RATE_TOLERANCE
from sensilla.data.recordings import Data, Floats, Ints, Mask, changes, spans
from sensilla.errors import SensillaError, count, listing

MAX_UPSAMPLING = 16
LARGEST_READING = 1e30


@dataclass(frozen=True)
class Signals:
    values: Floats  # [sample, channel]; NaN only before a channel's first reading in a stretch
    stretch_starts: Mask  # [sample]
    silent: Mask | None = None  # [sample]: no channel had a reading
    source_rows: Ints | None = None  # [sample] -> row of the table, where resampling made them differ
    notes: list[str] = field(default_factory=list)

    def rows(self, samples: Ints) -> Ints:
        return samples if self.source_rows is None else self.source_rows[samples]

    def per_sample(self, per_row: np.ndarray) -> np.ndarray:
        return per_row if self.source_rows is None else per_row[self.source_rows]


def usual_rate(data: Data) -> float | None:
    """The rate of the median row."""
    rates = np.array([recording.rate or np.nan for recording in data.recordings])[data.recording[::16]]
    known = rates[~np.isnan(rates)]
    return float(f"{np.quantile(known, 0.5, method='lower'):.6g}") if len(known) else None


def from_data(data: Data, channels: list[str], rate: float | None) -> Signals:
    names = inputs.require(data, channels)
    values = np.empty((data.table.height, len(names)), np.float32)
    for place, name in enumerate(names):
        values[:, place] = data.table[name].cast(pl.Float32).to_numpy()
    signals = held(values, data.stretch_starts, channels)
    if data.lost is not None:
        rows = np.repeat(np.arange(len(values)), 1 + np.append(data.lost[1:], 0))
        silent = None if signals.silent is None else signals.silent[rows]
        signals = Signals(values[rows], data.stretch_starts[rows] & changes(rows), silent, rows, signals.notes)
    rates = np.array([recording.rate or rate or 1 for recording in data.recordings])
    ratios = (rate or rates) / rates
    ratios[np.abs(ratios - 1) <= RATE_TOLERANCE] = 1
    if (ratios == 1).all():
        return signals
    if ratios.max() > MAX_UPSAMPLING:
        raise SensillaError(
            f"{data.recording_names[int(ratios.argmax())]} has {rates.min():.6g} samples a second, far too few for "
            f"a model at {rate:g} Hz. If its time column is not in seconds, give --rate."
        )
    other = sorted({f"{own:.4g}" for own in rates[ratios != 1]})
    note = f"Resampled {count(int((ratios != 1).sum()), 'recording')} from {listing(other, 3)} Hz to {rate:g} Hz."
    return _resampled(signals, signals.per_sample(ratios[data.recording]), note)


def held(values: Floats, stretch_starts: Mask, channels: list[str]) -> Signals:
    """Carries each channel's last reading forward, as a live stream must. Changes `values` in place."""
    missing = ~(np.abs(values) < LARGEST_READING)
    if not missing.any():
        return Signals(values, stretch_starts)
    values[missing] = np.nan
    sample = np.arange(len(values))
    shares = missing.mean(axis=0)
    for place in np.flatnonzero(shares):
        values[:, place] = values[np.maximum.accumulate(sample * (~missing[:, place] | stretch_starts)), place]
    affected = listing(f"{name} ({share:.2%})" for name, share in zip(channels, shares, strict=True) if share)
    note = f"Missing readings in {affected}. The last reading is held; with none, the training mean stands in."
    return Signals(values, stretch_starts, np.asarray(missing.all(axis=1)), notes=[note])


def _resampled(signals: Signals, ratios: Floats, note: str) -> Signals:
    from scipy.signal import resample_poly

    pieces, rows = [], []
    for low, high in zip(*spans(signals.stretch_starts), strict=True):
        piece, ratio = signals.values[low:high], float(ratios[low])
        if ratio != 1 and len(piece) > 1:
            fraction = Fraction(ratio).limit_denominator(max(200, round(2 / ratio)))
            # The filter's ripple would turn a large offset into a tone, so the level bypasses it.
            level = piece[-1]
            piece = resample_poly(piece - level, fraction.numerator, fraction.denominator, padtype="edge") + level
        pieces.append(piece.astype(np.float32))
        rows.append(np.linspace(low, high - 1, len(piece)).round().astype(np.int64))
    starts = np.concatenate([np.arange(len(piece)) == 0 for piece in pieces])
    source = np.concatenate(rows)
    silent = None if signals.silent is None else signals.silent[source]
    return Signals(np.concatenate(pieces), starts, silent, signals.rows(source), [*signals.notes, note])
