"""`NAME.sensilla`: a zip of a description, ONNX graphs, weights and a report. It holds no code."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from sensilla.data import fingerprints
from sensilla.data.recordings import Reading
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, first_line
from sensilla.files import replacing

FORMAT = 2
MANIFEST, GRAPH, WEIGHTS, REPORT = "model.json", "model.onnx", "weights.safetensors", "report.json"
MEMORY = "memory.safetensors"
MAX_UNPACKED_BYTES = 4 * 2**30


class Spec(BaseModel, frozen=True, defer_build=True):
    pass


class MemberSpec(Spec, frozen=True):
    network: str
    settings: dict[str, Any]
    form: str = "window"
    mixes: int | None = None


class GraphSpec(Spec, frozen=True):
    file: str = GRAPH
    runner: Literal["window"] = "window"


class TrainedOn(Spec, frozen=True):
    group: str | None
    groups: list[str]
    fingerprints: str
    ranges: list[list[list[float]]] | None = None  # [machine, bound, channel], as `data.ranges` gives them
    labelled: "TrainedOn | None" = None  # the part that had labels, if that is not all

    def joined(self, other: "TrainedOn", has_labels: bool = True) -> "TrainedOn":
        """With what the other knows too. The ranges stay as they are."""
        groups = sorted({*self.groups, *other.groups}) if self.group == other.group else self.groups
        prints, labelled = fingerprints.joined(self.fingerprints, other.fingerprints), self.labelled
        if self.labelled or other.labelled or not has_labels:
            labelled = self.labelled or self.model_copy(update={"ranges": None})
            labelled = labelled.joined(other.labelled or other) if has_labels else labelled
        return self.model_copy(update={"groups": groups, "fingerprints": prints, "labelled": labelled})


class Manifest(Spec, frozen=True):
    format: int = FORMAT
    written_by: str
    task: str
    inputs: dict[str, WindowSpec]
    outputs: dict[str, Any]  # the fields of the task
    reading: Reading
    members: list[MemberSpec]
    trained_on: TrainedOn
    graphs: list[GraphSpec]
    assets: list[str]


@dataclass(frozen=True)
class ModelFile:
    manifest: Manifest
    contents: dict[str, bytes]  # the graphs and assets, by name

    def save(self, path: Path, report: dict[str, Any]) -> None:
        with replacing(path) as stream:
            self.write(stream, report)

    def write(self, stream: BinaryIO, report: dict[str, Any]) -> None:
        entries = {
            MANIFEST: self.manifest.model_dump_json(indent=1).encode(),
            **self.contents,
            REPORT: json.dumps(report, indent=1, allow_nan=False).encode(),
        }
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in entries.items():
                # Weights hardly compress, and a bare ZipInfo has no date: equal models are equal files.
                method = zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
                archive.writestr(zipfile.ZipInfo(name), content, method)


def load(path: Path) -> tuple[ModelFile, dict[str, Any]]:
    """The model and its report. Every entry is checked against its checksum."""
    if not path.is_file():
        raise SensillaError(f"the model {path} {'is a folder' if path.is_dir() else 'does not exist'}.")
    return unpacked(path, str(path))


def unpacked(source: Path | BinaryIO, path: str) -> tuple[ModelFile, dict[str, Any]]:
    try:
        with zipfile.ZipFile(source) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
            description = json.loads(archive.read(MANIFEST))
            if description["format"] > FORMAT:
                raise SensillaError(
                    f"{path} has format {description['format']}, from a newer Sensilla. Upgrade to open it."
                )
            manifest = Manifest.model_validate(description)
            names = [graph.file for graph in manifest.graphs] + manifest.assets
            return ModelFile(manifest, {name: archive.read(name) for name in names}), json.loads(archive.read(REPORT))
    except SensillaError:
        raise
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(path, first_line(error)) from error


def damaged(path: object, reason: str) -> SensillaError:
    return SensillaError(f"{path} is damaged, or is not a Sensilla model ({reason}). Copy it again, or fit it again.")
