"""One trial: a change of options, fitted on the training side and scored on the validation groups that all share."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from sensilla.budget import Deadline
from sensilla.errors import SensillaError, first_line
from sensilla.networks.blueprints import listed
from sensilla.objectives import OBJECTIVES
from sensilla.runtime.cost import UNLIMITED, Cost
from sensilla.runtime.modelfile import ModelFile
from sensilla.search import merit
from sensilla.training.journal import Journal
from sensilla.training.plan import Site
from sensilla.workflow import fit, recipes
from sensilla.workflow.prepare import Prepared
from sensilla.workflow.question import Question
from sensilla.workflow.train import identity

if TYPE_CHECKING:
    from sensilla.search.lineup import Lineup

Entry = dict[str, Any]  # the options that a trial changes
Runner = Callable[["Lineup", Site], None]


class Pruned(Exception):
    """It is doing worse than most did at this point."""


@dataclass(frozen=True)
class Trial:
    number: int
    entry: Entry
    seconds: float  # that it may take


@dataclass(frozen=True)
class Outcome:
    row: dict[str, Any]
    model: tuple[ModelFile, dict[str, Any]] | None = None  # with its summary, if it may win


@dataclass(frozen=True)
class Contest:
    question: Question
    uses_all_folds: bool  # or only the last, which a costly network has as its one validation side
    window: int | None  # the one that would be chosen, if another may be tried
    name: str

    @classmethod
    def of(cls, question: Question) -> "Contest":
        """A mistake in any network's name or settings shows now, before any training."""
        options = question.options
        rivals = [question.changed(network=own) for own in listed(options.network)]
        networks = [network for rival in rivals for network in rival.networks()]
        if not options.search or "network" in options.model_fields_set:
            recipes.check_use(options, networks)
        is_cheap = not options.search and all(rival.cross_fits for rival in rivals)
        contest = cls(question, bool(options.folds) or is_cheap, None, "")
        spec = (prepared := contest.prepared(rivals[0])).spec
        is_free = spec.hop and not options.window and {"window", "forecast"} & set(question.forms)
        with torch.random.fork_rng():
            objective = OBJECTIVES[prepared.task_name].value(prepared.task, spec)
            for network in (own for own in networks if own.family.recipe.learner != "none"):
                objective.member(network)
        # A search keeps its trials under another budget. A comparison must give every network the same.
        lasting = options.model_copy(update={"budget": None}) if options.search else options
        name = hashlib.sha256(f"{identity(prepared, lasting)} {question.module!r}".encode()).hexdigest()[:16]
        return replace(contest, window=spec.window - spec.horizon if is_free else None, name=name)

    def prepared(self, question: Question) -> Prepared:
        return question.prepared(self.uses_all_folds)

    def attempt(self, trial: Trial, site: Site) -> Outcome:
        started, deadline = time.monotonic(), Deadline.after(trial.seconds)
        site = replace(site, prefix=f"trial-{trial.number + 1}-")
        try:
            outcome = self._outcome(self.question.changed(**trial.entry), deadline, site)
        except Pruned:
            outcome = Outcome({"status": "pruned"})
        except (ValueError, RuntimeError, MemoryError) as error:  # one network's failure must not cost the others' work
            outcome = Outcome({"status": "failed", "reason": first_line(error)})
        about = {"number": trial.number, "entry": trial.entry, "seconds": time.monotonic() - started}
        return replace(outcome, row=about | outcome.row)

    def _outcome(self, question: Question, deadline: Deadline, site: Site) -> Outcome:
        prepared, limit = self.prepared(question), Cost.allowed(question.options)
        if limit != UNLIMITED and not (cost := sketched(question, prepared)).within(limit):
            return Outcome({"status": "over the limit"} | asdict(cost))
        learned = fit.learn(question, prepared, deadline, site)
        assert learned.calibrated
        cost = Cost.of(learned.predictor.graph)
        row = (
            asdict(cost) | merit.of(learned.calibrated, self.uses_all_folds) | {"hurried": fit.HURRIED in learned.notes}
        )
        if not cost.within(limit):
            return Outcome(row | {"status": "over the limit"})
        return Outcome(row | {"status": "done"}, (learned.predictor.file, learned.summary | {"notes": learned.notes}))


def sketched(question: Question, prepared: Prepared) -> Cost:
    """With no time, a fit gives the model's shape without its training."""
    return Cost.of(fit.learn(question, prepared, Deadline.after(0), Site(Journal())).predictor.graph)


def too_tight(least: Cost) -> SensillaError:
    return SensillaError(
        f"the limits are too tight: nothing that was tried is below {least}. Loosen them, give a smaller --network, "
        "let --search try more, or fit without them and then compress."
    )


def in_turn(lineup: "Lineup", site: Site) -> None:
    while trial := lineup.next():

        def watch(check: int, loss: float, number: int = trial.number) -> None:
            if lineup.should_prune(number, check, loss):
                raise Pruned

        lineup.record(lineup.contest.attempt(trial, replace(site, watch=watch)))
