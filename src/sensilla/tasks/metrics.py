"""Metrics, in NumPy: importing scikit-learn for them would cost a tenth of a whole `fit`."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sensilla.data.runs import Floats, Ints, Mask, changes, spans
from sensilla.tasks import COVERAGE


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


def auc(positive: Mask, scores: Floats) -> float | None:
    """The area under the ROC curve."""
    if not 0 < (count := int(positive.sum())) < len(positive):
        return None
    rank_sum = pl.Series(scores).rank().to_numpy()[positive].sum(dtype=np.float64)
    return float((rank_sum - count * (count + 1) / 2) / (count * (len(positive) - count)))


def macro_auc(actual: Ints, probabilities: Floats) -> float | None:
    """The mean area of each class against the rest."""
    areas = [area for kind, scores in enumerate(probabilities.T) if (area := auc(actual == kind, scores)) is not None]
    return float(np.mean(areas)) if areas else None


def precision_recall(positive: Mask, scores: Floats, most: int | None = None) -> tuple[Floats, Floats]:
    """Recall and precision at each distinct score, from the highest."""
    order = np.argsort(-scores, kind="stable")
    ends = spans(changes(scores[order]))[1]
    hits, step = positive[order].cumsum()[ends - 1], 1 + len(ends) // most if most else 1
    return (hits / hits[-1])[::step], (hits / ends)[::step]


def average_precision(positive: Mask, scores: Floats) -> float | None:
    if not positive.any():
        return None
    recall, precision = precision_recall(positive, scores)
    return float(np.diff(recall, prepend=0) @ precision)


def alarm_scores(faults: Mask, alarm: Mask) -> dict[str, float | None]:
    """Point by point: an alarm gets no credit for the rest of the fault that it touches."""
    (quiet, false), (missed, caught) = confusion(faults * 1, alarm * 1, 2).tolist()
    return {
        "f1": _share(2 * caught, 2 * caught + false + missed) if caught + missed else None,
        "precision": _share(caught, caught + false) if caught + missed else None,
        "false_alarm_rate": _share(false, false + quiet),
        "missed_alarm_rate": _share(missed, missed + caught),
        "accuracy": _share(caught + quiet, len(faults)),
    }


def event_scores(faults: Mask, alarm: Mask, opens: Mask, samples: Ints) -> dict[str, Any]:
    """The share of faults that were noticed at all, beside the precision of points (Garg et al., 2021).

    With the precision of episodes instead, one endless alarm would be perfect. The delay is a median, in samples.
    """
    low, high = (bound[faults[starts]] for starts in [changes(faults) | opens] for bound in spans(starts))
    raised = np.append(np.flatnonzero(alarm), len(alarm))
    first = raised[np.searchsorted(raised, low)]
    caught = first < high
    recall, precision = _share(int(caught.sum()), len(low)), float(faults[alarm].mean()) if alarm.any() else 0.0
    begins, ends = (bound[alarm[starts]] for starts in [changes(alarm) | opens] for bound in spans(starts))
    faults_before = np.append(0, faults.cumsum())
    return {
        "events": len(low),
        "events_caught": int(caught.sum()),
        "event_f1": recall and 2 * precision * recall / (precision + recall),
        "delay": float(np.median(samples[first[caught]] - samples[low[caught]])) if caught.any() else None,
        "false_episodes": int((faults_before[ends] == faults_before[begins]).sum()),
    }


def equal_error(same: Floats, different: Floats) -> tuple[float, float]:
    """The rate at which as many true pairs are refused as false ones accepted, and the similarity that gives it."""
    same, different = np.sort(same), np.sort(different)
    levels = np.unique(np.append(same[:: 1 + len(same) // 2000], different[:: 1 + len(different) // 2000]))
    refused, accepted = (
        np.searchsorted(same, levels) / len(same),
        1 - np.searchsorted(different, levels) / len(different),
    )
    best = np.abs(refused - accepted).argmin()
    return float(refused[best] + accepted[best]) / 2, float(levels[best])


def known_mean(values: Floats, axis: int | tuple[int, ...] | None = None) -> Any:
    """The mean of what is not NaN, or NaN where there is nothing."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis, np.float64, where=known) / known.sum(axis)


def rms(errors: Floats) -> float | None:
    return None if np.isnan(mean := known_mean(errors**2)) else float(np.sqrt(mean))


def peaks(index: Ints, values: Floats, most: int = 1500) -> Ints:
    """Few enough of the index to draw, with the highest value of each block."""
    size = -(-len(index) // most)
    blocks = np.pad(index, (0, -len(index) % size), mode="edge").reshape(-1, size)
    return blocks[np.arange(len(blocks)), values[blocks].argmax(axis=1)]


def coverage_notes(coverage: float, claim: str) -> list[str]:
    return [f"The {COVERAGE:.0%} {claim} for only {coverage:.0%} of examples."] if coverage < COVERAGE - 0.05 else []


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def mean_interval(losses: Floats, clusterings: list[Ints]) -> list[float]:
    """A 95% interval for a mean of losses, on the scale of its log, by the jackknife over the widest clustering."""
    from scipy.special import stdtrit

    known = ~np.isnan(losses)
    losses, reach = losses[known].astype(np.float64), 0.0
    for clusters in clusterings if losses.any() else []:
        if len(others := _left_out_means(losses, clusters[known])) > 1:
            spread = np.sqrt((len(others) - 1) * others.var()) / losses.mean()
            reach = max(reach, spread * stdtrit(len(others) - 1, 0.975))
    return (losses.mean() * np.exp([-reach, reach])).tolist()


def is_lower(losses: Floats, others: Floats, clusterings: list[Ints]) -> bool:
    """Whether the losses are clearly below the others, example by example: a hard stretch is hard for both."""
    from scipy.special import stdtrit

    gains, known = others - losses, ~np.isnan(others - losses)
    means = [_left_out_means(gains[known], clusters[known]) for clusters in clusterings]
    reaches = [np.sqrt((len(own) - 1) * own.var()) * stdtrit(len(own) - 1, 0.95) for own in means if len(own) > 1]
    return bool(gains[known].mean() > max(reaches, default=0))


def _left_out_means(values: NDArray[Any], clusters: Ints) -> Floats:
    _, cluster, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    return (values.sum() - np.bincount(cluster, values)) / (len(values) - sizes).clip(1)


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
        left_out = _left_out_means(hits, clusters)
        if (variance := (len(left_out) - 1) * left_out.var()) > 1e-12:
            effective = share * (1 - share) / variance * (z / stdtrit(len(left_out) - 1, 0.975)) ** 2
            size = min(size, max(effective, len(left_out)))  # a cluster is worth at least one example
    centre = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    reach = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2)) / (1 + z**2 / size)
    return [float(np.clip(centre - reach, 0, share)), float(np.clip(centre + reach, share, 1))]
