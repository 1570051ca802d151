"""What a long command keeps on disk: checkpoints to go on from, and logs for TensorBoard."""

import contextlib
import io
import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch

from sensilla.errors import SensillaError
from sensilla.files import replacing

SUFFIX = ".checkpoint"
log = logging.getLogger("sensilla")


class Keeper(Protocol):
    """A journal, here or on another machine."""

    def load(self, name: str) -> bytes | None: ...
    def save(self, name: str, content: bytes) -> None: ...
    def is_due(self, name: str, is_final: bool) -> bool: ...
    def plot(self, run: str, step: int, values: dict[str, float]) -> None: ...


@dataclass
class Journal:
    """A command that ends within `every` seconds writes no checkpoint."""

    folder: Path | None = None
    logs: Path | None = None
    every: float = 30.0
    started: float = field(default_factory=time.monotonic)
    saved: dict[str, float] = field(default_factory=dict)
    writers: dict[str, Any] = field(default_factory=dict)
    has_resumed: bool = False

    def __post_init__(self) -> None:
        for folder in filter(None, (self.folder, self.logs)):
            if not next(own for own in (folder, *folder.absolute().parents) if own.exists()).is_dir():
                raise SensillaError(f"{folder} cannot be a folder, since a file is in the way. Choose another name.")

    def load(self, name: str) -> bytes | None:
        if not (self.folder and (path := self.folder / f"{name}{SUFFIX}").exists()):
            return None
        self.has_resumed |= name not in self.saved
        self.saved.setdefault(name, time.monotonic())
        return path.read_bytes()

    def save(self, name: str, content: bytes) -> None:
        assert self.folder
        self.saved[name] = time.monotonic()
        with replacing(_made(self.folder) / f"{name}{SUFFIX}") as stream:
            stream.write(content)

    def is_due(self, name: str, is_final: bool) -> bool:
        since = self.started if is_final else self.saved.get(name, self.started)
        return bool(self.folder) and time.monotonic() - since >= self.every

    def plot(self, run: str, step: int, values: dict[str, float]) -> None:
        if self.logs:
            from tensorboardX import SummaryWriter

            if run not in self.writers:
                self.writers[run] = SummaryWriter(str(_made(self.logs / run)), flush_secs=5)
            for tag, value in values.items():
                self.writers[run].add_scalar(tag, value, step)

    def close(self) -> None:
        while self.writers:
            self.writers.popitem()[1].close()

    def clear(self) -> None:
        """Removes the checkpoints of this command, and leaves any of another."""
        if self.folder:
            for name in self.saved:
                for path in [self.folder / f"{name}{SUFFIX}", *self.folder.glob(f".{name}{SUFFIX}.*.tmp")]:
                    path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self.folder.rmdir()


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SensillaError(f"cannot make the folder {folder}: {error.strerror}.") from error
    return folder


@dataclass(frozen=True)
class Diary:
    """One piece of work's part of a journal. Its name changes with anything that would change the result."""

    keeper: Keeper = field(default_factory=Journal)
    name: str = ""
    run: str = ""

    def recall(self) -> dict[str, Any]:
        content = self.keeper.load(self.name)
        try:
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True) if content else {}
        except Exception:  # torch's errors for a damaged file share no base class
            log.warning("The checkpoint %s is damaged, so that part starts again.", self.name)
            return {}

    def is_due(self, is_final: bool = False) -> bool:
        return self.keeper.is_due(self.name, is_final)

    def keep(self, state: dict[str, Any]) -> None:
        torch.save(state, stream := io.BytesIO())
        self.keeper.save(self.name, stream.getvalue())

    def plot(self, step: int, **values: float) -> None:
        self.keeper.plot(self.run, step, values)
