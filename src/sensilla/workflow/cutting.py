"""Cutting each side of a split into examples."""

from dataclasses import replace

import numpy as np

from sensilla.data.examples import Examples, Target
from sensilla.data.grid import Grid, Pieces
from sensilla.data.runs import Ints, Mask, Runs, changes, codes, in_step
from sensilla.data.spec import WindowSpec
from sensilla.data.splits import TEST, TRAIN, UNUSED, Pool
from sensilla.errors import SensillaError, count, listing
from sensilla.options import FitOptions
from sensilla.tasks import Task
from sensilla.workflow import labelled


def both_sides(
    grid: Grid, pool: Pool, kind: type[Task], target: Target, group: str | None, needs_test: bool
) -> tuple[Examples, Examples | None, list[str]]:
    side, pieces = _pieces(pool, grid.spec, kind.looks_back)

    def cut(chosen: Mask, is_training: bool) -> Grid:
        own = Pieces(pieces.low[chosen], pieces.high[chosen], pieces.earliest[chosen], pieces.latest[chosen])
        return kind.sampled(replace(grid, sides=own), target, is_training)

    grids = [cut(side.values >= TRAIN, True), cut(side.values == TEST, False)]
    everything = [labelled.examples(own, kind, target, group) for own in grids]
    _check(side[np.concatenate([own.answered.start for own in everything])], grid.spec, needs_test)
    (training, test), notes = labelled.with_targets(everything, kind)
    fold = side[training.answered.start]
    _check(np.append(fold, [TEST] * bool(len(test))), grid.spec, needs_test)
    training = with_runs(training, fold, pool.runs(pool.stratum))
    return training, test if len(test) else None, notes + [note for own in grids for note in own.thinned()]


def _pieces(pool: Pool, spec: WindowSpec, looks_back: bool) -> tuple[Runs, Pieces]:
    stretches = pool.stretch.merged()
    side, stretch = in_step([pool.runs(pool.side), stretches])
    if looks_back:  # a test may see all that came before it, and training all but the test side
        learned, _ = in_step([pool.runs(pool.side.clip(max=TRAIN)), stretches])
        earliest = np.where(
            side.values == TEST, stretches.low[stretches.place(side.low)], learned.low[learned.place(side.low)]
        )
        return side, Pieces(side.low, side.high, earliest, side.high)
    # The lead and the trail may reach into the gap between two sides.
    gaps, opens = side.lengths * (side.values == UNUSED), changes(stretch.values)
    before, after = np.roll(gaps, 1) * ~opens, np.roll(gaps * ~opens, -1)
    earliest, latest = side.low - before.clip(max=spec.lead), side.high + after.clip(max=spec.trail)
    return side, Pieces(side.low, side.high, earliest, latest)


def _check(side: Ints, spec: WindowSpec, needs_test: bool) -> None:
    folds = np.unique(side[side >= 0])
    lacking = {
        "training": len(folds) < 2 and not (side == TRAIN).any(),
        "validation": not len(folds),
        "testing": needs_test and not (side == TEST).any(),
    }
    if any(lacking.values()):
        purposes = " or ".join(purpose for purpose, lacks in lacking.items() if lacks)
        if spec.horizon:
            raise SensillaError(
                f"the history is too short: the split leaves no {count(spec.span, 'step')} with {spec.lead:,} "
                f"before them for {purposes}. Give a shorter --horizon or --window, or more data."
            )
        advice = f"no usable window of {spec.window:,} samples" if spec.hop else "no usable case"
        raise SensillaError(
            f"there is too little data: the split leaves {advice} for {purposes}. "
            f"{'Give a shorter --window, or add' if spec.hop else 'Add'} more examples. To teach a model, see update."
        )


def with_runs(training: Examples, fold: Ints, stratum: Runs) -> Examples:
    """Adds the fold, and the bounds within which augmentation may move a window without changing its label."""
    cut, spec = training.windows, training.grid.spec
    low, high = cut.low, cut.high
    if spec.at:  # the instant must stay near the middle
        low, high = np.maximum(low, cut.start - spec.window // 32), np.minimum(high, cut.end + spec.window // 32)
    elif spec.hop:
        run = stratum.place(cut.first)
        inside = cut.end <= stratum.high[run]
        low = np.where(inside, np.maximum(low, stratum.low[run]), cut.first)
        high = np.where(inside, np.minimum(high, stratum.high[run]), cut.end)
    return replace(training, facts=training.facts.with_columns(fold=fold, run_low=low, run_high=high))


def how_cut(training: Examples, spec: WindowSpec, options: FitOptions) -> list[str]:
    lengths = training.windows.high - training.windows.low
    if spec.hop is None and (lengths != spec.window).any():
        return [
            f"Cases have {lengths.min():,} to {lengths.max():,} samples. One shorter than {spec.window:,} is repeated "
            "to that length; a longer one gets the mean of the windows that cover it."
        ]
    notes = [f"An example is centred on each row where {spec.at}. See --at."] if spec.at and not options.at else []
    if spec.hop and not options.window:
        chosen = spec.window - spec.horizon
        source = "how long each label lasts" if spec.is_plain else "the training data"
        notes.append(f"Chose a window of {chosen:,} samples from {source}. See --window.")
    return notes


def giveaways(training: Examples, kind: type[Task]) -> list[str]:
    """Points out a channel of which one reading nearly tells the target, by its nearest neighbour in another fold."""
    spec, fold, cut = training.grid.spec, training.facts["fold"].to_numpy(), training.answered
    held = fold == fold.max()
    if not kind.needs_target or spec.span not in (1, spec.window) or held.sum() < 10 or held.all():
        return []
    is_quantity = training.truth.dtype.is_float() and training.truth.n_unique() > 8
    truth = training.truth.to_numpy() if is_quantity else codes(training.truth)
    if not is_quantity and np.bincount(truth[held]).max() > 0.9 * held.sum():
        return []
    found = []
    for name, channel in zip(spec.channels, cut.values[(cut.start + cut.end) // 2].T, strict=True):
        order = np.argsort(channel[~held])
        known = channel[~held][order]
        guess = truth[~held][order][np.searchsorted((known[1:] + known[:-1]) / 2, channel[held])]
        if (np.abs(guess - truth[held]) <= (0.03 * truth.std() if is_quantity else 0)).mean() >= 0.97:
            found.append(name)
    advice = "If it is only known along with the answer, --ignore it."
    return [f"One reading of {listing(found)} alone nearly predicts the target. {advice}"] if found else []
