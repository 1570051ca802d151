"""Choosing a window from the training side."""

from typing import Any

import numpy as np

from sensilla.data.grid import too_short
from sensilla.data.runs import Ints, in_step
from sensilla.data.spec import MAX_WINDOW
from sensilla.data.splits import TRAIN
from sensilla.errors import SensillaError, count
from sensilla.options import samples
from sensilla.tasks import Survey

SHORTEST_WINDOW, LONGEST_CHOSEN_WINDOW = 4, 1024
LONG_RECORDING = 512  # recordings with one label each that are usually shorter than this are cases
SHORTEST_HISTORY = 32


def given(survey: Survey, option: str) -> int | None:
    text = getattr(survey.options, option)
    length = samples(text, survey.grid.spec.rate, f"--{option}") if text else None
    if length and length > MAX_WINDOW:
        raise SensillaError(f"--{option}: {length:,} samples are past the limit of {MAX_WINDOW:,}.")
    return length


def power_of_two(limit: float, least: int = 1) -> int:
    return 2 ** int(np.log2(max(limit, least)))


def histories(survey: Survey) -> Ints:
    """The lengths of the unbroken runs that may be learned from."""
    training, _ = in_step([survey.pool.runs(survey.pool.side >= TRAIN), survey.pool.stretch.merged()])
    return training.lengths[training.values]


def usual_history(survey: Survey) -> float:
    """The length of the run that the median sample lies in."""
    lengths = histories(survey)
    return float(np.quantile(lengths, 0.5, method="inverted_cdf", weights=lengths))


def require_series(survey: Survey, least: int = SHORTEST_HISTORY) -> None:
    if survey.data.layout != "series":
        raise SensillaError(f"this task needs recordings over time, but the data is read as {survey.data.layout}.")
    if (total := int(histories(survey).sum())) < least:
        raise SensillaError(f"the history is too short: training has {count(total, 'sample')}, and needs {least}.")


def are_cases(survey: Survey) -> bool:
    return not survey.options.hop and (survey.data.reading.layout == "cases" or survey.data.layout != "series")


def whole_cases(survey: Survey) -> dict[str, Any]:
    lengths = histories(survey)
    return _fitting(survey, given(survey, "window") or int(min(lengths.max(), 4 * np.median(lengths))), None)


def by_labels(survey: Survey) -> dict[str, Any]:
    """Whole windows, sized by how long a label lasts. No hop means whole cases."""
    window, hop, pool = given(survey, "window"), given(survey, "hop"), survey.pool
    lengths, kinds = label_runs(survey)
    one_label_each = len(in_step([pool.runs(pool.stratum), pool.stretch.merged()])[0].low) == len(
        survey.data.recordings
    )
    are_brief = one_label_each and len(lengths) >= 8 and np.median(lengths) < LONG_RECORDING
    if are_cases(survey) or (are_brief and window is None and hop is None):
        return whole_cases(survey)
    window = window or _fits_labels(lengths, kinds)
    if window < SHORTEST_WINDOW and not survey.options.window:
        raise SensillaError(
            f"the target holds for only {count(int(np.median(lengths)), 'row')} at a time, too few for a window. "
            "If each row is an example of its own, give --layout table. If devices take turns, give --series."
        )
    return _fitting(survey, window, hop or max(1, window // 2))


def label_runs(survey: Survey) -> tuple[Ints, Ints]:
    """The length and the stratum of each labelled run in training."""
    pool = survey.pool
    labels, _ = in_step([pool.runs(pool.stratum), pool.stretch.merged()])
    kept = pool.runs(pool.side >= TRAIN)[labels.low] & (labels.values >= 0)
    if not kept.any():
        raise SensillaError("no row on the training side has a target.")
    return labels.lengths[kept], labels.values[kept]


def _fits_labels(lengths: Ints, kinds: Ints) -> int:
    """The longest power of two that fits four times into a usual run of one label, and leaves enough windows.

    Longer windows are nearly always more accurate, until they straddle labels or starve training.
    """
    usual = np.median(lengths)
    briefest = min(np.median(lengths[kinds == kind]) for kind in np.unique(kinds))
    limit = min(usual / 4, max(briefest, usual / 16), lengths.sum() / 200, LONGEST_CHOSEN_WINDOW)
    return power_of_two(max(limit, min(16, usual / 2)))


def _fitting(survey: Survey, window: int, hop: int | None) -> dict[str, Any]:
    if window > (longest := int(survey.pool.stretch.merged().lengths.max())):
        raise SensillaError(f"{too_short(window, longest)} Give a shorter --window.")
    if window > MAX_WINDOW:
        raise SensillaError(f"a window of {window:,} samples is past the limit of {MAX_WINDOW:,}. Give --window.")
    return {"window": window, "hop": hop}


def trailing(window: int, hop: int) -> dict[str, Any]:
    """An answer for a sample, from the window that ends with it."""
    return {"window": window, "hop": hop, "lead": window - 1, "pads": True}


def tiles(survey: Survey, window: int) -> dict[str, Any]:
    """An answer for every sample, each from the window in whose middle half it lies."""
    if survey.options.hop:
        raise SensillaError("--hop does not apply: this task answers for every sample.")
    window = given(survey, "window") or window
    return {"window": window, "hop": window - window // 4 * 2, "lead": window // 4, "trail": window // 4, "pads": True}
