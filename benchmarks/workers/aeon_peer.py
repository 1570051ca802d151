"""What a user of aeon would write: read, cut, fit and score. Runs in the peers' environment."""

import json
import os
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import wfdb
from aeon.classification import convolution_based
from sklearn.metrics import f1_score

Piece = tuple[np.ndarray, np.ndarray, bool]  # [time, channel], a label for each sample, and whether it is for testing


def watch_exercises() -> Iterator[Piece]:
    for _, rows in pd.read_csv("watch_exercises/watch.csv.gz").groupby("recording"):
        yield (
            rows[["ax", "ay", "az", "wx", "wy", "wz"]].to_numpy(),
            rows["exercise"].to_numpy(str),
            rows["subject"].iloc[0] >= 8,
        )


def hapt() -> Iterator[Piece]:
    names = ["run", "subject", "activity", "start", "end"]
    labels = pd.read_csv("hapt/RawData/labels.txt", sep=" ", names=names).query("activity <= 6")
    for (run, subject), intervals in labels.groupby(["run", "subject"]):
        files = [f"hapt/RawData/{sensor}_exp{run:02}_user{subject:02}.txt.gz" for sensor in ("acc", "gyro")]
        signal = np.hstack([pd.read_csv(file, sep=" ", header=None) for file in files])
        activity = np.zeros(len(signal), int)
        for interval in intervals.itertuples():
            activity[interval.start - 1 : interval.end] = interval.activity
        for rows in np.split(np.arange(len(signal)), np.flatnonzero(np.diff(activity > 0)) + 1):
            if activity[rows[0]]:
                yield signal[rows], activity[rows], subject in (2, 4, 9, 10, 12, 13, 18, 20, 24)


def cwru() -> Iterator[Piece]:
    for path in sorted(Path("cwru").glob("*.mat")):
        fault, load = path.stem.split("_")
        if fault != "Normal":
            (signal,) = (values for name, values in scipy.io.loadmat(path).items() if name.endswith("DE_time"))
            yield signal, np.full(len(signal), fault), load != "0"


def beats(classifier: str, seed: int, window: int = 256) -> None:
    examples = []
    for header in sorted(Path("mitbih").glob("*.hea")):
        name = str(header.with_suffix(""))
        lead, marks = np.pad(wfdb.rdrecord(name).p_signal[:, 0], window // 2, "edge"), wfdb.rdann(name, "atr")
        examples += [
            (
                lead[np.newaxis, sample : sample + window],
                symbol == "V",
                header.stem in ("100", "200", "213", "222", "233"),
            )
            for sample, symbol in zip(marks.sample, marks.symbol, strict=True)
            if symbol not in '+~|x"'
        ]
    X, y, test = map(np.array, zip(*examples, strict=True))
    model = _classifier(classifier, seed).fit(X[~test], y[~test])
    answers = np.concatenate([model.predict(batch) for batch in np.array_split(X[test], test.sum() // 256)])
    print(json.dumps({"n": int(test.sum()), "f1": f1_score(y[test], answers)}))


def _classifier(name: str, seed: int) -> Any:
    return getattr(convolution_based, f"{name}Classifier")(n_jobs=len(os.sched_getaffinity(0)), random_state=seed)


def main(data: str, classifier: str, seed: str, mode: str = "score") -> None:
    if data == "mitbih":
        beats(classifier, int(seed))
        return
    read, window, hop = {
        "watch_exercises": (watch_exercises, 128, 64),
        "hapt": (hapt, 128, 64),
        "cwru": (cwru, 1024, 1024),
    }[data]
    examples = [
        (signal[start : start + window].T, labels[start + window // 2], tested)
        for signal, labels, tested in read()
        for start in range(0, len(signal) - window + 1, hop)
    ]
    X, y, test = map(np.array, zip(*examples, strict=True))
    model = _classifier(classifier, int(seed))
    model.fit(X[~test], y[~test])
    if mode == "latency":
        print(json.dumps({"seconds": np.median(timeit.repeat(lambda: model.predict(X[:1]), number=1, repeat=200))}))
    else:
        # In batches, or scoring would take far more memory than fitting.
        answers = np.concatenate([model.predict(batch) for batch in np.array_split(X[test], test.sum() // 256)])
        print(json.dumps({"n": int(test.sum()), "accuracy": np.mean(answers == y[test])}))


main(*sys.argv[1:])
