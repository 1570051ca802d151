"""Trials that Optuna proposes and prunes."""

import math
from collections import deque
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import TrialState

from sensilla.budget import Deadline
from sensilla.errors import count
from sensilla.runtime.cost import Cost
from sensilla.search.contest import Contest, Entry, Outcome, Trial
from sensilla.search.lineup import Lineup
from sensilla.search.space import Space
from sensilla.training.journal import Journal
from sensilla.workflow.fit import PACKAGING_SECONDS

USUAL_TRIALS, MOST_REPEATS = 20, 30
SKETCH = 0.25  # of a trial: what one counts for that is refused before its training
LEAST_SECONDS = 15
FIRST_SHARE, LATER_SHARE = 0.5, 0.2  # of the budget: the most that one trial may take


class Study(Lineup):
    def __init__(self, contest: Contest, journal: Journal, deadline: Deadline) -> None:
        super().__init__(contest, journal, deadline)
        options, self.space, self.budget = contest.question.options, Space(contest), deadline.left
        self.most = options.trials or (math.inf if options.budget else USUAL_TRIALS)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(pruner=optuna.pruners.MedianPruner(2, n_warmup_steps=3, n_min_trials=2))
        self.running: dict[int, tuple[optuna.Trial, Entry]] = {}
        self.curves: dict[int, dict[int, float]] = {}
        self.waiting = deque(self.space.openings())
        for row in self.rows:  # of a search that was stopped
            self.study.enqueue_trial(row["drawn"])
            self.space.draw(trial := self.study.ask())
            for check, loss in row["curve"].items():
                trial.report(loss, check)
            self._tell(trial, row)

    def next(self) -> Trial | None:
        spent = len(self.running) + sum(1 if row["status"] != "over the limit" else SKETCH for row in self.rows)
        if self.begun and (spent >= self.most or self.deadline.left < 2 * PACKAGING_SECONDS):
            return None
        # A sampler for each trial, so that a search which was stopped goes on as it would have.
        seed = (self.contest.question.options.seed * 100_003 + self.begun) % 2**32
        self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=len(self.space.first))
        known = [row["entry"] for row in self.rows] + [entry for _, entry in self.running.values()]
        repeats = 0
        while repeats < MOST_REPEATS:
            if self.waiting:
                self.study.enqueue_trial(self.waiting.popleft())
            elif (repeats := repeats + 1) == 4:  # it keeps coming back to what is known
                self.study.sampler = optuna.samplers.RandomSampler(seed)
            if (entry := self.space.draw(trial := self.study.ask())) not in known:
                self.running[self.begun], self.begun = (trial, entry), self.begun + 1
                share = LATER_SHARE if self.begun > 1 else FIRST_SHARE
                return Trial(self.begun - 1, entry, min(self.deadline.left, max(share * self.budget, LEAST_SECONDS)))
            self.study.tell(trial, state=TrialState.FAIL)
        return None

    def notes(self) -> list[str]:
        notes = []
        if self.waiting:
            notes.append(
                f"The search ended after {count(len(self.rows), 'trial')}, before it had tried its first choices. "
                "Give it more --budget or --trials."
            )
        if window := self.ranked()[0]["entry"].get("window"):
            notes.append(
                f"The search chose a window of {window} samples, not {self.contest.window}. A longer window makes "
                "fewer and easier examples, and slower decisions. Give --window to fix it."
            )
        return notes + super().notes()

    def should_prune(self, number: int, check: int, loss: float) -> bool:
        (trial := self.running[number][0]).report(loss, check)
        self.curves.setdefault(number, {})[check] = loss
        return self.best is not None and trial.should_prune()

    def record(self, outcome: Outcome) -> None:
        trial, _ = self.running.pop(number := outcome.row["number"])
        row = outcome.row | {"drawn": trial.params, "curve": self.curves.pop(number, {})}
        self._tell(trial, row)
        super().record(replace(outcome, row=row))

    def _tell(self, trial: optuna.Trial, row: dict[str, Any]) -> None:
        if row["status"] == "over the limit":
            self.waiting.extendleft(self.space.narrower(trial.params, Cost(row["size"], row["latency"])))
        if row["status"] == "pruned":
            self.study.tell(trial, state=TrialState.PRUNED)
        else:  # the sampler goes by rank, and so steers away from what broke a limit or failed
            self.study.tell(trial, row["error"] if row["status"] == "done" else math.inf)
