"""The commands. Each imports what it needs, so that `predict` starts quickly."""

import os
import sys
import time
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import sensilla
from sensilla.cli.show import result, say
from sensilla.errors import SensillaError, count
from sensilla.files import check_writable, replacing
from sensilla.options import (
    BatchOptions,
    CompressOptions,
    ExportOptions,
    FitOptions,
    PredictOptions,
    ReadOptions,
    ReplayOptions,
    ServeOptions,
    Settings,
    SuggestOptions,
    UpdateOptions,
)

app = App(
    name="sensilla",
    help="From raw sensor recordings to a deep model that is scored honestly. Start with 'sensilla demo'.",
    version=sensilla.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=lambda value: str(value) if value else None),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Sources = Annotated[
    str, Parameter(name="DATA", help="Files, folders, globs or patterns such as 'data/{fault}_{load}.mat'.")
]
ModelPath = Annotated[Path, Parameter(help="A .sensilla file.")]
NewModel = Annotated[Path | None, Parameter(alias="-o", help="The model file to write. The report goes beside it.")]
Config = Annotated[
    Path | None, Parameter(help="A TOML file whose keys are these options, and 'data'. Typed options win.")
]
Json = Annotated[bool | None, Parameter(help="Print one JSON document and nothing else.")]
Flat = Parameter(name="*")


