"""A model as an int8 TFLite file, by Google's converter and quantiser. The file itself is scored."""

import copy
from typing import Any

import numpy as np

from sensilla.data.examples import SIGNAL
from sensilla.errors import SensillaError
from sensilla.export import tflite
from sensilla.export.bundle import as_npz
from sensilla.export.folder import Export
from sensilla.export.vectors import Vectors, decisions_in
from sensilla.options import ExportOptions, LearnOptions
from sensilla.runtime.predictor import Predictor
from sensilla.workflow import change
from sensilla.workflow.restore import restore
from sensilla.workflow.resume import resume
from sensilla.workflow.score import score

RANGE_EXAMPLES = 512


def export_tflite(predictor: Predictor, vectors: Vectors, source: Any, options: ExportOptions) -> Export:
    if source is None:
        raise SensillaError("--to tflite rounds to int8 and scores the result, so give the data that it was fitted on.")
    most, ensemble = change.allowed(options.max_drop), restore(predictor)
    prepared = resume(predictor, source, options.narrowed(LearnOptions))
    assert prepared.test is not None
    windows, test = prepared.training.windows, prepared.test
    sample = windows.gather(np.random.default_rng(0).permutation(len(windows))[:RANGE_EXAMPLES])
    converted = copy.copy(predictor)
    converted.graph = tflite.converted(ensemble, predictor.graph, sample)
    old, new = (score(own, test, None) for own in (predictor, converted))
    losses = change.losses(old, new, predictor, converted, test)
    change.check(
        losses, most, "the TFLite file was made, but", "Allow it with --max-drop, or use --to c, whose int8 is exact."
    )
    before, after = (decisions_in(own.graph.run({SIGNAL: test.windows})) for own in (predictor, converted))
    inputs, content = {SIGNAL: vectors.windows}, converted.graph.content
    files = {
        f"{options.name}.tflite": content,
        f"{options.name}.tflite.npz": as_npz({**inputs, **converted.graph(inputs)}),
    }
    scores = {"before": old.summary["test"], "after": new.summary["test"], "drops": losses}
    scores |= {"flipped": int((before != after).sum())} if before.any() or after.any() else {}
    return Export(files, scores | {"size": len(content), "vectors": len(vectors.samples)}, converted)
