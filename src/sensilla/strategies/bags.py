"""Multiple-instance learning: a recording's label says only that it happened at some moment."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from sensilla.data import columns
from sensilla.data.runs import changes, spans
from sensilla.errors import SensillaError, listing, unknown
from sensilla.objectives import Objective
from sensilla.objectives.model import Member
from sensilla.strategies import STRATEGIES
from sensilla.tasks import Task
from sensilla.tasks.classify import Classify
from sensilla.training.job import Job, Turn
from sensilla.training.strategy import Desk, Strategy

NOTHING = ("0", "false", "no", "none", "normal", "ok", "healthy", "good", "background")
BAGS, LIKELY, FRESH, ATTENTION = 8, 3, 9, 32


@STRATEGIES.register("mil", supports=("gradient",))
class MultipleInstance(Strategy):
    """Finds the moments that earn a long recording its one label, by max or attention pooling.

    The attention is that of Ilse et al. (2018), over each window's own answer, so that the model answers for windows.
    A step takes the likeliest windows of some recordings, and others at random.
    """

    tasks = ("classify",)

    def __init__(self, pool: Literal["max", "attention"] = "max", background: str = "") -> None:
        self.pool, self.background = pool, background

    def posed(self, task: Task) -> Task:
        assert isinstance(task, Classify)
        keys = [columns.class_key(name) for name in task.classes]
        if self.background and columns.class_key(self.background) not in keys:
            raise unknown("class", self.background, map(str, task.classes), "--strategy mil")
        if not (key := columns.class_key(self.background) or next((own for own in keys if own in NOTHING), "")):
            raise SensillaError(
                f"say which of {listing(task.classes)} means that nothing happened: --strategy mil:background=CLASS."
            )
        return task.model_copy(update={"background": keys.index(key)})

    def arranged(self, job: Job, turn: Turn) -> Job:
        assert job.bags is not None
        if job.old or len(job.bags) < 2 * len(np.unique(job.bags)):
            raise SensillaError("--strategy mil takes no --old, and needs a --window that is short beside a recording.")
        return job

    def begin(self, member: Member, desk: Desk) -> None:
        job = desk.job
        assert job.bags is not None
        self.desk, self.index = desk, np.flatnonzero(job.fold != desk.fold)
        self.low, self.high = spans(changes(job.bags[self.index]))
        self.labels = job.targets[self.index[self.low]]
        odds = 1 / np.bincount(self.labels)[self.labels]
        self.odds, self.nothing = odds / odds.sum(), getattr(job.objective, "task").background  # noqa: B009
        self.leads = desk.leads = nn.Buffer(torch.zeros(len(self.index), device=job.device))  # when last seen
        self.attend = desk.aid(nn.Linear(member.head.in_features, ATTENTION), nn.Tanh(), nn.Linear(ATTENTION, 1))

    def _drawn(self, bag: int) -> np.ndarray:
        low, high = self.low[bag], self.high[bag]
        likely = np.resize(self.leads[low:high].argsort(descending=True)[:LIKELY].cpu(), LIKELY)
        return np.append(low + likely, self.desk.rng.integers(low, high, FRESH))

    def loss(self, member: Member, objective: Objective, scaled: Tensor, targets: Tensor) -> Tensor:
        bags = self.desk.rng.choice(len(self.odds), BAGS, p=self.odds)
        drawn = np.concatenate([self._drawn(bag) for bag in bags])
        features = member.features(self.desk.job.batch(self.index[drawn], self.desk.rng)[0])
        raw, labels = member.answer(features).float().unflatten(0, (BAGS, -1)), self.labels[bags].to(features.device)
        leads = raw - raw[..., [self.nothing]]
        leads = leads.index_fill(2, torch.tensor(self.nothing, device=raw.device), -torch.inf).amax(dim=2)
        self.leads[drawn] = leads.detach().flatten()
        if self.pool == "max":
            shares = nn.functional.one_hot(leads.argmax(dim=1), leads.shape[1]).float()
        else:
            shares = (self.attend(features).float().view_as(leads) + leads).softmax(dim=1)
        loss = objective.loss((shares.unsqueeze(2) * raw).sum(dim=1), labels)
        quiet = raw[labels == self.nothing].flatten(end_dim=1)  # in these, every window's class is known
        return loss + objective.loss(quiet, labels.new_full((len(quiet),), self.nothing)) if len(quiet) else loss
