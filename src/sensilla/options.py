"""Every option, declared once for the command line, TOML files and Python."""

import atexit
import csv
import io
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sensilla.errors import SensillaError, unknown

SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
USUAL_SHARE = 0.5
Options = TypeVar("Options", bound="Settings")
Layout = Literal["series", "table", "cases", "transposed", "long"]


def names(text: str | None) -> list[str]:
    """The items of a comma-separated option. Double quotes protect a name that holds a comma."""
    return [name.strip() for name in next(csv.reader([text or ""], skipinitialspace=True), []) if name.strip()]


def joined(value: Any) -> Any:
    """The inverse of `names`, for a list given in Python or TOML."""
    if not isinstance(value, list | tuple):
        return value
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(value)
    return line.getvalue() or None


def _listed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [_path_as_text(item) for item in items]


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(own, str) for own in value)


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _saved(value: Any) -> Any:
    """A frame as a file, which lasts as long as the process."""
    if not hasattr(value, "columns"):
        return _path_as_text(value)
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    if hasattr(value, "write_parquet"):
        value.write_parquet(path := os.path.join(folder, "labels.parquet"))
    else:
        value.to_csv(path := os.path.join(folder, "labels.csv"), index=False)
    return path


def seconds(text: str, option: str) -> float:
    """A duration such as `2.5s` or `5m`. A bare number is seconds."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zµ]*)\s*", text.lower())
    if not match or (match[2] or "s") not in SECONDS or not float(match[1]):
        raise SensillaError(f"{option} {text!r} is not a length of time. Write it like 500ms, 2.5s, 5m or 1h.")
    return float(match[1]) * SECONDS[match[2] or "s"]


def samples(text: str, rate: float | None, option: str) -> int:
    """A length given as a number of samples or as a duration."""
    if not re.search("[a-zA-Z]", text):
        if not text.strip().isdecimal() or not int(text):
            raise SensillaError(f"{option} {text!r} must be a whole number of samples from 1, or a time like 2.5s.")
        return int(text)
    duration = seconds(text, option)
    if rate is None:
        raise SensillaError(f"{option} {text} is a duration, but the sampling rate is unknown. Give --rate or --time.")
    if round(duration * rate) < 1:
        raise SensillaError(f"{option} {text} is less than one sample at {rate:g} Hz.")
    return round(duration * rate)


def alarm_rate(text: str) -> tuple[float, bool]:
    """`--false-alarms` as a share, or as a number per second. The flag says that it is the latter."""
    periods = {"s": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
    periods |= {"week": 7 * 86400, "month": 30 * 86400, "year": 365 * 86400}
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%|/\s*([a-z]+))?\s*", text.lower())
    if match and match[3] in periods and float(match[1]):
        return float(match[1]) / periods[match[3]], True
    if match and not match[3] and 0 < (share := float(match[1]) / (100 if match[2] else 1)) <= 0.5:
        return share, False
    raise SensillaError(f"--false-alarms {text!r} must be a share of up to 50%, such as 1%, or a count such as 2/day.")


Names = Annotated[str | None, BeforeValidator(joined)]
Repeated = Annotated[list[str], BeforeValidator(_listed)]
Networks = Annotated[str, BeforeValidator(lambda own: ",".join(own) if _are_names(own) else own)]
Word = Annotated[str | None, BeforeValidator(lambda own: own and str(own).strip().lower().replace("-", "_"))]
CLUSTER = "The address of a Ray cluster to work on, as HOST:PORT or auto."
STRATEGY = "A name from 'sensilla list strategies', with settings: mmd:weight=2. Default: one that suits what is given."
File = Annotated[str | None, BeforeValidator(_path_as_text)]


def _option(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    def narrowed(self, kind: type[Options]) -> Options:
        """Those that were given, of the options that another command has too."""
        return kind.of(self.model_dump(include=set(kind.model_fields), exclude_unset=True))

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Validates Python keywords or TOML keys, with errors in the product's words."""
        # `from` is a name on the command line and in TOML, which Python does not allow.
        aliases = {
            key: own.alias for name, own in cls.model_fields.items() for key in (name, f"{own.alias}_") if own.alias
        }
        try:
            return cls.model_validate({aliases.get(key, key.replace("-", "_")): own for key, own in keywords.items()})
        except ValidationError as error:
            raise option_error(error, [own.alias or name for name, own in cls.model_fields.items()]) from None


