"""A module per task: its targets, windows, output columns, metrics and baseline. No torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from sensilla.data import columns
from sensilla.data.examples import Examples, Target, answered_rows, locate
from sensilla.data.grid import MOST_WINDOWS, Grid
from sensilla.data.recordings import Data
from sensilla.data.runs import Floats, Ints, Mask, Runs
from sensilla.data.spec import WindowSpec
from sensilla.data.splits import Pool
from sensilla.data.windows import Windows
from sensilla.errors import SensillaError, listing
from sensilla.options import FitOptions, names
from sensilla.parts import Registry

Outputs = Mapping[str, NDArray[Any]]  # what the graph returns, by name
Run = Callable[[Windows], Outputs]
COVERAGE = 0.9


@dataclass(frozen=True)
class Trace:
    name: str
    x: NDArray[Any]
    y: NDArray[Any]
    style: Literal["line", "dashed", "dots", "band"] = "line"
    upper: Floats | None = None  # of a band


@dataclass(frozen=True)
class Figure:
    """It may hold readings, so it goes into the page alone, never into a model file."""

    title: str
    caption: str
    axes: tuple[str, str]
    traces: list[Trace]
    is_log: bool = False


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, Any]
    baseline: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)  # for the report's tables
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)


@dataclass(frozen=True)
class Survey:
    """What a window may be chosen from. The test side is drawn, and must be left alone."""

    grid: Grid
    data: Data
    pool: Pool
    target: Target
    options: FitOptions


class Task(BaseModel, ABC, frozen=True, defer_build=True):
    """What a model knows of its target. The fields are saved in the model file.

    The class methods set a problem up, in the order in which `fit` calls them. The others use a fitted model.
    """

    target: str | None

    options: ClassVar[tuple[str, ...]] = ()  # those of its own that it takes
    needs_target: ClassVar[bool] = True
    only_scores: ClassVar[bool] = False  # the target is never learned from
    groups_recur: ClassVar[bool] = True  # a group's name in other data means the same one
    looks_back: ClassVar[bool] = False  # inputs may reach back into another side
    splits_in_time: ClassVar[bool] = False  # every recording, unless the user names a group
    answers_idle: ClassVar[bool] = False  # a stopped machine still gets rows
    answers_lost: ClassVar[bool] = False  # so does a sample that the stamps show to be lost
    splits_on_target: ClassVar[bool] = False  # what must be new at test time is the target itself

    @classmethod
    def suits(cls, data: Data, options: FitOptions) -> bool:
        """Whether the target and the options plainly call for the task."""
        return False

    @classmethod
    def read_target(cls, data: Data, options: FitOptions) -> Target:
        return Target()

    @classmethod
    def strata(cls, data: Data, target: Target, options: FitOptions) -> Runs:
        """What a split should spread over its sides, with -1 for rows that teach nothing."""
        return Runs(np.zeros(1, int), np.zeros(1, int), data.table.height)

    @classmethod
    def inputs(cls, data: Data, target: Target, spec: WindowSpec, options: FitOptions) -> dict[str, Any]:
        """Changes to the spec, which so far holds the measured channels and the rate."""
        return {}

    @classmethod
    @abstractmethod
    def frame(cls, survey: Survey) -> dict[str, Any]:
        """The window, the hop, and the part that an answer is about."""

    @classmethod
    def sampled(cls, grid: Grid, target: Target, is_training: bool) -> Grid:
        """The windows to learn from or to score, where they are not those that `predict` answers for."""
        return grid

    @classmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series | None:
        """The target of each span of rows, with null where it has none."""
        return None

    @classmethod
    @abstractmethod
    def learn(cls, training: Examples, options: FitOptions) -> tuple[Self, list[str]]:
        """The task for these training examples, and notes on them."""

    @classmethod
    @abstractmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Easy data and its `fit` options, for the conformance check."""

    @abstractmethod
    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        """Whether these test metrics pass the exercise."""

    @property
    def known_inputs(self) -> list[str]:
        """The last channels, whose future the model needs."""
        return []

    def remembered(self) -> dict[str, Any]:
        """The options with which `read_target` must read new data."""
        return {}

    def knows(self, examples: Examples) -> Mask:
        """Which examples have a target that the model can give."""
        return np.ones(len(examples), bool)

    def encode(self, examples: Examples) -> NDArray[Any]:
        """Targets as the objective takes them. One that learns from the signal alone needs none."""
        return np.zeros(len(examples), np.int64)

    def carried(self, source: "Task") -> tuple[Floats, Floats] | None:
        """A matrix and offsets that turn another model's raw outputs into this one's, if they mean the same."""
        return None

    def widened(self, examples: Examples) -> Self:
        """The task once these examples have been learned too."""
        return self

    def bags(self, examples: Examples) -> Ints | None:
        """A number for each example's bag, where a label says only that some example in a bag shows it."""
        return None

    def telling(self, bags: Ints, scores: Floats) -> Ints:
        """From scores [example, output], the example that speaks for each bag."""
        raise NotImplementedError

    def doubt(self, outputs: Outputs) -> Floats | None:
        """From 0 to 1: how much each answer is in want of a label."""
        return None

    def merge(self, outputs: Outputs, firsts: Ints) -> Outputs:
        """One answer for each case, from the windows that cover it."""
        counts = np.diff(firsts, append=len(next(iter(outputs.values()))))
        return {name: (np.add.reduceat(own, firsts).T / counts).T.astype(own.dtype) for name, own in outputs.items()}

    def columns(self, outputs: Outputs) -> list[pl.Series]:
        """The columns of `predict` after those that say where. Streams use them too."""
        return [pl.Series(name, values) for name, values in outputs.items()]

    def answers(self, grid: Grid, run: Run, is_rolling: bool) -> Iterator[pl.DataFrame]:
        """The rows of `predict`, a chunk at a time. `is_rolling` says that the user gave a hop."""
        assert grid.data
        grid.check()
        for windows in grid.chunks():
            yield locate(grid.data, *answered_rows(grid, windows)).hstack(self.columns(run(windows)))

    def trial(self, examples: Examples, run: Run) -> Outputs:
        """The outputs to score. Each example's must not depend on the others."""
        return run(examples.windows)

    def in_sequence(self, examples: Examples, outputs: Outputs) -> Outputs:
        """With whatever follows from the order of the answers."""
        return outputs

    @abstractmethod
    def score(self, examples: Examples, outputs: Outputs, clusters: list[Ints]) -> Scores:
        """Each of `clusters` marks examples that err together."""

    @abstractmethod
    def summary(self, examples: Examples, outputs: Outputs) -> dict[str, Any]:
        """The few metrics that are given for each group."""

    def harm(self, examples: Examples, outputs: Outputs) -> Floats:
        """How far each answer is from right, even if it is right."""
        raise NotImplementedError

    def badness(self, examples: Examples, outputs: Outputs) -> Floats:
        """How bad each mistake is, and zero for what is not worth showing."""
        return np.zeros(len(examples))


