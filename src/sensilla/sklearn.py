"""Sensilla as scikit-learn estimators, on [case, channel, time] arrays."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from sensilla.api import fit_model
from sensilla.data.columns import numbered
from sensilla.errors import SensillaError
from sensilla.tasks import Outputs


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Takes [case, channel, time], [case, time], or a list of [channel, time] arrays of unequal length.

    It learns from every case that it is given, and so has no score of its own. `model_` is the fitted model.
    """

    def __init__(
        self,
        network: Any = "auto",
        strategy: str = "supervised",
        epochs: float | None = None,
        budget: str | float | None = None,
        device: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.network = network
        self.strategy = strategy
        self.epochs = epochs
        self.budget = budget
        self.device = device
        self.random_state = random_state

    def _fit(self, X: Any, targets: NDArray[Any], groups: ArrayLike | None, task: str) -> Self:
        cases = _cases(X)
        check_consistent_length(cases, targets, groups)
        arrays = {"cases": cases, "label": targets}
        options = self.get_params(deep=False) | {"target": "label", "task": task, "layout": "cases"}
        options["channels"], state = numbered(cases.shape[1]), options.pop("random_state")
        options["seed"] = state if isinstance(state, int) else int(check_random_state(state).randint(2**31))
        if groups is not None:
            arrays["group"], options["group"] = np.unique(np.asarray(groups), return_inverse=True)[1], "group"
        self.model_ = fit_model(arrays, options, hold_out=False)
        return self

    def _run(self, X: Any) -> Outputs:
        check_is_fitted(self)
        return self.model_.run(_cases(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A class for each case."""

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` keeps each subject or machine whole while members are weighed and calibrated."""
        check_classification_targets(labels := column_or_1d(y, warn=True))
        self.classes_, encoded = np.unique(labels, return_inverse=True)
        return self._fit(X, encoded, groups, "classify")

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        known = self._run(X)["probabilities"]
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, self.model_.outputs["classes"]] = known
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """A quantity for each case."""

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` keeps each subject or machine whole while members are weighed and calibrated."""
        return self._fit(X, column_or_1d(y, dtype=np.float64, warn=True), groups, "regress")

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._run(X)["prediction"].astype(np.float64)

    def predict_interval(self, X: Any) -> NDArray[np.float64]:
        """[case, 2]: the bounds of a 90% interval."""
        outputs = self._run(X)
        return np.stack([outputs["lower"], outputs["upper"]], axis=1).astype(np.float64)


def _cases(X: Any) -> NDArray[np.float32]:
    """[case, channel, time], with short cases padded by NaN."""
    if isinstance(X, list | tuple) and len(X):
        cases = [np.atleast_2d(np.asarray(case, np.float32)) for case in X]
        longest = max(case.shape[1] for case in cases)
        X = [np.pad(case, [(0, 0), (0, longest - case.shape[1])], constant_values=np.nan) for case in cases]
    array = np.asarray(X, np.float32)
    if array.ndim not in (2, 3) or not array.size:
        raise SensillaError(f"X has shape {array.shape}, but must be [case, channel, time] or [case, time].")
    return array if array.ndim == 3 else array[:, np.newaxis]
