"""How data becomes a model's input. A model file holds one of these."""

from typing import Literal

from pydantic import BaseModel, Field

MAX_WINDOW = 2**17
PERIODS = {"day": 86_400, "week": 7 * 86_400, "year": 365.2425 * 86_400}


class WindowSpec(BaseModel, frozen=True, defer_build=True):
    """Float32 [example, channel, time] in the sensor's own units.

    After the channels come values that hold for the whole window: the phase of each period of the `calendar` at the
    last sample of the lead, from 0 to 1, and then the number of the machine.
    """

    kind: Literal["windows"] = "windows"
    channels: list[str] = Field(min_length=1)
    units: list[str | None]
    rate: float | None = Field(gt=0)
    window: int = Field(default=1, gt=0, le=MAX_WINDOW)
    hop: int | None = Field(default=None, gt=0)  # none: each recording is one case
    # The answer is about the samples between the lead and the trail.
    lead: int = Field(default=0, ge=0)
    trail: int = Field(default=0, ge=0)
    pads: bool = False  # a window may reach past its stretch, and is NaN there
    # Data at another rate is filtered, which looks ahead; or filtered, and put at the last row that went in; or held.
    resampling: Literal["centred", "delayed", "held"] = "centred"
    unheld: Literal["nothing", "answer", "all"] = "nothing"  # where a missing reading is NaN, not the one before
    bridge: int = Field(default=0, ge=0)  # a gap of up to this many samples is missing readings, and ends no stretch
    by_row: bool = False  # each row is a sample: an uneven pace is ignored, and a bridged gap adds none if all are held
    indicators: dict[str, tuple[str, str]] = {}  # a channel that is 1 where a column of text has a value
    calendar: list[Literal["day", "week", "year"]] = []
    timezone: str | None = None  # of the calendar
    per: str | None = None
    machines: list[str] = []
    at: str | None = None  # SQL for the rows that get an answer
    active: str | None = None  # SQL for the rows in which the machine runs

    @property
    def span(self) -> int:
        """How many samples an answer is about."""
        return self.window - self.lead - self.trail

    @property
    def horizon(self) -> int:
        """How many samples lie in the future."""
        return self.span if self.unheld == "answer" else 0

    @property
    def answers_samples(self) -> bool:
        """Whether windows tile the data, and give an answer for each of their samples."""
        return self.pads and self.span > 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.channels) + len(self.calendar) + bool(self.per), self.window

    @property
    def is_plain(self) -> bool:
        """Whether the channels alone, cut at the hop, make the input."""
        return self.model_dump(exclude_defaults=True).keys() <= {"channels", "units", "rate", "window", "hop"}

    def like(self, other: "WindowSpec") -> "WindowSpec":
        """At the other's rate, and in its units where they share a channel."""
        theirs = dict(zip(other.channels, other.units, strict=True))
        units = [theirs.get(name) or own for name, own in zip(self.channels, self.units, strict=True)]
        return self.model_copy(update={"units": units, "rate": other.rate or self.rate})
