"""The public face: `read`, `fit`, `load` and `Model`. Keywords are the command line's options."""

import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.budget import Deadline
from sensilla.data.recordings import Data
from sensilla.data.spec import WindowSpec
from sensilla.errors import SensillaError, in_full
from sensilla.formats import read as reader
from sensilla.machine import rare_collections
from sensilla.options import (
    BatchOptions,
    CompressOptions,
    ExportOptions,
    FitOptions,
    LearnOptions,
    PredictOptions,
    ReadOptions,
    ReplayOptions,
    ServeOptions,
    StreamOptions,
    SuggestOptions,
    UpdateOptions,
    seconds,
)
from sensilla.report import Report
from sensilla.runtime import modelfile
from sensilla.runtime.predictor import Predictor
from sensilla.tasks import Outputs

if TYPE_CHECKING:
    from sensilla.runtime.live.stream import Stream
    from sensilla.serve.service import Service


class Model:
    """A fitted model. It runs its ONNX graph, and so needs no torch."""

    def __init__(self, predictor: Predictor, report: Report) -> None:
        self.predictor = predictor
        self.report = report
        self.path: str | None = None  # where it was loaded from

    @property
    def channels(self) -> list[str]:
        return list(self.predictor.spec.channels)

    @property
    def outputs(self) -> dict[str, Any]:
        """What the graph's outputs mean: the `target`, and for a classifier the `classes` in order."""
        return self.predictor.task.model_dump(exclude_defaults=True)

    def predict(self, data: Any, events: bool = False, **options: Any) -> pl.DataFrame:
        """A row for each window, case or sample of files, a frame, or an array. `events` merges runs of one decision.

        An array is [time, channel] or [case, channel, time], with channels in the order of `channels`.
        """
        if isinstance(data, np.ndarray) and self.predictor.cuts_plainly and not (options or events):
            return self.predictor.predict_array(data)
        return pl.concat(self.predict_chunks(data, events, **options))

    def predict_chunks(self, data: Any, events: bool = False, **options: Any) -> Iterator[pl.DataFrame]:
        """The rows of `predict` a few at a time, for answers that would not fit in memory."""
        given = BatchOptions.of(options)
        return self.answers(*self.predictor.read(data, given.narrowed(PredictOptions)), given, events)

    def answers(self, data: Data, spec: WindowSpec, options: BatchOptions, events: bool) -> Iterator[pl.DataFrame]:
        """`predict_chunks`, for data that the predictor has read."""
        if not options.cluster:
            return self.predictor.predict(data, spec, bool(options.hop), events)
        from sensilla.cluster import ray_data

        return ray_data.predict(self.predictor, options.cluster, data, spec, bool(options.hop), events)

    def run(self, array: NDArray[Any]) -> Outputs:
        """The graph's outputs for an array, as arrays: `predict` without the cost of a frame."""
        return self.predictor.run_array(np.asarray(array))

    def stream(self, **options: Any) -> "Stream":
        """Keeps state between pushes of live samples, for one stream or many."""
        from sensilla.runtime.live.stream import Stream

        return Stream(self.predictor, StreamOptions.of(options))

    def evaluate(self, data: Any, by: str | None = None, stress: bool = False, **options: Any) -> Report:
        """Scores the model on labelled data, with a row for each value of the column `by`.

        `stress` adds curves of the score under sensor faults and under perturbations that are meant to mislead.
        """
        from sensilla.audit.stress import stressed
        from sensilla.workflow.score import evaluate

        return evaluate(self.predictor, data, PredictOptions.of(options), by, stressed if stress else None)

    def suggest(self, data: Any, **options: Any) -> pl.DataFrame:
        """The stretches most worth labelling, as a labels table whose target is empty."""
        from sensilla.workflow.suggest import suggest

        return suggest(self.predictor, data, SuggestOptions.of(options))

    def update(self, data: Any = None, **options: Any) -> "Model":
        """A model that has learned `data` too. One that is worse on held-out data is refused."""
        return update_model(self, data, options)

    def learn(self, data: Any = None, **options: Any) -> "Model":
        """`update` in place, which returns this model. Its file stays as it is, and so does the model if refused."""
        learned = self.update(data, **options)
        self.predictor, self.report = learned.predictor, learned.report
        return self

    def compress(self, data: Any, **options: Any) -> "Model":
        """A smaller model, scored on the part of `data` that this one never saw."""
        return compress_model(self, data, options)

    def export(self, folder: str | os.PathLike[str], data: Any = None, **options: Any) -> dict[str, Any]:
        """Writes the model `to` onnx, c or tflite, with test vectors: from `data`, if there is any."""
        from sensilla.workflow.export import export

        with in_full():
            return export(self.predictor, data, ExportOptions.of(options), Path(folder), self.path or "MODEL")

    def serve(self, **options: Any) -> "Service":
        """Starts the live service on threads of its own. Close it, or use it with `with`. `--from` is `sources`."""
        from sensilla.serve.service import Service

        given = ServeOptions.of(options)
        if not given.store:
            given = given.model_copy(update={"store": f"{(self.path or 'model').removesuffix('.sensilla')}.db"})
        return Service(*self._packed(), given, load(given.shadow)._packed() if given.shadow else None)

    def _packed(self) -> tuple[bytes, str]:
        """Its file's bytes and name."""
        self.predictor.file.write(stream := io.BytesIO(), self.report.summary)
        return stream.getvalue(), Path(self.path or "model").name

    def save(self, path: str | os.PathLike[str]) -> None:
        self.predictor.file.save(Path(path), self.report.summary)

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.predictor.file, self.report)

    def __repr__(self) -> str:
        task = self.predictor.file.manifest.task
        return f"<sensilla model: {task} {self.predictor.task.target or ''} from {', '.join(self.channels)}>"