TASKS: Registry[type[Task]] = Registry("task", __name__)


def infer(data: Data, options: FitOptions) -> str:
    for part in TASKS:
        if part.value.suits(data, options):
            return part.name
    if data.reading.target:
        raise SensillaError(f"--target {data.reading.target} suits several tasks, or none. Give --task.")
    raise SensillaError(
        "say what to learn with --target, or give a --task that needs none: "
        f"{listing(part.name for part in TASKS if not part.value.needs_target)}. "
        f"The columns are: {listing(data.table.columns, 20)}."
    )


def target_columns(data: Data) -> list[pl.Series]:
    """Those that `--target` names. One that a model remembers, and that this data lacks, gives none."""
    text, known = data.reading.target, data.table.columns
    wanted = [text] if text and columns.match(text, known) else names(text)
    if not data.reading.given("target") and not all(columns.match(name, known) for name in wanted):
        return []
    found = [data.table[columns.find(name, known, "--target")] for name in wanted]
    if empty := [column.name for column in found if column.null_count() == len(column)]:
        raise SensillaError(f"the target {empty[0]} has no values.")
    return found


def only_target(data: Data) -> pl.Series:
    found = target_columns(data)
    if len(found) > 1:
        raise SensillaError(f"this task takes one target, not {data.reading.target}. Fit a model for each.")
    if not found and data.reading.target:
        raise SensillaError(
            f"scoring needs the true {data.reading.target}, but {data.table['file'][0]} has no such column. "
            "Add it with --labels or a pattern, or name another with --target."
        )
    if not found:
        raise SensillaError(f"say what to learn with --target. The columns are: {listing(data.table.columns, 20)}.")
    return found[0]


def at_most(values_each: int) -> int:
    """How many examples may be scored, where each has an answer of so many values."""
    return int(np.clip(2**23 // values_each, 256, MOST_WINDOWS))


def matched(ours: list[Any], theirs: list[Any]) -> Floats:
    """[ours, theirs]: 1 where two names are the same."""
    return np.equal.outer(*(np.array([columns.class_key(name) for name in own]) for own in (ours, theirs))) * 1.0
