"""Sharing out `--budget` among the stages of a command."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return max(0.0, self.at - time.monotonic())

    @property
    def passed(self) -> bool:
        return not self.left

    def share(self, fraction: float, reserve: float = 0.0) -> "Deadline":
        """An earlier deadline: a fraction of the time left once `reserve` seconds are set aside."""
        return Deadline.after(max(0.0, self.left - reserve) * fraction)


NEVER = Deadline()
