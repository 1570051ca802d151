import pickle

import numpy as np
import pytest
from makers import HERTZ, wave
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sensilla.sklearn import Classifier, Regressor

LABELS = np.array([*HERTZ] * 16)


def cases(labels, lengths=(64,), seed=0):
    rng = np.random.default_rng(seed)
    return [wave(HERTZ[label], rng.choice(lengths), rng)[np.newaxis] for label in labels]


def test_pipelines_and_cross_validation():
    pipeline = make_pipeline(FunctionTransformer(np.negative), Classifier(network="spectral"))
    groups = np.arange(48) // 6
    options = {"cv": GroupKFold(2), "groups": groups, "params": {"classifier__groups": groups}}
    assert cross_val_score(pipeline, np.array(cases(LABELS)), LABELS, **options).min() == 1


def test_columns_follow_the_classes_and_survive_pickling():
    classifier = pickle.loads(pickle.dumps(Classifier().fit(cases(LABELS, (50, 80, 120)), LABELS)))
    new = cases(["run", "idle", "walk"], (60, 70, 200), seed=1)
    assert classifier.classes_.tolist() == ["idle", "run", "walk"]
    assert classifier.predict_proba(new).argmax(axis=1).tolist() == [1, 0, 2]
    assert classifier.predict(new).tolist() == ["run", "idle", "walk"]
    assert classifier.model_.report["examples"] == 48


def test_mistakes_raise_the_usual_errors():
    flat = np.array(cases(LABELS))[:, 0]
    with pytest.raises(NotFittedError):
        Classifier().predict(flat)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        Classifier().fit(flat, LABELS[1:])
    with pytest.raises(ValueError, match="only one class"):
        Classifier().fit(flat, np.zeros(48))


def test_the_regressor_finds_a_pitch():
    rng = np.random.default_rng(0)
    hertz = rng.uniform(3, 20, 160)
    X = np.array([wave(own, 64, rng)[np.newaxis] for own in hertz])
    regressor = Regressor().fit(X[:120], hertz[:120])
    lower, upper = regressor.predict_interval(X[120:]).T
    assert (
        regressor.score(X[120:], hertz[120:]) > 0.95 and ((lower <= hertz[120:]) & (hertz[120:] <= upper)).mean() > 0.75
    )
