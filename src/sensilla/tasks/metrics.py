"""Metrics, in NumPy: importing scikit-learn for them would cost a tenth of a whole `fit`."""

from typing import Any

import numpy as np
import polars as pl

from sensilla.data.runs import Floats, Ints, Mask


def confusion(actual: Ints, predicted: Ints, classes: int) -> Ints:
    """[true class, predicted class]."""
    return np.bincount(actual * classes + predicted, minlength=classes**2).reshape(classes, classes)


def per_class(matrix: Ints) -> list[dict[str, Any]]:
    rows = []
    for hits, actual, predicted in zip(
        *(v.tolist() for v in (matrix.diagonal(), matrix.sum(1), matrix.sum(0))), strict=True
    ):
        precision, recall = hits / predicted if predicted else None, hits / actual if actual else None
        f1 = 2 * hits / (actual + predicted) if actual + predicted else None
        rows.append({"n": actual, "precision": precision, "recall": recall, "f1": f1})
    return rows


def macro_f1(matrix: Ints) -> float:
    return float(np.mean([row["f1"] for row in per_class(matrix) if row["f1"] is not None]))


def macro_auc(actual: Ints, probabilities: Floats) -> float | None:
    """The mean area under the ROC curve of each class against the rest."""
    areas = []
    for kind, scores in enumerate(probabilities.T):
        positives = int((actual == kind).sum())
        if 0 < positives < len(actual):
            rank_sum = pl.Series(scores).rank().to_numpy()[actual == kind].sum(dtype=np.float64)
            areas.append((rank_sum - positives * (positives + 1) / 2) / (positives * (len(actual) - positives)))
    return float(np.mean(areas)) if areas else None


def reliability(confidence: Floats, right: Mask, bins: int = 10) -> list[dict[str, Any]]:
    """Accuracy beside confidence, in equal steps of confidence."""
    place = np.minimum((confidence * bins).astype(int), bins - 1)
    return [
        {
            "n": int(inside.sum()),
            "confidence": float(confidence[inside].mean()),
            "accuracy": float(right[inside].mean()),
        }
        for inside in (place == step for step in np.unique(place))
    ]


def proportion_interval(hits: Mask, clusterings: list[Ints], independent: float) -> list[float]:
    """A 95% interval that resamples whole clusters, by the jackknife.

    Their spread gives an effective sample size for Wilson's interval, which Student's t shrinks further
    when clusters are few (after Korn and Graubard, 1998). A percentile bootstrap of three groups is far too narrow.
    """
    from scipy.special import stdtrit

    z, share, size = 1.96, hits.mean(), independent
    for clusters in clusterings:  # the widest holds: two groups may agree by chance while their recordings do not
        _, cluster, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
        if len(sizes) > 1:
            left_out = (hits.sum() - np.bincount(cluster, hits)) / (len(hits) - sizes)
            variance = (len(sizes) - 1) * left_out.var()
            if variance > 1e-12:
                effective = share * (1 - share) / variance * (z / stdtrit(len(sizes) - 1, 0.975)) ** 2
                size = min(size, max(effective, len(sizes)))  # a cluster is worth at least one example
    centre = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    reach = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2)) / (1 + z**2 / size)
    return [float(np.clip(centre - reach, 0, share)), float(np.clip(centre + reach, share, 1))]
