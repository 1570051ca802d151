"""What `fit` is asked: the data as read, and the options as settled."""

import os
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from sensilla.data import columns
from sensilla.data.examples import SIGNAL
from sensilla.data.recordings import Data
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError
from sensilla.formats.read import read
from sensilla.networks import NETWORKS, Shape
from sensilla.networks.blueprints import Blueprint, blueprints, listed
from sensilla.objectives import OBJECTIVES
from sensilla.options import FitOptions, joined, names
from sensilla.progress import stage
from sensilla.strategies import Chosen, chosen
from sensilla.tasks import TASKS
from sensilla.workflow import extras, recipes, transfer
from sensilla.workflow.extras import Sources
from sensilla.workflow.prepare import Prepared, prepare
from sensilla.workflow.problem import settle

PLAIN = "supervised"


@dataclass(frozen=True)
class Question:
    """The data as read, and what is asked of it. Only Python can give a `module`."""

    data: Data
    sources: Sources
    options: FitOptions
    module: nn.Module | None
    hold_out: bool
    strategy: Chosen

    @property
    def test_data(self) -> Data | None:
        return self.sources.test_data

    @property
    def is_plain(self) -> bool:
        return self.strategy.part.name == PLAIN and not self.sources.given()

    def plainly(self) -> "Question":
        return replace(self.changed(strategy=PLAIN), strategy=Chosen.named(PLAIN))

    def changed(self, **options: Any) -> "Question":
        return replace(self, options=self.options.model_copy(update=options))

    @property
    def forms(self) -> tuple[str, ...]:
        return OBJECTIVES[str(self.options.task)].value.forms_for(self.data.layout)

    def networks(self, spec: WindowSpec | None = None) -> list[Blueprint]:
        """`auto` has further members for some windows, which are known only once the data is prepared."""
        if self.sources.start:
            return transfer.networks(self.sources.start, self.forms)
        network = listed(self.options.network)[0] if self.module is None else self.module
        cases = Shape(*spec.shape) if spec and spec.hop is None else None
        return blueprints(network, str(self.options.task), self.forms, cases)

    @property
    def cross_fits(self) -> bool:
        return all(own.family.recipe.cross_fit for own in self.networks())

    def prepared(self, cross_fit: bool = False, turn: tuple[int, int] | None = None) -> Prepared:
        start, strategy = self.sources.start, self.strategy()
        like, cross_fit = start.manifest.inputs[SIGNAL] if start else None, cross_fit or self.cross_fits
        prepared = prepare(self.data, self.options, self.test_data, cross_fit, self.hold_out, turn=turn, like=like)
        prepared = replace(prepared, task=strategy.posed(prepared.task))
        prepared = extras.accompanied(prepared, self.sources, self.options, strategy.keeps_old_apart)
        return transfer.started(prepared, start) if start else prepared


def ask(source: Any, options: FitOptions, module: nn.Module | None, sources: Sources, hold_out: bool) -> Question:
    """Reads the data, once every name is known to exist."""
    for network in listed(options.network):
        NETWORKS.parsed(network)
    for word in source if isinstance(source, list) else []:
        if isinstance(word, str) and word in NETWORKS.parts and not os.path.exists(word):
            raise SensillaError(f"{word} is a network, not a file. Join several with commas: {options.network},{word}.")
    _ = options.strategy and Chosen.named(options.strategy), options.task and TASKS[options.task]
    recipes.check_names(options)
    if sources.test_data is not None and options.test:
        raise SensillaError("--test and --test-data both choose the test side. Give one of them.")
    if sources.start and module is not None:
        raise SensillaError("--from takes the network from the model, so leave out --network.")
    with stage("Reading"):
        ignored, start = joined([*names(options.ignore), *names(options.also)]), sources.start
        data = read(source, options.model_copy(update={"ignore": ignored}), start.manifest.reading if start else None)
        data, options = settle(*transfer.inherited(start, data, options) if start else (data, options))
        given = sources.given() + ["also"] * bool(options.also)
        strategy = chosen(options.strategy, "fit", str(options.task), given)
        recipes.check_loss(options)
        if options.refit:
            check_all_may_be_learned(data, options, sources.test_data is not None, "--refit")
        return Question(data, sources.read_as(data.reading), options, module, hold_out, strategy)


def check_all_may_be_learned(data: Data, options: FitOptions, has_test_data: bool, option: str) -> None:
    if TASKS[str(options.task)].value.only_scores and (data.reading.target or options.train):
        raise SensillaError(f"{option} would learn the faults on the other sides as normal. Leave it out.")
    if has_test_data and options.remaining and not columns.match(options.remaining, data.table.columns):
        raise SensillaError(f"{option} with --test-data needs --remaining as a column, not a file.")
