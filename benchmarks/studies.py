"""The studies of `suites/strategies.py`. Each gives, for one seed, rows of figures by name."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import polars as pl

import sensilla
from benchmarks.harness import Bench, Table
from sensilla import Model

Rows = Iterator[tuple[str, list[float | None]]]
Study = Callable[[Path, int], Rows]
Studies = dict[str, tuple[Study, list[str]]]  # each with its table's header
HAPT_TEST = (2, 4, 9, 10, 12, 13, 18, 20, 24)
WORN = {"group": "subject", "rate": 50, "window": 128, "hop": 64}
WATCH = WORN | {"target": "exercise", "series": "recording"}
HAPT = WORN | {"target": "activity", "series": "run", "test": f"subject in {HAPT_TEST}"}
CWRU = {"channels": "*DE_time", "rate": 12000, "target": "fault", "where": "fault != 'Normal'"}
ANY = {"max_drop": "100%", "max_forgetting": "100%"}  # so that a loss is measured, not refused
IS_TESTED = pl.col("subject").is_in(HAPT_TEST)


def accuracy(model: Model) -> float:
    return model.report["test"]["accuracy"]


def plain(model: Model) -> float:
    return model.report["strategy"]["rivals"]["plain training"]


def watch(data: Path) -> pl.DataFrame:
    return pl.read_csv(data / "watch_exercises/watch.csv.gz")


def intervals(data: Path) -> pl.DataFrame:
    names = ["run", "subject", "activity", "start", "end"]
    found = pl.read_csv(data / "hapt/RawData/labels.txt", separator=" ", has_header=False, new_columns=names)
    return found.filter(pl.col("activity") <= 6)


def hapt(data: Path, labels: pl.DataFrame | None = None) -> pl.DataFrame:
    if labels is not None:
        labels.write_csv("all.csv")
    pattern = f"{data}/hapt/RawData/{{sensor}}_exp{{run}}_user{{subject}}.txt.gz"
    return sensilla.read(pattern, columns="x,y,z", labels=None if labels is None else "all.csv").table.drop(
        "file", "row"
    )


def drawn(labels: pl.DataFrame, each: int, seed: int) -> pl.DataFrame:
    """In random order, but with so many of each class first."""
    return labels.sample(fraction=1, shuffle=True, seed=seed).sort(
        pl.int_range(pl.len()).over("activity") >= each, maintain_order=True
    )


def few_labels(data: Path, seed: int) -> Rows:
    signals, labels = hapt(data), intervals(data)
    known = drawn(labels.filter(~IS_TESTED), 1, seed)
    pl.concat([known.head(max(6, round(0.02 * len(known)))), labels.filter(IS_TESTED)]).write_csv("few.csv")
    fit = partial(sensilla.fit, signals, labels="few.csv", seed=seed, **HAPT)
    model = fit(unlabelled=signals)
    yield "Default `fit`", [plain(model)]
    yield "**Default with `--unlabelled`**: `pseudo_labels`", [accuracy(model)]
    yield "`cnn`", [accuracy(fit(network="cnn"))]
    yield "`cnn`, with at least as many steps as those below", [accuracy(fit(network="cnn", epochs=600))]
    for name in ["pseudo_labels", "mean_teacher", "contrastive", "masked"]:
        yield f"`cnn`, `{name}`", [accuracy(fit(network="cnn", unlabelled=signals, strategy=name))]


def new_load(data: Path, seed: int) -> Rows:
    files, later = f"{data}/cwru/{{fault}}_{{load}}.mat", "load = 3 and row > 61440"
    fit = partial(sensilla.fit, files, train="load = 0", test=later, window=1024, hop=1024, seed=seed, **CWRU)
    adapt = partial(fit, from_=(cnn := fit(network="cnn")), unlabelled=f"{data}/cwru/{{fault}}_3.mat")
    yield "Default `fit`", [accuracy(fit())]
    yield "`cnn`", [accuracy(cnn)]
    yield "`cnn`, trained on with no new data", [accuracy(fit(from_=cnn))]
    yield "**Default with `--from` and `--unlabelled`**: `pseudo_labels`", [accuracy(adapt())]
    for name in ["mmd", "coral", "dann", "adabn", "reconstruction", "importance"]:
        yield f"`{name}`", [accuracy(adapt(strategy=name))]
    for name in ["clusters", "adabn"]:
        yield f"`update`, `{name}`", [accuracy(cnn.update(files, where="load = 3", test=later, strategy=name, **ANY))]


def new_wearer(data: Path, seed: int) -> Rows:
    everyone = watch(data).with_columns(place=pl.int_range(pl.len()).over("recording"))
    old, new = (
        own.drop("place", "side")
        for own in (everyone.filter(pl.col("subject") < 8), everyone.filter(pl.col("subject") >= 8))
    )
    model, sides = (
        sensilla.fit(pl.concat([old, new]), test="subject >= 8", seed=seed, **WATCH),
        {"train": "row <= 500", "test": "row > 628"},
    )
    each = [model.update(new.filter(subject=own), seed=seed, **sides, **ANY).report for own in (8, 9, 10)]
    checks = pl.DataFrame([own["update"]["checks"]["held-out data"] for own in each])
    yield "The old model", [float(np.average(checks["before"], weights=checks["n"]))]
    yield (
        "**Default `update`**, for each subject alone: `memory`",
        [float(np.average(checks["after"], weights=checks["n"]))],
    )
    update = partial(model.update, seed=seed, **ANY)
    yield "`update`, `memory`", [accuracy(update(new, **sides))]
    for name in ["fine_tune", "ewc", "distill"]:
        yield f"`update`, `{name}`", [accuracy(update(new, strategy=name, **sides))]
    yield "`update --old`, `replay`", [accuracy(update(new, strategy="replay", old=old, **sides))]
    answers = model.predict(new).join(new.unique("recording").select("recording", "exercise"), on="recording")
    answers.select("recording", "start", "end", right=pl.col("prediction") == pl.col("exercise")).write_csv("said.csv")
    yield "`update --feedback`", [accuracy(update(new, labels="said.csv", feedback="right", **sides))]
    yield "`update` with no labels: `clusters`", [accuracy(update(new, strategy="clusters", **sides))]

    fit = partial(sensilla.fit, new, seed=seed, **WATCH | sides | {"group": None})
    tuned = fit(from_=model)
    yield "Default `fit` on the ten seconds alone", [plain(tuned)]
    yield "`fit --from`: `fine_tune`", [accuracy(tuned)]
    for name in ["freeze", "relations"]:
        yield f"`fit --from`, `{name}`", [accuracy(fit(from_=model, strategy=name))]
    phone = sensilla.fit(hapt(data, intervals(data)), seed=seed, **HAPT)
    yield "`fit --from` a model of `hapt`, with other classes and channels", [accuracy(fit(from_=phone))]
    for name in ["replay", "tradaboost", "joint", "joint:tie=0.01"]:
        yield f"`fit --old`, `{name}`", [accuracy(fit(old=old, strategy=name))]


def other_targets(data: Path, seed: int) -> Rows:
    fit = partial(sensilla.fit, watch(data), test="subject >= 8", network="cnn", also="side", seed=seed, **WATCH)
    yield "`cnn`", [plain(shared := fit())]
    yield "`--also side`: `joint`", [accuracy(shared)]
    yield "`--also side`, `joint:tie=0.01`", [accuracy(fit(strategy="joint:tie=0.01"))]


def new_classes(data: Path, seed: int) -> Rows:
    bearings = sensilla.read(f"{data}/cwru/{{fault}}_{{load}}.mat", **CWRU).table.drop("file", "row")
    problems: dict[str, tuple[pl.DataFrame, dict[str, Any]]] = {
        "watch_exercises": (watch(data).drop("side"), WATCH | {"test": "subject >= 8"}),
        "hapt": (hapt(data, intervals(data)), HAPT),
        "cwru": (
            bearings,
            {"target": "fault", "rate": 12000, "series": "fault,load", "test": "load > 0", "window": 1024, "hop": 1024},
        ),
    }
    for title, (table, options) in problems.items():
        target, is_tested = pl.col(options["target"]), pl.sql_expr(options["test"])
        classes = table[options["target"]].drop_nulls().unique().sort().sample(2, seed=seed).to_list()
        known = sensilla.fit(table, where=f"{options['target']} not in {tuple(classes)}", seed=seed, **options)
        update = partial(known.update, table, test=options["test"], seed=seed, **ANY)
        new = f"{options['target']} in {tuple(classes)} and not ({options['test']})"
        ways: dict[str, dict[str, Any]] = {"**Default `update`**": {}}
        if title == "watch_exercises":
            recordings = table.filter(target.is_in(classes), ~is_tested).unique("recording").sort("recording")
            five = recordings.sample(fraction=1, shuffle=True, seed=seed).group_by(target).head(5)["recording"]
            few = f"recording in {tuple(five)} and row between 257 and 384"
            old = table.filter(~target.is_in(classes), ~is_tested)
            ways |= {"Five windows of each, from five recordings": {"train": few}, "`--old`": {"old": old}}
            ways |= {"`--old`, `replay`": {"old": old, "strategy": "replay"}}
            ways |= {f"`{name}`": {"strategy": name} for name in ["fine_tune", "ewc", "distill"]}
        for name, way in ways.items():
            yield f"`{title}`: {name}", _old_and_new(known, update(**{"train": new} | way), classes)
        yield (
            f"`{title}`: default `fit` on all classes",
            _old_and_new(known, sensilla.fit(table, seed=seed, **options), classes),
        )


def _old_and_new(known: Model, model: Model, classes: list[Any]) -> list[float | None]:
    def recall(own: Model, is_new: bool) -> float:
        rows = [row for row in own.report["details"]["classes"] if (row["class"] in classes) == is_new and row["n"]]
        return float(np.average([row["recall"] for row in rows], weights=[row["n"] for row in rows]))

    return [recall(known, False), recall(model, False), recall(model, True)]


def suggestions(data: Path, seed: int) -> Rows:
    """The pool is the labelled stretches, and each is a recording, so that any suggestion has one right answer."""
    table = hapt(data, intervals(data)).with_columns(run=pl.struct("run", "activity").rle_id()).drop_nulls("activity")
    pool, test = table.filter(~IS_TESTED), table.filter(IS_TESTED)
    truth = pool.group_by("run", maintain_order=True).agg(pl.col("activity").first(), rows=pl.len())
    stretches = truth.with_columns(start=pl.int_ranges(1, pl.col("rows").cast(int) - 254, 256)).explode("start")
    stretches = drawn(stretches.drop_nulls().select("run", "start", "activity", end=pl.col("start") + 255), 2, seed)
    options = HAPT | {"test": None, "test_data": test, "labels": "chosen.csv", "seed": seed}

    def fitted(labels: pl.DataFrame) -> Model:
        tested = test.group_by("run").agg(pl.col("activity").first(), start=1, end=pl.len())
        pl.concat([labels, tested], how="diagonal_relaxed").write_csv("chosen.csv")
        return sensilla.fit(pool.drop("activity"), **options | {"test_data": test.drop("activity")})

    labels, scores = stretches.head(15), {}
    for count in (15, 30, 30, 30, 60, 60, 0):
        scores[len(labels)] = accuracy(model := fitted(labels))
        if count:
            asked = model.suggest(pool.drop("activity"), labels="chosen.csv", count=count).select("run", "start", "end")
            labels = asked.join(truth.drop("rows"), on="run")
    active = list(scores.values())
    for count, own in [(30, active[1]), (60, active[2]), (120, active[4]), (240, active[6]), (480, None)]:
        yield str(count), [accuracy(fitted(stretches.head(count))), own]


def moments(data: Path, seed: int) -> Rows:
    """Recordings of ten pieces of one subject's activities. In half of them, one piece is of going downstairs."""
    rng, table, pieces = np.random.default_rng(seed), hapt(data, intervals(data)), []
    for (subject,), own in table.drop_nulls("activity").group_by("subject", maintain_order=True):
        own = own.with_columns(piece=pl.struct("run", "activity").rle_id())
        own = own.with_columns(piece=pl.col("piece") * 100 + pl.int_range(pl.len()).over("piece") // 192)
        whole = [part for part in own.partition_by("piece") if len(part) == 192]
        events, others = ([part for part in whole if (part["activity"][0] == 3) == kind] for kind in (True, False))
        for number, chosen in enumerate(rng.permutation(len(others))[: len(others) // 10 * 10].reshape(-1, 10)):
            parts = [others[place] for place in chosen]
            if number % 2:
                parts[rng.integers(10)] = events[number % len(events)]
            pieces.append(pl.concat(parts).with_columns(run=subject * 100 + number, stairs=bool(number % 2)))
    bags = pl.concat(pieces).drop("piece")
    truth = bags.filter(IS_TESTED).select(
        "run", "stairs", event=pl.col("activity") == 3, start=pl.int_range(pl.len()).over("run") - 63
    )
    fit = partial(sensilla.fit, bags.drop("activity"), seed=seed, **HAPT | {"target": "stairs"})
    ways = {"Default `fit`": {}, "`mil`": {"strategy": "mil"}, "`cnn`": {"network": "cnn"}}
    ways |= {f"`cnn`, `{name}`": {"network": "cnn", "strategy": name} for name in ("mil", "mil:pool=attention")}
    for name, way in ways.items():
        answers = fit(**way).predict(bags.filter(IS_TESTED)).join(truth, on=["run", "start"])
        top = answers.sort("p_True").group_by("run").last()
        found = (
            2
            * (answers["prediction"] & answers["event"]).sum()
            / (answers["prediction"].sum() + answers["event"].sum())
        )
        yield name, [(top["prediction"] == top["stairs"]).mean(), top.filter("stairs")["event"].mean(), found]


def other_arm(data: Path, seed: int) -> Rows:
    table = watch(data)
    one, other = (table.filter(side=own).drop("side") for own in table["side"].unique().sort())
    model = sensilla.fit(one, seed=seed, **WATCH)
    ways = {"Default `update`": {}, "`--fade 5m`": {"fade": "5m"}}
    ways |= {f"`--evict {name}`": {"evict": name} for name in ("error", "density")}
    checks = {
        name: model.update(other, seed=seed, **way, **ANY).report["update"]["checks"]["held-out data"]
        for name, way in ways.items()
    }
    yield "The old model", [checks["Default `update`"]["before"]]
    yield from ((name, [own["after"]]) for name, own in checks.items())


STUDIES: Studies = {
    "few labels": (few_labels, ["Way", "Accuracy"]),
    "new load": (new_load, ["Way", "Accuracy"]),
    "new wearer": (new_wearer, ["Way", "Accuracy"]),
    "new classes": (new_classes, ["Way", "Old classes before", "After", "New classes"]),
    "suggestions": (suggestions, ["Labelled stretches", "At random", "By `suggest`"]),
    "moments": (moments, ["Way", "Recordings right", "Top window on the event", "F1 of windows"]),
    "other targets": (other_targets, ["Way", "Accuracy"]),
    "other arm": (other_arm, ["Way", "Accuracy"]),
}


def tables(bench: Bench, studies: Studies) -> Iterator[Table]:
    """Nothing is timed, so the seeds run side by side on a core each."""
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn"), _begin) as pool:
        work = {
            name: [pool.submit(_carried_out, study, bench.data, seed) for seed in range(bench.seeds)]
            for name, (study, _) in studies.items()
        }
        for name, futures in work.items():
            runs = [own.result() for own in futures]
            rows = [[row, *map(_cell, zip(*(own[row] for own in runs), strict=True))] for row in runs[0]]
            yield Table(name, studies[name][1], rows)


def _begin() -> None:
    os.environ["SENSILLA_CORES"] = os.environ["OMP_NUM_THREADS"] = "1"
    logging.getLogger("sensilla").setLevel(logging.ERROR)


def _carried_out(study: Study, data: Path, seed: int) -> dict[str, list[float | None]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return dict(study(data, seed))


def _cell(figures: tuple[float | None, ...]) -> str:
    known = [own for own in figures if own is not None]
    return f"{mean(known):.3f}" + f" ({min(known):.2f} to {max(known):.2f})" * (len(known) > 1) if known else ""
