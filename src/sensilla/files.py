"""Writing files so that a failure or an interruption loses nothing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sensilla.errors import SensillaError


def check_writable(path: Path) -> None:
    """Refuses a destination early, before the work that would fill it."""
    if path.is_dir():
        raise SensillaError(f"{path} is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise SensillaError(f"cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise SensillaError(f"cannot write {path}: permission denied.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a temporary file that takes the place of `path` only once it is whole."""
    check_writable(path)
    if path.exists() and not path.is_file():  # a pipe or a device must be written to, not replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise SensillaError(f"cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
