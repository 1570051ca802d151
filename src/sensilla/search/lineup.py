"""Trials in the order given, and the leaderboard of those that are done."""

import io
import shlex
from typing import Any

from sensilla.budget import Deadline
from sensilla.errors import SensillaError
from sensilla.networks.blueprints import listed
from sensilla.runtime import modelfile
from sensilla.runtime.cost import Cost
from sensilla.runtime.modelfile import ModelFile
from sensilla.runtime.predictor import Predictor
from sensilla.search.contest import Contest, Entry, Outcome, Trial, too_tight
from sensilla.training.journal import Diary, Journal
from sensilla.workflow.fit import Learned


class Lineup:
    def __init__(self, contest: Contest, journal: Journal, deadline: Deadline) -> None:
        self.contest, self.deadline, self.diary = contest, deadline, Diary(journal, f"{contest.name}-board", "trials")
        self.journal, saved = journal, self.diary.recall()
        journal.saved |= dict.fromkeys(saved.get("files", []), journal.started)  # to be removed at the end
        self.rows: list[dict[str, Any]] = saved.get("rows", [])
        self.best: tuple[ModelFile, dict[str, Any]] | None = None
        if saved.get("best"):
            self.best = modelfile.unpacked(io.BytesIO(saved["best"]), "the checkpoint")
        self.begun = 1 + max((row["number"] for row in self.rows), default=-1)

    def next(self) -> Trial | None:
        """A budget is shared out evenly among those that are left."""
        if not (left := listed(self.contest.question.options.network)[self.begun :]):
            return None
        self.begun += 1
        return Trial(self.begun - 1, {"network": left[0]}, self.deadline.left / len(left))

    def should_prune(self, number: int, check: int, loss: float) -> bool:
        return False

    def record(self, outcome: Outcome) -> None:
        self.rows.append(outcome.row)
        if outcome.model and self.ranked()[0] is outcome.row:
            self.best = outcome.model
        if "score" in outcome.row:
            self.diary.plot(outcome.row["number"] + 1, score=outcome.row["score"])
        if self.diary.is_due(is_final=True):
            stream = io.BytesIO()
            if self.best:
                self.best[0].write(stream, self.best[1])
            kept = {"rows": self.rows, "files": list(self.journal.saved)}
            self.diary.keep(kept | ({"best": stream.getvalue()} if self.best else {}))

    def ranked(self) -> list[dict[str, Any]]:
        return sorted(self.rows, key=lambda row: (row["status"] != "done", row.get("error", 1e300), row.get("loss", 0)))

    def winner(self) -> tuple[Entry, Learned]:
        if not self.best:
            if costs := [Cost(row["size"], row["latency"]) for row in self.rows if "size" in row]:
                raise too_tight(Cost(min(own.size for own in costs), min(own.latency for own in costs)))
            raise SensillaError(self.rows[0]["reason"])
        file, summary = self.best
        return self.ranked()[0]["entry"], Learned(Predictor(file), summary, summary["notes"] + self.notes())

    def notes(self) -> list[str]:
        return [f"{words(row['entry'])} failed: {row['reason']}" for row in self.rows if "reason" in row][:3]

    def summary(self) -> dict[str, Any]:
        shown = ("status", "score", "loss", "seconds", "size", "latency", "hurried", "reason")
        rows = [{"options": words(row["entry"])} | {key: row.get(key) for key in shown} for row in self.ranked()]
        return {"measure": self.ranked()[0]["measure"], "all_folds": self.contest.uses_all_folds, "rows": rows}


def words(entry: Entry) -> str:
    """As options that would ask for it."""
    return shlex.join(word for key, own in entry.items() for word in (f"--{key.replace('_', '-')}", str(own)))