class ReadOptions(Settings):
    """How to read and name the data."""

    target: Names = _option("The column to learn, or several as a,b,c.")
    group: str | None = _option("The column of what must be new at test time: a subject, a machine.")
    per: str | None = _option("For anomaly: a column of machines that each get their own normal and threshold.")
    channels: Names = _option("Inputs to use, as a,b,c. Wildcards work. Default: the measured columns.")
    ignore: Names = _option("Columns to leave out of the inputs. Wildcards work.")
    query: str | None = _option("The SQL query, for data in a database.")
    columns: Names = _option("Names for a file with no header; otherwise c1, c2, ...")
    rename: Repeated = _option("OLD=NEW: another name for a column. Repeat for more.", [])
    layout: Layout | None = _option(
        "What a row is: a moment, an independent example, a case, a channel or one reading."
    )
    time: Names = _option("The time column, or a date column and a time column.")
    rate: str | None = _option("Samples per second, or a column that holds it.")
    timezone: str | None = _option("The zone of time stamps that have no offset, such as Europe/Berlin.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = _option("How to read a date such as 01/02/03.")
    series: Names = _option("Columns that tell the recordings inside one file apart.")
    labels: Annotated[str | None, BeforeValidator(_saved)] = _option(
        "A table joined on shared columns; with start and end, it labels intervals."
    )
    label_columns: Names = _option("Names for a labels file with no header.")
    label_unit: Literal["rows", "time"] | None = _option("What start and end are in a labels file, if that is unclear.")
    define: Repeated = _option('A new column, by SQL: "hot = temp > 80". Repeat for more.', [])
    where: str | None = _option("Keep the rows that match this SQL condition.")
    missing: Repeated = _option("VALUE or COL=VALUE: a code for 'no reading'. Repeat for more.", [])

    def reading_keywords(self) -> dict[str, Any]:
        """The reading options that differ from their defaults, without those that a subclass adds."""
        return self.model_dump(include=set(ReadOptions.model_fields), exclude_defaults=True)


def option_error(error: ValidationError, known: list[str]) -> SensillaError:
    problem = error.errors()[0]
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return unknown("option", name, known)
    return SensillaError(f"--{name.replace('_', '-')} {problem['input']!r}: {problem['msg'].lower()}.")


class PredictOptions(ReadOptions):
    """How to cut data for a model. Reading options replace those that the model remembers."""

    hop: str | None = _option("The step between windows: samples, or a duration such as 1s.")
    at: str | None = _option("A SQL condition for the instants to classify, such as heartbeats.")
    machine: str | None = _option("For a model fitted with --per: whose data this is, if no column says.")
    remaining: File = _option("For rul: a file or a column with the life left after each series' last row.")


class BatchOptions(PredictOptions):
    """How to run a model over data. Reading options replace those that the model remembers."""

    cluster: str | None = _option(CLUSTER)


class StreamOptions(PredictOptions):
    """How to run a model over live samples."""

    patience: int = _option("How many samples wait for any that come late.", 0, ge=0, le=4096)


class LearnOptions(PredictOptions):
    """How to split the data, and what training may use."""

    test: str | None = _option("A SQL condition for the rows to score on. Default: whole groups are drawn.")
    test_data: Repeated = _option("Other files to score on. Repeat for more.", [])
    valid: str | None = _option("A SQL condition for the rows to validate on. Default: each fold in turn.")
    train: str | None = _option("A SQL condition for the rows to learn from. Default: the rest.")
    budget: str | None = _option("A cap on the whole command, such as 30s or 5m.")
    device: str | None = _option(
        "cpu, cuda, cuda:1 or mps; for fit, also several: cuda:0,cuda:1. Default: the best one."
    )
    seed: int = _option("Without --budget, the same seed gives the same model.", 0, ge=0, lt=2**32)


class Limits(LearnOptions):
    max_size: str | None = _option("The most that the graph with its weights may take, such as 64kB.")
    max_latency: str | None = _option("The most that one window may take on one core here, such as 50us.")


class FitOptions(Limits):
    """What to learn, and how."""

    window: str | None = _option("The length of one example: samples, or a duration such as 2.5s.")
    task: str | None = _option("What to learn. Default: inferred from the target.")
    horizon: str | None = _option("For forecast: how far ahead, in samples or as a duration.")
    known: Names = _option("For forecast: inputs whose future is known.")
    quantiles: Names = _option("For forecast: further quantiles to give, such as 0.25,0.75.")
    cap: float | None = _option("For rul: the largest life to predict.", gt=0)
    gap: str | None = _option("For impute: the length of gap to score on. It learns those up to twice as long.")
    active: str | None = _option("A SQL condition for when the machine runs. Other rows are idle.")
    false_alarms: str | None = _option("Sets the alarm threshold: a share such as 1%, or a count such as 2/day.")
    positive: str | None = _option("The class that should raise an alarm.")
    refit: bool = _option("After scoring, train again on everything.", False)
    network: Networks = _option(
        "A name from 'sensilla list networks', with settings: cnn:width=48. Several, as a,b,c, are compared.", "auto"
    )
    folds: int | None = _option("Cross-validate by group, with this many folds.", ge=2, le=100)
    search: bool = _option("Search networks, shapes, windows and training settings, within --budget.", False)
    trials: int | None = _option("The most trials of a search. Default: 20, or as many as --budget allows.", gt=0)
    strategy: str | None = _option(STRATEGY)
    start: File = _option("A model to start from. It gives the network, the window and the rate.", alias="from")
    unlabelled: Repeated = _option("More data, with no labels, or from the new machine. Repeat for more.", [])
    old: Repeated = _option("Labelled data from other machines or times, to learn from too. Repeat for more.", [])
    also: Names = _option("Further targets, which help to train the encoder and are not predicted.")
    epochs: float | None = _option("Passes over the training data. Default: set by the network.", gt=0, le=1e6)
    optimiser: Word = _option("adamw, adam, nadam, rmsprop, adagrad or sgd. Default: adamw.")
    schedule: Word = _option("How the learning rate falls: linear, cosine, exponential, step or constant.")
    learning_rate: float | None = _option("Its peak. Default: set by the network.", gt=0, le=100)
    weight_decay: float | None = _option("Default: set by the network.", ge=0, le=100)
    batch: int | None = _option("Examples in a step. Default: set by the network.", ge=2, le=2**16)
    loss: Word = _option("For classes: cross_entropy, focal or weighted. For quantities: squared, absolute or huber.")
    logs: File = _option("A folder for TensorBoard's logs.")
    checkpoints: File = _option(
        "A folder from which a killed fit goes on. Default: the model's name with .checkpoints."
    )
    checkpoint_every: str = _option("The time between checkpoints.", "30s")
    cluster: str | None = _option(CLUSTER)


def _usual_share(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d+\.?\d*%", value):
        return float(value[:-1]) / 100
    return USUAL_SHARE if value is True else value or None


Share = Annotated[float | None, BeforeValidator(_usual_share)]
MAX_DROP = _option("The most that a score may lose: points of a share, or a share of an error.", "3%")


class CompressOptions(Limits):
    """How to make a model smaller. With no method, the limits choose; with neither, it is --int8."""

    int8: bool = _option("Round to 8 bits, with training where that loses too much.", False)
    prune: Share = _option("Remove whole channels, up to this share of the weights. Alone: 0.5.", gt=0, lt=1)
    low_rank: Share = _option("Factorise layers, saving this share of their weights. Alone: 0.5.", gt=0, lt=1)
    tensor_train: Share = _option("The same, as tensor trains.", gt=0, lt=1)
    distill: bool = _option("Teach one small network to answer as the model does.", False)
    network: str | None = _option("The network to distil into, such as cnn:width=16.")
    max_drop: str = MAX_DROP
    effort: float = _option("A factor on the steps of training.", 1.0, gt=0, le=1000)


def _same(name: str, kind: type[Settings] = PredictOptions) -> Any:
    return kind.model_fields[name]


class UpdateOptions(PredictOptions):
    """What a model is to learn, and what that may cost. Data with no labels is learned from too."""

    strategy: str | None = _option(STRATEGY)
    old: Repeated = _option("The data that the model was fitted on: to replay, and to check on. Repeat for more.", [])
    store: File = _option("A service's store, whose operators' corrections are learned: a file or a URL.")
    feedback: str | None = _option("In place of labels, a column that says whether the model's answer was right.")
    train: str | None = _option("A SQL condition for the rows to learn from. Default: the rest.")
    test: str | None = _option("A SQL condition for rows to score on and never learn. Default: test, then train.")
    test_data: Repeated = _same("test_data", LearnOptions)
    fade: str | None = _option("After this much new data, older data counts half: examples, or a duration such as 2h.")
    evict: Literal["error", "density"] | None = _option(
        "On drift, drop the old data that the new contradicts (error), or all that it crowds (density)."
    )
    max_drop: str = _option("The most that the score on held-out data may fall.", "1%")
    max_forgetting: str = _option("The most that it may fall on old classes and old data.", "3%")
    budget: str | None = _same("budget", LearnOptions)
    device: str | None = _option("cpu, cuda, cuda:1 or mps. Default: the best one.")
    seed: int = _same("seed", LearnOptions)


class SuggestOptions(PredictOptions):
    """What to ask labels for. Rows that have a label are passed over."""

    count: int = _option("How many stretches.", 20, gt=0, le=1000)
    length: str | None = _option("Of each: samples, or a duration such as 5s. Default: two windows.")


class ExportOptions(PredictOptions):
    """Where the model is to run. Reading options are for the data, if any is given."""

    to: Literal["onnx", "c", "tflite"] = _option("The kind of export.", "onnx")
    name: str = _option("For the files, and in C for every name.", "model")
    test_data: Repeated = _option("For tflite: other files to score on. Repeat for more.", [])
    max_drop: str = MAX_DROP


class ServeOptions(Settings):
    """Where samples come from and where decisions go. In a URL, ${NAME} is a variable of the environment."""

    sources: Repeated = _option(
        "A URL to take samples from: mqtt://host/plant/{device}. Repeat for more.", [], alias="from"
    )
    to: Repeated = _option("A URL to send decisions to. Repeat for more.", [])
    alarms: Repeated = _option("A URL to send alarms to, such as a webhook. Repeat for more.", [])
    shadow: File = _option("A second model, whose decisions are stored and compared but not sent.")
    store: File = _option("An SQLite file, or a postgresql:// URL. Default: the model's name with .db.")
    keep: str = _option("How long the store keeps decisions that were delivered, and alarms that ended.", "7d")
    max_decisions: int = _option("The most decisions that it keeps, apart from any not yet delivered.", 5_000_000, gt=0)
    host: str = _option("The address to listen on. Any but loopback needs a token.", "127.0.0.1")
    port: int = _option("The port for HTTP; 0 picks a free one.", 8000, ge=0, lt=2**16)
    token_file: File = _option("A file with the token that requests must bear. Default: $SENSILLA_TOKEN.")
    tls_cert: File = _option("A certificate, for HTTPS.")
    tls_key: File = _option("Its key, unless the same file holds it.")
    tls_ca: File = _option("An authority that must have signed each client's certificate.")
    max_devices: int = _option("Past this, a new device replaces a silent one or is refused.", 5000, gt=0)
    batching: str | None = _option("The time between batches when many messages come. Default: 100ms to 200ms.")
    lateness: str = _option("How long samples wait for a late message, or for another channel.", "2s")
    silence: str | None = _option("When a device has no_data. Default: 10s, or three of its usual waits.")
    hop: str | None = _same("hop")
    rate: str | None = _option("Samples per second, for devices that send no times. Default: the model's.")
    machine: str | None = _option("For a model fitted with --per: whose data this is. Default: the device's name.")
    time: Names = _option("The field that holds the time, if it is not named like one.")
    timezone: str | None = _same("timezone")
    rename: Repeated = _same("rename")
    define: Repeated = _same("define")
    missing: Repeated = _same("missing")


class ReplayOptions(ReadOptions):
    """Where to play recordings, and how quickly."""

    to: str | None = _option("The URL to play to. With {device} in it, each recording is a device.")
    speed: float = _option("A factor on real time; 0 is as fast as it goes.", 1.0, ge=0)
    batch: int | None = _option("Samples in a message. Default: a fifth of a second's, up to 1,000.", gt=0, le=10_000)
    now: bool = _option("Stamp the samples as if the recording began now.", False)
    loop: bool = _option("Start again at the end, until stopped.", False)
