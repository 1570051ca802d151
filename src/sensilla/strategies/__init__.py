"""A module per way of learning."""

from sensilla.parts import Registry
from sensilla.training.job import Strategy

STRATEGIES: Registry[type[Strategy]] = Registry("strategy", __name__)
