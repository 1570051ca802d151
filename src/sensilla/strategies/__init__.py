"""A module per kind of way to learn."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from sensilla.errors import SensillaError
from sensilla.parts import Part, Registry, setting
from sensilla.training.strategy import POOLED, Strategy

STRATEGIES: Registry[type[Strategy]] = Registry("strategy", __name__, "mmd")
Weight = Annotated[float, Field(ge=0, le=1e6)]
Share = Annotated[float, Field(gt=0, lt=1)]

# With no `--strategy`, the first that suits the task and uses all that was given.
DEFAULTS = {
    "fit": ("pseudo_labels", "mean_teacher", "contrastive", "joint", "fine_tune", "replay", "supervised"),
    "update": ("clusters", "memory"),
}
WANTS = {"unlabelled": "--unlabelled DATA", "from": "--from MODEL", "old": "--old DATA", "also": "--also COLUMN"}


@dataclass(frozen=True)
class Chosen:
    """A strategy with its settings. Calling it makes one."""

    part: Part[type[Strategy]]
    settings: dict[str, Any]

    @classmethod
    def named(cls, text: str) -> "Chosen":
        name, given = STRATEGIES.parsed(text)
        part = STRATEGIES[name]
        return cls(part, {key: setting(part.value, key, own, f"--strategy {name}") for key, own in given.items()})

    def __call__(self) -> Strategy:
        return self.part.value(**self.settings)


def chosen(text: str | None, command: str, task: str, given: Collection[str]) -> Chosen:
    """`given` names the sources of `WANTS` that there are. One that would go unused is refused."""
    if task not in POOLED and (extra := [own for own in given if own != "from"]):
        raise SensillaError(f"--{extra[0]} is for --task {', '.join(POOLED)}. For {task}, give all the data as DATA.")
    if text is None:
        suited = (name for name in DEFAULTS[command] if _is_called_for(STRATEGIES[name].value, command, task, given))
        if (text := next(suited, None)) is None:
            raise SensillaError(f"no strategy uses {' with '.join(f'--{own}' for own in given)}. Give fewer of them.")
    found = Chosen.named(text)
    if objection := _objection(found.part.value, command, task, given):
        raise SensillaError(f"--strategy {found.part.name} {objection}. See 'sensilla list strategies'.")
    return found


def _is_called_for(kind: type[Strategy], command: str, task: str, given: Collection[str]) -> bool:
    is_wanted = not kind.takes or any(own in given for own in kind.takes)
    return is_wanted and not _objection(kind, command, task, given)


def _objection(kind: type[Strategy], command: str, task: str, given: Collection[str]) -> str | None:
    wants = WANTS | ({"unlabelled": "data with no labels"} if command == "update" else {})
    if command not in kind.commands:
        return f"is for {kind.commands[0]}, not {command}"
    if kind.tasks and task not in kind.tasks:
        return f"is for --task {' or '.join(kind.tasks)}, not {task}"
    if lacking := [own for own in kind.needs if own not in given]:
        return f"needs {wants[lacking[0]]}"
    if unused := [own for own in given if own not in ("from", "old", *kind.needs, *kind.takes)]:
        return f"makes no use of {wants[unused[0]]}"
    if kind.keeps_old_apart and not {"old", "also"} & set(given):
        return f"needs {wants['old']} or {wants['also']}"
    return None
