"""A model as C99 that takes a sample at a time, with no heap and no library but the compiler's own."""

import re
import textwrap
from typing import Any

import numpy as np

from sensilla.errors import SensillaError
from sensilla.export.c import memory
from sensilla.export.c.dense import BLOCK
from sensilla.export.c.operators import UnsupportedError
from sensilla.export.c.program import Program
from sensilla.export.c.values import BYTES, c_type, literal
from sensilla.export.folder import Export, render
from sensilla.export.vectors import Vectors
from sensilla.runtime.predictor import Predictor
from sensilla.runtime.sharing.trace import Trace

# Flash that is not weights, on a Cortex-M4 with -O2: the kernels with the maths that they call, and each statement.
BASE_BYTES, LINE_BYTES = 1500, 14
MOST_WEIGHTS = 2**24


def export(predictor: Predictor, vectors: Vectors, name: str, file: str) -> Export:
    spec, task = vectors.spec, predictor.file.manifest.task
    if spec.trail or spec.unheld != "nothing":
        kind = "a classifier of instants" if spec.at else f"--task {task}"
        raise SensillaError(f"C is for an answer from the samples so far, which {kind} does not give. Use --to onnx.")
    try:
        if len(predictor.graph.content) > MOST_WEIGHTS:
            raise UnsupportedError(f"over {MOST_WEIGHTS // 2**20} MiB of weights")
        (program := Program(Trace(predictor.graph.content, spec.shape), spec, spec.hop or spec.window)).write()
    except UnsupportedError as error:
        raise SensillaError(
            f"this network uses {error}, for which there is no C. Make one that can be exported, from the data that it "
            f"was fitted on: sensilla compress {file} DATA --distill --int8 -o small.sensilla"
        ) from None
    body, (places, arenas) = "\n".join(program.code.lines), memory.placed(program.code)
    constants = {own: values for own, values in program.code.constants.items() if re.search(rf"\b{own}\b", body)}
    state = {"clock": ("int32_t", 0), "silent": ("int32_t", 0), "silences_head": ("int32_t", 0)}
    state |= {"held": ("float", len(spec.channels)), "silences": ("int8_t", -(-spec.window // 8))} | program.state
    state |= {"machine": ("int32_t", 0)} if spec.per else {}
    state |= {"alarm": ("bool", 0)} if "level" in program.answer else {}
    state |= {f"{kind}_scratch": (kind, length) for kind, length in arenas.items()}
    weights = sum(own.nbytes for own in constants.values())
    facts = {
        "weights": weights,
        "flash": weights + BASE_BYTES + LINE_BYTES * len(program.code.lines),
        "ram": -(-sum(BYTES[kind] * max(1, length) for kind, length in state.values()) // 4) * 4,
    }
    answers = vectors.streamed(predictor)
    values: dict[str, Any] = facts | {
        "name": name,
        "NAME": name.upper(),
        "spec": spec,
        "program": program,
        "body": body,
        "places": places,
        "block": BLOCK,
        "state": dict(sorted(state.items(), key=lambda item: -BYTES[item[1][0]])),
        "answer": program.answer | ({"alarm": ("bool", 0)} if "level" in program.answer else {}),
        "constants": {own: (c_type(array.dtype), array) for own, array in constants.items()},
        "names": {"channels": spec.channels, "machines": spec.machines} | _names(predictor),
        "vectors": vectors,
        "answers": answers,
        "tolerance": predictor.graph.tolerance,
        "numbers": _numbers,
        "literal": literal,
        "string": _string,
    }
    sources = {f"{name}.{ending}": render(f"model.{ending}", values) for ending in "hc"}
    files = sources | {own: render(own, values) for own in ("selftest.c", "CMakeLists.txt")}
    files |= {
        f"arduino/{own}": text for own, text in (sources | {"arduino.ino": render("arduino.ino", values)}).items()
    }
    return Export(files, facts | {"vectors": len(answers["stream"])})


def _names(predictor: Predictor) -> dict[str, list[Any]]:
    known = predictor.task.model_dump()
    return {"classes": known.get("classes") or known.get("labels") or []}


def _numbers(values: Any) -> str:
    return textwrap.fill(", ".join(map(literal, np.ravel(values))), 116, subsequent_indent="    ")


def _string(text: Any) -> str:
    """A name stays text, whatever it holds."""
    safe = (
        chr(byte) if re.fullmatch(r"[\w .,:()=+-]", chr(byte), re.ASCII) else f"\\{byte:03o}"
        for byte in str(text).encode()
    )
    return f'"{"".join(safe)}"'
