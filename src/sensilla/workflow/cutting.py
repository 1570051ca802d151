"""Choosing the window, and checking that the split leaves some on every side."""

from dataclasses import replace

import numpy as np

from sensilla.data import windows
from sensilla.data.examples import Examples
from sensilla.data.recordings import Data
from sensilla.data.runs import Ints, Runs, in_step
from sensilla.data.splits import TEST, TRAIN, Pool
from sensilla.data.windows import WindowSpec
from sensilla.errors import SensillaError, count
from sensilla.options import FitOptions, samples
from sensilla.runtime.predictor import too_short

LONG_RECORDING = 512  # recordings with one label each that are usually shorter than this are cases


def window_and_hop(data: Data, pool: Pool, rate: float | None, options: FitOptions) -> tuple[int, int | None]:
    """What the user gave, or else what the training side suggests. No hop means whole cases."""
    window = samples(options.window, rate, "--window") if options.window else None
    hop = samples(options.hop, rate, "--hop") if options.hop else None
    stretches, training = pool.stretch.merged(), pool.runs(pool.side >= TRAIN)
    labels, _ = in_step([pool.runs(pool.stratum), stretches])
    kept = training[labels.low] & (labels.values >= 0)
    if not kept.any():
        raise SensillaError("no row on the training side has a target.")
    runs, longest = labels.lengths[kept], int(stretches.lengths.max())
    one_label_each = len(labels.low) == len(stretches.low) == len(data.recordings)
    are_cases = data.reading.layout == "cases" or data.layout != "series"
    if hop is None and (
        are_cases or (one_label_each and window is None and len(runs) >= 8 and np.median(runs) < LONG_RECORDING)
    ):
        lengths = stretches.lengths[training[stretches.low]]
        window = window or int(min(lengths.max(), 4 * np.median(lengths)))
    else:
        window = window or windows.choose_length(runs, labels.values[kept])
        if window < windows.SHORTEST_WINDOW and not options.window:
            raise SensillaError(
                f"the target holds for only {count(int(np.median(runs)), 'row')} at a time, too few for a window. "
                "If each row is an example of its own, give --layout table. If devices take turns, give --series."
            )
        hop = hop or max(1, window // 2)
    if window > longest:
        raise SensillaError(f"{too_short(window, longest)} Give a shorter --window.")
    if window > windows.MAX_WINDOW:
        raise SensillaError(
            f"a window of {window:,} samples is past the limit of {windows.MAX_WINDOW:,}. Give --window."
        )
    return window, hop


def check_windows(side: Ints, spec: WindowSpec, needs_test: bool) -> None:
    folds = np.unique(side[side >= 0])
    lacking = {
        "training": len(folds) < 2 and not (side == TRAIN).any(),
        "validation": not len(folds),
        "testing": needs_test and not (side == TEST).any(),
    }
    if any(lacking.values()):
        purposes = " or ".join(purpose for purpose, lacks in lacking.items() if lacks)
        advice = f"no labelled window of {spec.window:,} samples" if spec.hop else "no labelled case"
        raise SensillaError(
            f"there is too little data: the split leaves {advice} for {purposes}. "
            f"{'Give a shorter --window, or add' if spec.hop else 'Add'} more examples of each class."
        )


def with_runs(training: Examples, fold: Ints, stratum: Runs, whole: bool) -> Examples:
    """Adds the fold, and the bounds within which augmentation may move a window without changing its label."""
    cut = training.windows
    low, high = cut.low, cut.high
    if not whole:
        run_low, run_high, run = stratum.low, stratum.high, stratum.place(cut.start)
        inside = cut.end <= run_high[run]
        low = np.where(inside, np.maximum(low, run_low[run]), cut.start)
        high = np.where(inside, np.minimum(high, run_high[run]), cut.end)
    return replace(training, facts=training.facts.with_columns(fold=fold, run_low=low, run_high=high))


def how_cut(training: Examples, spec: WindowSpec, options: FitOptions) -> list[str]:
    lengths = training.windows.high - training.windows.low
    if spec.hop is None and (lengths != spec.window).any():
        return [
            f"Cases have {lengths.min():,} to {lengths.max():,} samples. One shorter than {spec.window:,} is repeated "
            "to that length; a longer one gets the mean of the windows that cover it."
        ]
    if spec.hop and not options.window:
        return [f"Chose a window of {spec.window:,} samples from how long each label lasts. See --window."]
    return []
