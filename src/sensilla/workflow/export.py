"""The whole of `export`."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from sensilla.data import sql
from sensilla.data.grid import Grid
from sensilla.errors import SensillaError
from sensilla.export import bundle, c, folder
from sensilla.export.vectors import Vectors
from sensilla.options import ExportOptions, PredictOptions, samples
from sensilla.runtime.predictor import Predictor

TAKEN = (
    "selftest arduino math string strings stdio stdlib stdint stdbool stddef stdarg features float limits time signal"
)


def export(predictor: Predictor, source: Any, options: ExportOptions, path: Path, file: str) -> dict[str, Any]:
    """`file` names the model in advice. Returns what `--json` prints."""
    name, spec, grid = options.name, predictor.spec, None
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]{0,40}", name) or name.lower() in TAKEN.split():
        raise SensillaError(f"--name {name!r} must be a word of letters, digits and _ that C does not use itself.")
    folder.check(path)
    predictor.check(options)
    if options.hop and options.to != "c":
        raise SensillaError("--hop is for C. In the other exports, the caller cuts the windows.")
    if source is not None:
        grid = Grid.of(*predictor.read(source, options.narrowed(PredictOptions)))
    spec = spec.model_copy(update={"hop": samples(options.hop, spec.rate, "--hop")}) if options.hop else spec
    vectors = Vectors.of(predictor, spec, grid)
    if options.to == "tflite":
        from sensilla.workflow.tflite import export_tflite

        made = export_tflite(predictor, vectors, source, options)
    elif options.to == "c":
        made = c.export(predictor, vectors, name, shlex.quote(file))
    else:
        made = bundle.export_onnx(predictor, vectors, name)
    about = bundle.description(made.predictor or predictor, spec)
    folder.write(files := made.files | {f"{name}.{options.to}.json": json.dumps(about, indent=1).encode()}, path)
    reading = predictor.file.manifest.reading
    notes = [f"The caller must turn --missing {own} into NaN." for own in reading.missing]
    notes += [f"The caller must work out {own}." for own in reading.define if sql.definition(own)[0] in spec.channels]
    notes += [f"The caller must pass samples only while {spec.active}, and start afresh after."] if spec.active else []
    return {"to": options.to, "folder": str(path), "files": sorted(files), **made.facts, "notes": notes}
