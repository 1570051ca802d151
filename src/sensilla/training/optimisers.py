"""The optimisers, and the schedules of the learning rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn, optim

from sensilla.networks import Recipe

WARM_UP = 0.15


@dataclass(frozen=True)
class Optimiser:
    """Recipes are written for AdamW. The factors carry their learning rate and weight decay over to this one."""

    make: Callable[..., optim.Optimizer]
    pace: float = 1.0
    decay: float = 1.0


OPTIMISERS = {
    "adamw": Optimiser(partial(optim.AdamW, fused=True)),
    "adam": Optimiser(partial(optim.Adam, fused=True), decay=0.002),
    "nadam": Optimiser(partial(optim.NAdam, decoupled_weight_decay=True)),
    "rmsprop": Optimiser(optim.RMSprop, pace=0.5, decay=0.002),
    "adagrad": Optimiser(optim.Adagrad, pace=5, decay=0.002),
    "sgd": Optimiser(partial(optim.SGD, momentum=0.9, nesterov=True), pace=10, decay=0.01),
}
# From the share of the time after the warm-up to the share of the peak.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "exponential": lambda done: 0.01**done,
    "step": lambda done: 0.1 ** ((done > 0.5) + (done > 0.8)),
    "constant": lambda done: 1.0,
}


def make_optimiser(module: nn.Module, recipe: Recipe) -> optim.Optimizer:
    learned = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return OPTIMISERS[recipe.optimiser].make(learned, recipe.learning_rate, weight_decay=recipe.weight_decay)


def learning_rate(recipe: Recipe, done: float) -> float:
    falling = SCHEDULES[recipe.schedule](min(1.0, max(0.0, done - WARM_UP) / (1 - WARM_UP)))
    return recipe.learning_rate * max(0.0, min(done / WARM_UP, falling))
