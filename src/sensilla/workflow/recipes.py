"""The user's choices of how to train, laid over a network's own."""

from dataclasses import replace

from sensilla.errors import SensillaError, unknown
from sensilla.networks import Recipe
from sensilla.networks.blueprints import Blueprint
from sensilla.objectives import OBJECTIVES
from sensilla.options import FitOptions
from sensilla.training.optimisers import OPTIMISERS, SCHEDULES

CHOICES = ("optimiser", "schedule", "learning_rate", "weight_decay", "batch")


def check_names(options: FitOptions) -> None:
    if options.optimiser and options.optimiser not in OPTIMISERS:
        raise unknown("optimiser", options.optimiser, OPTIMISERS)
    if options.schedule and options.schedule not in SCHEDULES:
        raise unknown("schedule", options.schedule, SCHEDULES)


def check_loss(options: FitOptions) -> None:
    if options.loss and options.loss not in (known := OBJECTIVES[str(options.task)].value.losses):
        raise unknown("loss", options.loss, known, f"--task {options.task}")


def check_use(options: FitOptions, networks: list[Blueprint]) -> None:
    """A choice that no member could follow would do nothing, and say nothing."""
    given = [name for name in CHOICES if getattr(options, name) is not None]
    given += ["loss"] * (options.loss not in (None, "weighted", OBJECTIVES[str(options.task)].value.losses[0]))
    if given and not any(own.family.recipe.learner == "gradient" for own in networks):
        raise SensillaError(
            f"--{given[0].replace('_', '-')} is for a network that trains by gradients, such as cnn or mlp, "
            f"and {networks[0].name} does not."
        )


def tuned(recipe: Recipe, options: FitOptions, pace: float = 1.0) -> Recipe:
    optimiser = OPTIMISERS[options.optimiser or recipe.optimiser]
    factors = (optimiser.pace, optimiser.decay) if options.optimiser not in (None, recipe.optimiser) else (1, 1)
    usual = replace(
        recipe, learning_rate=pace * factors[0] * recipe.learning_rate, weight_decay=factors[1] * recipe.weight_decay
    )
    return replace(usual, **options.model_dump(include=set(CHOICES), exclude_none=True))
