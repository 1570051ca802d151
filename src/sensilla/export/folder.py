"""An export's files, and writing them without losing any of the user's."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from sensilla.errors import SensillaError, listing
from sensilla.files import replacing
from sensilla.runtime.predictor import Predictor

RECORD = ".sensilla-export.json"  # each file's checksum as it was written


@dataclass(frozen=True)
class Export:
    files: dict[str, bytes]
    facts: dict[str, Any]
    predictor: Predictor | None = None  # that runs the file, if its answers are not the model's


def render(template: str, values: Mapping[str, Any]) -> bytes:
    loader = jinja2.PackageLoader("sensilla.export")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    return environment.get_template(template).render(values).encode()


def check(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise SensillaError(f"-o {folder} is a file. Give a folder.")


def write(files: Mapping[str, bytes], folder: Path) -> None:
    """It replaces only what an earlier export wrote, and what nobody has changed since."""
    try:
        known = json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).exists() else {}
        present = {name: _checksum((folder / name).read_bytes()) for name in files if (folder / name).exists()}
        new = {name: _checksum(content) for name, content in files.items()}
        if theirs := [name for name, own in present.items() if own not in (known.get(name), new[name])]:
            raise SensillaError(
                f"{listing(theirs)} in {folder} is not as an export wrote it, and would be lost. "
                "Move it, or choose another folder."
            )
        for name, content in {**files, RECORD: json.dumps(known | new, indent=1).encode()}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as stream:
                stream.write(content)
    except (OSError, json.JSONDecodeError) as error:
        raise SensillaError(f"cannot write to {folder}: {getattr(error, 'strerror', None) or error}.") from error


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