def read(data: Any, **options: Any) -> Data:
    """Reads files, folders, globs or patterns, a polars or pandas frame, or arrays."""
    return reader.read(data, ReadOptions.of(options))


def replay(data: Any, **options: Any) -> dict[str, Any]:
    """Plays recordings `to` a URL as live devices, and returns how much it played."""
    from sensilla.serve import replay as player

    given = ReplayOptions.of(options)
    return player.replay(reader.read(data, given.narrowed(ReadOptions)), given)


def fit(data: Any, **options: Any) -> Model:
    """Splits, trains, calibrates and scores.

    `data`, `test_data`, `unlabelled` and `old` take whatever `read` takes or returns. `network` also takes a torch
    module, and `from_` a model or its path.
    """
    return fit_model(data, options)


def fit_model(
    data: Any, keywords: dict[str, Any], hold_out: bool = True, spent: float = 0.0, path: Path | None = None
) -> Model:
    """`fit`, for callers that keep no test side, have `spent` some of the budget, or save before checkpoints go."""
    keywords = dict(keywords)
    module = keywords.pop("network") if callable(keywords.get("network")) else None
    objects, start = _objects(keywords, "test_data", "unlabelled", "old"), _objects(keywords, "from", "from_", "start")
    options = FitOptions.of(keywords)
    deadline, source = _deadline(options, spent), next(iter(start.values()), None)
    with rare_collections(), in_full():
        from sensilla.cluster import sites  # brings torch in, on the budget's clock
        from sensilla.search.flow import answer
        from sensilla.workflow.extras import Sources
        from sensilla.workflow.question import ask

        sources = Sources(**objects, start=None if source is None else _trainable(source).file)
        with sites.opened(options) as (site, runner):
            model = Model(*answer(ask(data, options, module, sources, hold_out), deadline, site, runner))
            if path:
                model.save(path)
    return model


def update_model(model: Model, data: Any, keywords: dict[str, Any], spent: float = 0.0) -> Model:
    objects = _objects(keywords := dict(keywords), "test_data", "old")
    options = UpdateOptions.of(keywords)
    deadline = _deadline(options, spent)
    with rare_collections(), in_full():
        from sensilla.online.flow import update
        from sensilla.workflow.extras import Sources

        return Model(*update(_trainable(model), model.report, data, options, Sources(**objects), deadline))


def _objects(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    """Takes out the options that may be frames or models, and returns those that were given."""
    found = {name: keywords.pop(name, None) for name in names}
    return {name: own for name, own in found.items() if own is not None and not (isinstance(own, list) and not own)}


def _trainable(model: Any) -> Predictor:
    model = model if isinstance(model, Model) else load(model)
    if "compression" in model.report.summary:
        raise SensillaError("a compressed model cannot learn on. Start from its original, and compress the result.")
    return model.predictor


def compress_model(model: Model, data: Any, keywords: dict[str, Any], spent: float = 0.0) -> Model:
    keywords = dict(keywords)
    test_source = keywords.pop("test_data", None)
    options = CompressOptions.of(keywords)
    deadline = _deadline(options, spent)
    with rare_collections(), in_full():
        from sensilla.compress.flow import compress

        return Model(*compress(model.predictor, model.report, data, options, deadline, test_source))


def _deadline(options: LearnOptions | UpdateOptions, spent: float) -> Deadline:
    return Deadline.after((seconds(options.budget, "--budget") if options.budget else math.inf) - spent)


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a model file and checks it."""
    file, summary = modelfile.load(Path(path))
    model = Model(Predictor.of(file, path), Report(summary))
    model.path = os.fspath(path)
    return model


def _opened(file: modelfile.ModelFile, report: Report) -> Model:
    return Model(Predictor(file), report)
