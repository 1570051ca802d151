"""What a search may try, worked out from the settings that each network declares."""

import math
from typing import Any

import optuna

from sensilla.networks import NETWORKS
from sensilla.networks.auto import PROMISING
from sensilla.networks.blueprints import blueprints, listed, spelt, suits
from sensilla.runtime.cost import UNLIMITED, Cost
from sensilla.search.contest import Contest, Entry
from sensilla.workflow import recipes

SIZES = ("width", "hidden", "filters", "count", "rules", "frame")
FRONTS = ("none", "spectrogram", "scalogram")
USUAL = {"scale": 0, "depth": 0, "reach": 0, "window": 0, "pace": 0, "decay": 0, "schedule": "linear"}
USUAL |= {"front": "none", "bidirectional": False, "attention": False}


class Space:
    """Shapes and rates are steps from each network's own, so that what one trial teaches carries over to the others.

    What the user has set stays as it is.
    """

    def __init__(self, contest: Contest) -> None:
        self.contest, self.options, forms = contest, contest.question.options, contest.question.forms
        self.limit = Cost.allowed(self.options)
        self.smallest = -1 if self.limit == UNLIMITED else -3
        self.first = self.networks = listed(self.options.network)
        if "network" not in self.options.model_fields_set and contest.question.module is None:
            self.networks = [
                part.name for part in NETWORKS if suits(part.name, forms) and "pretrained" not in part.supports
            ]
            self.first = [name for name in PROMISING if name in self.networks]

    def openings(self) -> list[dict[str, Any]]:
        """The networks to try as they are, before any is changed."""
        return [USUAL | {"network": network} for network in self.first]

    def narrower(self, drawn: dict[str, Any], cost: Cost) -> list[dict[str, Any]]:
        """The same again, if it might then keep within the limit. Costs go with about the square of the width."""
        excess = max(cost.size / self.limit.size, cost.latency / self.limit.latency)
        scale = drawn.get("scale", self.smallest) - math.ceil(math.log(excess, 4))
        return [drawn | {"scale": scale}] if scale >= self.smallest else []

    def draw(self, trial: optuna.Trial) -> Entry:
        question = self.contest.question.changed(network=trial.suggest_categorical("network", self.networks))
        name, settings = NETWORKS.parsed(question.options.network)
        members = question.networks()
        if question.module is None and [own.name for own in members] == [name]:
            usual = blueprints(name, str(self.options.task), question.forms)[0]
            settings = self._shape(trial, usual.settings, usual.form) | settings
        entry: Entry = {"network": spelt(name, settings)}
        if self.contest.window and (step := trial.suggest_int("window", -1, 1)):
            entry["window"] = str(max(2, round(self.contest.window * 2.0**step)))
        trained = [own.family.recipe for own in members if own.family.recipe.learner == "gradient"]
        if len(trained) == 1:
            recipe = recipes.tuned(trained[0], self.options)
            if not self.options.learning_rate and (step := trial.suggest_int("pace", -2, 1)):
                entry["learning_rate"] = float(f"{recipe.learning_rate * 2.0**step:.2g}")
            if self.options.weight_decay is None and (step := trial.suggest_int("decay", -1, 1)):
                entry["weight_decay"] = float(f"{recipe.weight_decay * 4.0**step:.2g}")
            if not self.options.schedule and trial.suggest_categorical("schedule", ["linear", "cosine"]) == "cosine":
                entry["schedule"] = "cosine"
        return entry

    def _shape(self, trial: optuna.Trial, usual: dict[str, Any], form: str) -> dict[str, Any]:
        drawn: dict[str, Any] = {}
        for key, value in usual.items():
            if key in SIZES:
                drawn[key] = max(min(4, value), round(value * 2.0 ** trial.suggest_int("scale", self.smallest, 1)))
            elif key == "depth":
                drawn[key] = max(1, value + trial.suggest_int("depth", -1, 1))
            elif key == "kernel":
                drawn[key] = round(value * 1.6 ** trial.suggest_int("reach", -1, 1)) | 1
            elif key in ("bidirectional", "attention") and form == "window":
                drawn[key] = trial.suggest_categorical(key, [False, True])
        if form in ("window", "pattern"):
            drawn["front"] = trial.suggest_categorical("front", FRONTS)
        return {key: value for key, value in drawn.items() if value != usual.get(key, "none")}
