"""Drift and sensor faults: each device's levels and swings, beside those of the training data."""

import numpy as np
import safetensors.numpy

from sensilla.data import ranges
from sensilla.data.ranges import BLOCK
from sensilla.data.runs import Floats, Ints
from sensilla.runtime.modelfile import WEIGHTS
from sensilla.runtime.predictor import Predictor
from sensilla.runtime.tape import grown
from sensilla.serve.engine.history import PLACE, STOPPED, History

SIGNS = ["has no readings", "is stuck"]
SIGNS += [f"{own} than in training" for own in ("is lower", "is higher", "is calmer", "swings more")]
FAULTS = 2  # the first signs are of the sensor, and the others are drift
# A finding needs about five odd blocks in a row, and ends after about ten usual ones.
PACE, RAISED, CLEARED = 0.2, 0.65, 0.1
LEVEL_MARGIN, SWING_FACTOR = 0.25, 2.0


class Health:
    def __init__(self, predictor: Predictor, history: History) -> None:
        self.history, self.texts = history, [[f"{own} {sign}" for own in predictor.spec.channels] for sign in SIGNS]
        known = predictor.file.manifest.trained_on.ranges
        low, calm, high, wild = (np.array(known) if known else _from_scaling(predictor)).swapaxes(0, 1)
        margin = LEVEL_MARGIN * (high - low) + wild + 1e-6 * np.maximum(abs(low), abs(high))
        self.rests = calm == 0
        self.bounds = np.stack(
            [low - margin, high + margin, calm / SWING_FACTOR**2, (wild + 1e-6 * margin) * SWING_FACTOR], 1
        )
        self.shares = np.zeros((0, *np.shape(self.texts)), np.float32)
        self.is_found = self.shares > 0

    def reset(self, slot: int) -> None:
        if slot >= len(self.shares):
            self.shares, self.is_found = (grown(own, len(self.history.count)) for own in (self.shares, self.is_found))
        self.shares[slot], self.is_found[slot] = 0, False

    def restore(self, slot: int, findings: list[str]) -> None:
        self.is_found[slot] = np.isin(self.texts, findings)
        self.shares[slot] = RAISED * self.is_found[slot]

    def update(self, slots: Ints, counts: Ints, machines: Ints) -> list[int]:
        """After so many new rows. Returns the slots whose findings changed."""
        total, changed = self.history.count[slots], []
        blocks = np.minimum(total // BLOCK - (total - counts) // BLOCK, self.history.keep // BLOCK - 1)
        for ago in range(blocks.max())[::-1]:
            own = blocks > ago
            rows = self.history.blocks(slots[own], total[own] % BLOCK + ago * BLOCK, BLOCK)
            runs = ~(rows[..., STOPPED] > 0).any(axis=1)
            due, signs = slots[own][runs], self._signs(rows[runs, :, :PLACE], machines[own][runs])
            self.shares[due] += PACE * (signs - self.shares[due])
            is_found = self.shares[due] > np.where(self.is_found[due], CLEARED, RAISED)
            changed += due[(is_found != self.is_found[due]).any(axis=(1, 2))].tolist()
            self.is_found[due] = is_found
        return changed

    def findings(self, slot: int) -> dict[str, str]:
        """Each one's text, and its kind."""
        found = np.argwhere(self.is_found[slot]).tolist()
        return {self.texts[sign][channel]: "sensor" if sign < FAULTS else "drift" for sign, channel in found}

    def _signs(self, blocks: Floats, machines: Ints) -> Floats:
        level, swing = ranges.measured(blocks).swapaxes(0, 1)
        low, high, calm, wild = self.bounds[machines].swapaxes(0, 1)
        # A slow channel gives a block few readings, and so little swing.
        is_dense, moves = np.isfinite(blocks).sum(axis=1) > BLOCK // 2, ~self.rests[machines]
        is_flat = swing <= 1e-9 * abs(level)
        signs = [np.isnan(level) & moves, is_flat & is_dense & moves, level < low, level > high]
        return np.stack([*signs, (swing < calm) & is_dense & ~is_flat, swing > wild], axis=1)


def _from_scaling(predictor: Predictor) -> Floats:
    """For a model that saw too little to know its ranges, or was fitted before they were kept."""
    weights, count = safetensors.numpy.load(predictor.file.contents[WEIGHTS]), len(predictor.spec.channels)
    mean, gain = (np.atleast_2d(weights[f"scaling.{name}"][..., 0])[:, :count] for name in ("mean", "gain"))
    deviation = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    return np.stack([mean - 2 * deviation, 0 * deviation, mean + 2 * deviation, 2 * deviation], axis=1)
