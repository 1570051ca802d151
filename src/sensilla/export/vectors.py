"""Test vectors: short recordings that get different decisions, and two that lie either side of a threshold."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from sensilla.data import align
from sensilla.data.examples import SIGNAL
from sensilla.data.grid import Grid
from sensilla.data.runs import Floats, Ints, Mask
from sensilla.data.spec import WindowSpec
from sensilla.data.windows import Windows
from sensilla.runtime.graph import joined
from sensilla.runtime.live.cutter import Cutter
from sensilla.runtime.live.rows import Rows
from sensilla.runtime.modelfile import WEIGHTS
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Outputs
from sensilla.tasks.anomaly import RAISED

MOST_VALUES, FEWEST, MOST = 2**14, 4, 16  # the self-test must fit a board's flash
DRAWN_VALUES, HALVINGS = 2**20, 20


@dataclass(frozen=True)
class Vectors:
    spec: WindowSpec
    samples: Floats  # [stream, time, channel]
    machines: Ints
    is_close: Mask  # the stream's last decision is on a threshold

    @classmethod
    def of(cls, predictor: Predictor, spec: WindowSpec, grid: Grid | None = None) -> "Vectors":
        """From the grid's data. A model file holds no readings, so with no data they are made up to its scale."""
        rng, hop = np.random.default_rng(0), spec.hop or spec.window
        hops = -(-(spec.window - 1) // hop) if spec.pads else min(2, spec.window // hop) * bool(spec.hop)
        length = (1 if spec.pads else spec.window) + hops * hop
        each = length * len(spec.channels)
        count = int(np.clip(DRAWN_VALUES // each, 2 * FEWEST, 256))
        samples, machines = _taken(grid, count, length, rng) if grid else _made_up(predictor, count, length, rng)
        drawn = cls(spec, samples.astype(np.float32), machines, np.zeros(len(samples), bool))
        decisions = drawn._decisions(predictor)
        turns = [int((decisions[:place] == own).sum()) for place, own in enumerate(decisions)]
        chosen = drawn[np.argsort(turns, kind="stable")[: int(np.clip(MOST_VALUES // each, FEWEST, MOST))]]
        chosen.samples[-1, : length // 4, 0] = chosen.samples[-1, length // 2 : length // 2 + 3] = np.nan
        return chosen._with_threshold(predictor, drawn, decisions)

    def __getitem__(self, index: Ints) -> "Vectors":
        return Vectors(self.spec, self.samples[index], self.machines[index], self.is_close[index])

    @property
    def windows(self) -> Floats:
        """The last of each stream, as the graph takes it."""
        (count, length, channels), spec = self.samples.shape, self.spec
        values, low = self.samples.reshape(-1, channels).copy(), np.arange(count) * length
        if spec.unheld == "nothing":
            align.hold(values, low)
        constants = [np.linspace(0, 1, count, endpoint=False)] * len(spec.calendar) + [self.machines] * bool(spec.per)
        windows = Windows(values, spec.window, low + length - spec.window, low, low + length, spec.pads)
        windows = replace(windows, constants=np.stack(constants, axis=1).astype(np.float32)) if constants else windows
        return np.ascontiguousarray(windows.gather(slice(None)))

    def streamed(self, predictor: Predictor) -> Outputs:
        """Every decision of every stream. Its `end` counts the stream's samples from 0."""
        count, length, channels = self.samples.shape
        cutter = Cutter(predictor, self.spec, lambda slots, _: self.machines[slots, None].astype(np.float32))
        cutter.grow(count)
        slots, places = np.indices((count, length)).reshape(2, -1)
        answers = joined(list(cutter.take(Rows.of(slots, self.samples.reshape(-1, channels), places * 1.0))))
        answers = {name: own[np.argsort(answers["stream"], kind="stable")] for name, own in answers.items()}
        return answers | {"is_close": self.is_close[answers["stream"]] & (answers["end"] == length - 1)}

    def _decisions(self, predictor: Predictor) -> Ints:
        return decisions_in(predictor.graph.run({SIGNAL: Windows.of(self.windows)}))

    def _with_threshold(self, predictor: Predictor, drawn: "Vectors", decisions: Ints) -> "Vectors":
        """Halves the way between two streams of one machine that get different decisions."""
        pairs = np.argwhere((decisions[:, None] < decisions) & (drawn.machines[:, None] == drawn.machines))
        if not len(pairs):
            return self
        pair = drawn[pairs[0]]
        for _ in range(HALVINGS):
            middle = replace(pair[np.zeros(1, int)], samples=pair.samples.mean(axis=0, keepdims=True))
            pair.samples[int(middle._decisions(predictor)[0] != decisions[pairs[0, 0]])] = middle.samples[0]
        samples, machines = np.concatenate([self.samples, pair.samples]), np.append(self.machines, pair.machines)
        return Vectors(self.spec, samples, machines, np.append(self.is_close, [True, True]))


def decisions_in(outputs: Outputs) -> Ints:
    """One number for each example's decision, or 0 where a task makes none."""
    first = next(iter(outputs.values()))
    if "level" in outputs or "alarm" in outputs:
        return (outputs["level"] == RAISED if "level" in outputs else outputs["alarm"]).astype(int)
    return outputs["prediction"] if "candidates" in outputs and first.ndim == 2 else np.zeros(len(first), int)


def _taken(grid: Grid, count: int, length: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    grid.check()
    windows = grid.cut()
    windows = replace(windows[rng.permutation(len(windows))[:count]], pads=False, missing=None)
    taken = windows.gather(slice(None), windows.length - length, length).swapaxes(1, 2)
    return taken[..., : len(grid.spec.channels)], taken[:, 0, -1].astype(int) if grid.spec.per else 0 * windows.start


def _made_up(predictor: Predictor, count: int, length: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Levels, tones and noise in many proportions."""
    spec, weights = predictor.spec, safetensors.numpy.load(predictor.file.contents[WEIGHTS])
    channels, machines = len(spec.channels), rng.integers(max(1, len(spec.machines)), size=count)
    mean, gain = (
        np.atleast_2d(weights[f"scaling.{name}"][..., 0])[machines, None, :channels] for name in ("mean", "gain")
    )
    sizes = 10 ** rng.uniform(-1.5, 0.4, (3, count, 1, 1))
    angles = np.arange(length)[:, None] * 10 ** rng.uniform(-2, 0.4, (count, 1, 1)) + rng.uniform(
        0, 7, (count, 1, channels)
    )
    waves = rng.normal(size=(count, 1, channels)), np.sin(angles), rng.normal(size=angles.shape)
    scaled = sum(size * own for size, own in zip(sizes, waves, strict=True))
    return mean + scaled / np.where(gain > 0, gain, np.inf), machines
