"""Embeddings: a vector for each window, near those of the same source and far from the rest."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import polars as pl

from sensilla.data import columns
from sensilla.data.examples import Examples, Target
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Mask, Runs, codes
from sensilla.errors import SensillaError
from sensilla.options import FitOptions
from sensilla.tasks import (
    TASKS,
    Figure,
    Outputs,
    Scores,
    Survey,
    Task,
    Trace,
    framing,
    metrics,
    only_target,
    target_columns,
)
from sensilla.tasks.classify import Classify

MOST_COMPARED, WINDOWS_IN_A_BLOCK, FEWEST_IDENTITIES = 2000, 4, 6


@TASKS.register("embed", supports=("series", "cases", "table"))
class Embed(Task, frozen=True):
    """What is this like, and who or what made it? Gives a vector of length one."""

    identities: int

    needs_target = False
    splits_on_target = True

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        if not target_columns(data):
            if data.layout != "series":
                raise SensillaError("to embed cases or rows, name with --target who or what made each.")
            return Target()
        column = only_target(data)
        if column.dtype.is_float() and not columns.is_whole(column):
            raise SensillaError(
                f"for embed the target names who or what made the signal, but {column.name} is a quantity."
            )
        return Target(columns.in_one_spelling(column)[0], [column.name])

    @classmethod
    def strata(cls, data: Data, target: Target, options: FitOptions) -> Runs:
        if target.values is None:
            return super().strata(data, target, options)
        identity = Runs.of(target.values)
        if not data.reading.group and identity.values.max() + 1 < FEWEST_IDENTITIES:
            raise SensillaError(
                f"embed trains, validates and tests on separate identities, and so needs {FEWEST_IDENTITIES} or more. "
                f"{target.values.name} has {identity.values.max() + 1}. To split by something else, give --group."
            )
        return identity if data.reading.group else identity.holding(identity.values.clip(max=0))

    @classmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        return framing.by_labels(survey)

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        return Classify.per_window(column, start, end)

    @classmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        if training.target.values is None and not training.grid.spec.hop:
            raise SensillaError("with no --target, embed learns from neighbouring windows. Give --window and --hop.")
        name = None if training.target.values is None else training.target.values.name
        return cls(target=name, identities=int(_identities(training).max()) + 1), []

    @classmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        steps, frames = np.arange(600), []
        for number, period in enumerate(rng.permutation(np.geomspace(3, 24, 20))):
            wave = np.sin(2 * np.pi * steps / period) + rng.normal(0, 0.1, len(steps))
            frames.append(pl.DataFrame({"hum": wave, "motor": number}))
        return pl.concat(frames), {"target": "motor", "series": "motor", "window": 64, "hop": 16}

    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        return bool(metrics["eer"] <= 0.2)

    def encode(self, examples: Examples) -> Ints:
        return _identities(examples)

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        return [pl.Series(f"e{number}", values) for number, values in enumerate(outputs["embedding"].T.copy(), 1)]

    def merge(self, outputs: Outputs, firsts: Ints) -> Outputs:
        return {"embedding": _unit(np.add.reduceat(outputs["embedding"], firsts))}

    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        kept = np.unique(
            np.linspace(0, len(examples) - 1, min(MOST_COMPARED, examples.windows.batch_size(2**24))).astype(int)
        )
        some, vectors = examples[kept], outputs["embedding"][kept]
        same, usable, are_apart = _pairs(some)
        if not (same & usable).any() or not (~same & usable).any():
            raise SensillaError("scoring needs two identities or more, and two separate windows of one of them.")
        figures, alike = {"n": len(some)} | _verification(vectors, same, usable), vectors @ vectors.T
        baseline = {"name": "each channel's mean, spread and roughness", "n": len(some)}
        baseline |= _verification(_statistics(some.windows.gather(slice(None))), same, usable)
        notes = (
            []
            if are_apart or not self.target
            else ["Windows of one identity share a recording, which flatters the score."]
        )
        edges, identity = np.linspace(alike.min(), 1, 41), _identities(some)
        spread = [
            Trace(name, edges[1:], np.histogram(alike[pairs & usable], edges)[0] / (pairs & usable).sum())
            for name, pairs in (("same source", same), ("different", ~same))
        ]
        x, y = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)[0].T[:2]
        titles = (
            some.truth.cast(pl.String)
            if self.target and "truth" in some.facts.columns
            else pl.Series(identity).cast(pl.String)
        )
        dots = [
            Trace(name, x[own], y[own], "dots")
            for name in titles.unique().sort().head(12)
            if (own := (titles == name).to_numpy()).any()
        ]
        pictures = [
            Figure(
                "Similarity of pairs",
                "The less the curves overlap, the better.",
                ("dot product", "share of pairs"),
                spread,
            ),
            Figure("The embeddings", "Along their two main directions.", ("", ""), dots),
        ]
        return Scores(figures | {"identities": len(np.unique(identity))}, baseline, {}, notes, pictures)

    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        return {"n": len(examples), "cohesion": float(np.linalg.norm(outputs["embedding"].mean(axis=0)))}


def _identities(examples: Examples) -> Ints:
    """With no target, windows that lie close together are taken to be alike (after Franceschi et al., 2019)."""
    if "truth" in examples.facts.columns:
        return codes(examples.truth).astype(np.int64)
    windows = examples.windows
    span = WINDOWS_IN_A_BLOCK * windows.length
    return np.unique(windows.low + (windows.start - windows.low) // span * span, return_inverse=True)[1]


def _pairs(examples: Examples) -> tuple[Mask, Mask, bool]:
    """[example, example]: one identity; and fair to compare, being from other recordings or else not overlapping."""
    identity, recording, start = _identities(examples), codes(examples.facts["recording"]), examples.windows.start
    same, apart = identity[:, None] == identity, recording[:, None] != recording
    if (same & apart).any():
        return same, apart | ~same, True
    return same, np.abs(start[:, None] - start) >= examples.windows.length, False


def _verification(vectors: Floats, same: Mask, usable: Mask) -> dict[str, float]:
    alike = np.where(usable, vectors @ vectors.T, -np.inf)
    rate, threshold = metrics.equal_error(alike[same & usable], alike[~same & usable])
    found = same[np.arange(len(alike)), alike.argmax(axis=1)][(same & usable).any(axis=1)]
    return {"eer": rate, "threshold": threshold, "nearest_accuracy": float(found.mean())}


def _statistics(batch: Floats) -> Floats:
    batch = np.nan_to_num(batch)
    sizes = [np.log(own.std(axis=2) + 1e-9) for own in (batch, np.diff(batch, prepend=batch[..., :1]))]
    features = np.concatenate([batch.mean(axis=2), *sizes], axis=1)
    return _unit((features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9))


def _unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-12))
