"""A module per task: its targets, output columns, metrics and baseline. No torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from sensilla.data.runs import Floats, Ints, Runs
from sensilla.errors import SensillaError
from sensilla.parts import Registry

Outputs = Mapping[str, NDArray[Any]]  # what the graph returns, by name


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, Any]
    baseline: dict[str, Any]
    details: dict[str, Any]  # for the report's tables and figures
    notes: list[str]


class Task(BaseModel, ABC, frozen=True, defer_build=True):
    """What a model knows of its target. The fields are saved in the model file."""

    target: str

    @classmethod
    @abstractmethod
    def suits(cls, column: pl.Series) -> bool:
        """Whether a target like this plainly calls for the task."""

    @classmethod
    @abstractmethod
    def tidy(cls, column: pl.Series) -> tuple[pl.Series, list[str]]:
        """The target in one spelling, and notes on what that changed."""

    @classmethod
    @abstractmethod
    def strata(cls, column: pl.Series) -> Runs:
        """What a split should spread over its sides, with -1 where there is no target."""

    @classmethod
    @abstractmethod
    def per_window(cls, column: pl.Series, start: Ints, end: Ints) -> pl.Series:
        """Each window's target, or null where it has none."""

    @classmethod
    @abstractmethod
    def learn(cls, truth: pl.Series) -> tuple[Self, list[str]]:
        """The task for these training targets, and notes on them."""

    @classmethod
    @abstractmethod
    def exercise(cls, rng: np.random.Generator) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Easy data and its `fit` options, for the conformance check."""

    @abstractmethod
    def has_learned(self, metrics: Mapping[str, Any]) -> bool:
        """Whether these test metrics pass the exercise."""

    @abstractmethod
    def encode(self, truth: pl.Series) -> NDArray[Any]:
        """Targets as the objective takes them."""

    @abstractmethod
    def merge(self, outputs: Outputs, firsts: Ints) -> Outputs:
        """One answer for each case, from the windows that cover it."""

    @abstractmethod
    def columns(self, outputs: Outputs) -> list[pl.Series]:
        """The columns of `predict`."""

    @abstractmethod
    def score(self, truth: pl.Series, outputs: Outputs, clusters: list[Ints], independent: float) -> Scores:
        """Each of `clusters` marks examples that err together; `independent` counts them as if none overlapped."""

    @abstractmethod
    def summary(self, truth: pl.Series, outputs: Outputs) -> dict[str, Any]:
        """The few metrics that are given for each group."""

    @abstractmethod
    def badness(self, truth: pl.Series, outputs: Outputs) -> Floats:
        """How bad each mistake is, and zero for a right answer."""


TASKS: Registry[type[Task]] = Registry("task", __name__)


def infer(column: pl.Series) -> str:
    for part in TASKS:
        if part.value.suits(column):
            return part.name
    raise SensillaError(
        f"the target {column.name} has {column.n_unique():,} different values, so it looks like a quantity, not "
        f'classes. Make classes with --define "high = {column.name} > 10" --target high, or give --task classify.'
    )