@app.command(sort_key=1)
def inspect(
    *data: Sources,
    options: Annotated[ReadOptions | None, Flat] = None,
    plot: Annotated[
        list[Path] | None, Parameter(consume_multiple=(0, 1), help="Draw it, in this HTML file or inspect.html.")
    ] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Show what was read: recordings, channels, units, rate, gaps and labels."""
    from sensilla.workflow.inspect import describe

    keywords, own = _settings(config, options, data=data, json=json, plot=plot[0] if plot else plot is not None)
    page = _page_path(own["plot"], "--plot")
    recordings = sensilla.read(own["data"], **keywords)
    summary = describe(recordings)
    result("inspect.txt", summary, own["json"])
    if page and summary["channels"]:
        from sensilla.report.page import render_recordings

        with replacing(page) as stream:
            stream.write(render_recordings(recordings, [channel["name"] for channel in summary["channels"]]).encode())
        say(f"Wrote {page}")


@app.command(sort_key=2)
def fit(
    *data: Sources,
    output: NewModel = None,
    options: Annotated[FitOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Train, calibrate and score a model on held-out data."""
    started = time.process_time()  # starting Python counts towards --budget too
    keywords, own = _settings(config, options, data=data, json=json, output=output)
    path, page = _model_paths(own["output"])
    if start := keywords.pop("start", None) or keywords.get("from"):
        keywords["from"] = _original(Path(start), path)
    keywords.setdefault("checkpoints", path.with_name(f"{path.name.removesuffix('.sensilla')}.checkpoints"))

    from sensilla.api import fit_model

    _report(fit_model(own["data"], keywords, spent=started, path=path), path, page, own["json"])


@app.command(sort_key=3)
def predict(
    model: ModelPath,
    /,
    *data: Sources,
    output: Annotated[
        Path | None, Parameter(alias="-o", help="A .csv, .parquet or .jsonl file. Default: CSV on standard output.")
    ] = None,
    events: Annotated[
        bool | None, Parameter(help="Merge runs of one decision into a start, an end and a duration.")
    ] = None,
    options: Annotated[BatchOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Write a row of answers for each window, case or sample."""
    from sensilla.runtime import output as writer

    keywords, own = _settings(config, options, data=data, json=json, output=output, events=events)
    path = own["output"] and Path(own["output"])
    if path:
        writer.check_destination(path)
    loaded, given = sensilla.load(model), BatchOptions.of(keywords)
    recordings, spec = loaded.predictor.read(own["data"], given.narrowed(PredictOptions))
    _check_not_data(path, [*own["data"], *recordings.short_files])
    answers = loaded.answers(recordings, spec, given, bool(own["events"]))
    if path:
        writer.write(answers, path)
    else:
        sys.stdout.writelines(writer.as_json(answers) if own["json"] else writer.as_csv(answers))


@app.command(sort_key=4)
def evaluate(
    model: ModelPath,
    /,
    *data: Sources,
    by: Annotated[
        str | None, Parameter(help="A column with a score for each of its values. Default: the group.")
    ] = None,
    stress: Annotated[
        bool | None, Parameter(help="Also score it under sensor faults, and under perturbations meant to mislead it.")
    ] = None,
    output: Annotated[Path | None, Parameter(alias="-o", help="An HTML file for the report.")] = None,
    options: Annotated[PredictOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Score a model on labelled data, apart from what it was trained on."""
    keywords, own = _settings(config, options, data=data, json=json, output=output, by=by, stress=stress)
    page = _page_path(own["output"], "-o")
    report = sensilla.load(model).evaluate(own["data"], by=own["by"], stress=bool(own["stress"]), **keywords)
    result("report.txt", report.summary, own["json"])
    if page:
        report.save(page)


@app.command(sort_key=5)
def suggest(
    model: ModelPath,
    /,
    *data: Sources,
    output: Annotated[
        Path | None, Parameter(alias="-o", help="A new .csv file to fill in. Default: standard output.")
    ] = None,
    options: Annotated[SuggestOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """List the stretches most worth labelling, as a labels file to fill in."""
    from sensilla.runtime import output as writer

    keywords, own = _settings(config, options, data=data, json=json, output=output)
    if path := own["output"] and Path(own["output"]):
        writer.check_destination(path)
        if path.is_file() and path.stat().st_size:
            raise SensillaError(f"-o {path} exists, and may hold labels that would be lost. Choose another name.")
    found = (loaded := sensilla.load(model)).suggest(own["data"], **keywords)
    if not path:
        sys.stdout.writelines(writer.as_json([found]) if own["json"] else writer.as_csv([found]))
        return
    writer.write([found], path)
    say(
        f"Wrote {path}. Fill in its column {loaded.outputs['target']}, and give it to update or fit --from as --labels."
    )


@app.command(sort_key=6)
def update(
    model: ModelPath,
    /,
    *data: Sources,
    output: NewModel = None,
    options: Annotated[UpdateOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Learn from new data, new classes or operators' corrections, without forgetting the old."""
    started = time.process_time()
    keywords, own = _settings(config, options, needs_data=False, data=data, json=json, output=output)
    path, page = _model_paths(own["output"])
    original = _original(model, path)

    from sensilla.api import update_model

    updated = update_model(original, own["data"] or None, keywords, spent=started)
    updated.save(path)
    _report(updated, path, page, own["json"])


@app.command(sort_key=7)
def compress(
    model: ModelPath,
    /,
    *data: Sources,
    output: NewModel = None,
    options: Annotated[CompressOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Make a model smaller and quicker, and score it on the data that it never saw."""
    started = time.process_time()
    keywords, own = _settings(config, options, data=data, json=json, output=output)
    path, page = _model_paths(own["output"])
    original = _original(model, path)

    from sensilla.api import compress_model

    smaller = compress_model(original, own["data"], keywords, spent=started)
    smaller.save(path)
    _report(smaller, path, page, own["json"])


@app.command(sort_key=8)
def export(
    model: ModelPath,
    /,
    *data: Annotated[str, Parameter(name="DATA", help="For real test vectors. tflite needs it, to round and score.")],
    output: Annotated[Path | None, Parameter(alias="-o", help="The folder to write to.")] = None,
    options: Annotated[ExportOptions | None, Flat] = None,
    json: Json = None,
    config: Config = None,
) -> None:
    """Write the model as ONNX, C or TFLite, with test vectors."""
    keywords, own = _settings(config, options, needs_data=False, data=data, json=json, output=output)
    if not own["output"]:
        raise SensillaError("say which folder to write to, such as -o firmware.")
    result("export.txt", sensilla.load(model).export(own["output"], own["data"], **keywords), own["json"])


@app.command(sort_key=9)
def serve(model: ModelPath, /, *, options: Annotated[ServeOptions | None, Flat] = None, config: Config = None) -> None:
    """Decide on live samples, with an HTTP API, a dashboard and a store."""
    from sensilla.cli.live import until_stopped

    keywords, _ = _settings(config, options, needs_data=False, data=None)
    until_stopped(sensilla.load(model).serve(**keywords), model)


@app.command(sort_key=10)
def replay(
    *data: Sources, options: Annotated[ReplayOptions | None, Flat] = None, json: Json = None, config: Config = None
) -> None:
    """Play recordings as live devices."""
    keywords, own = _settings(config, options, data=data, json=json)
    played = sensilla.replay(own["data"], **keywords)
    if own["json"]:
        result("", played, as_json=True)
    else:
        what = f"{count(played['samples'], 'sample')} of {count(played['devices'], 'device')}"
        say(f"Played {what} in {played['seconds']:.1f} s.")


@app.command(name="list", sort_key=11)
def catalogue(
    kind: Literal["networks", "tasks", "strategies", "formats"] | None = None, /, *, json: Json = None
) -> None:
    """Print the catalogue and what each part supports."""
    from sensilla.catalogue import KINDS, entries

    found = {own: entries(own) for own in ([kind] if kind else KINDS)}
    result("catalogue.txt", found if json else {"kinds": found}, bool(json))


def _settings(
    config: Path | None, options: Settings | None, needs_data: bool = True, **own: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The library's keywords and the command's own settings: as typed, or else from `--config`."""
    try:
        keywords = tomllib.loads(config.read_text("utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise SensillaError(f"--config {config}: {getattr(error, 'strerror', None) or error}.") from error
    keywords = {key.replace("-", "_"): value for key, value in keywords.items()}
    saved = {name: keywords.pop(name, None) for name in own}
    own = {name: value or saved[name] for name, value in own.items()}
    if needs_data and not own["data"]:
        raise SensillaError("name the data: a file, a folder, a glob or a pattern.")
    own["data"] = [own["data"]] if isinstance(own["data"], str) else own["data"]
    return keywords | (options.model_dump(exclude_unset=True) if options else {}), own


def _page_path(name: str | Path | bool | None, option: str) -> Path | None:
    if not name:
        return None
    path = Path("inspect.html" if name is True else name)
    if path.suffix.lower() not in (".html", ".htm"):
        raise SensillaError(f"{option} {path}: the page's name must end in .html.")
    check_writable(path)
    return path


def _model_paths(name: str | Path | None) -> tuple[Path, Path]:
    """For a model and its report."""
    if not name:
        raise SensillaError("say where to write the model, such as -o model.sensilla.")
    check_writable(path := Path(name))
    if path.is_file() and path.stat().st_size and path.suffix != ".sensilla":
        raise SensillaError(f"-o {path} exists and may be data. Choose another name, or one that ends in .sensilla.")
    check_writable(page := path.with_name(f"{path.name.removesuffix('.sensilla')}.report.html"))
    return path, page


def _original(model: Path, output: Path) -> "sensilla.Model":
    original = sensilla.load(model)
    if output.exists() and output.samefile(model):
        raise SensillaError(f"-o {output} is the original model, which would be lost. Choose another name.")
    return original


def _check_not_data(path: Path | None, sources: Iterable[str | None]) -> None:
    if path and path.exists() and any(path.samefile(name) for name in sources if name and os.path.exists(name)):
        raise SensillaError(f"-o {path} is one of the data files, which would be lost. Choose another name.")


def _report(model: "sensilla.Model", path: Path, page: Path, as_json: bool) -> None:
    model.report.save(page)
    result("report.txt", model.report.summary, as_json)
    if not as_json:
        say(f"\nWrote {path} and {page}")
