"""Deciding which side each sample is on, before any window is cut.

A side is a number: a validation fold from 0, or one of the constants below.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sensilla.data.recordings import Ints, Mask, changes, spans

TRAIN, TEST, UNUSED = -1, -2, -3  # TRAIN is learned from in every fold
FOLDS, TEST_SHARE = 4, 0.2
Unit = Literal["group", "recording", "time"]


@dataclass(frozen=True)
class Pool:
    """What a split needs to know of each sample."""

    stratum: Ints  # the class, or -1 for an unlabelled sample
    group: Ints | None
    recording: Ints
    stretch_starts: Mask
    are_cases: bool = False  # then no stretch may be cut

    def units(self, by: Unit) -> Ints:
        return self.group if by == "group" and self.group is not None else self.recording


def draw_test(pool: Pool, free: Mask, rng: np.random.Generator) -> tuple[Mask, Unit]:
    """About a fifth of the free samples, in the largest units that leave every class something to learn from."""
    by = _largest_unit(pool, free, insist_on_groups=True)
    if by == "time":
        return free & (_by_time(pool, free, round(1 / TEST_SHARE)) == round(1 / TEST_SHARE) - 1), by
    units = pool.units(by)
    members, holds = _membership(units, pool.stratum, free)
    order, strata = _shuffled_by_stratum(holds, rng)
    remaining = holds.sum(axis=0)
    quota = np.maximum(1, np.round(np.bincount(strata) * TEST_SHARE))
    # With many kinds of unit, one of each would take far more than the share.
    lone = np.bincount(strata)[strata] == 1
    strata, quota = np.where(lone, len(quota), strata), np.append(quota, max(1, round(lone.sum() * TEST_SHARE)))
    drawn = []
    for unit in order:
        if quota[strata[unit]] and (remaining[holds[unit]] > 1).all():
            quota[strata[unit]] -= 1
            remaining -= holds[unit]
            drawn.append(members[unit])
    return free & np.isin(units, drawn), by


def draw_folds(pool: Pool, free: Mask, rng: np.random.Generator) -> tuple[Ints, Unit]:
    """A validation fold for each free sample. A unit that alone holds a class is never held out."""
    by = _largest_unit(pool, free, insist_on_groups=False)
    if by == "time":
        return _by_time(pool, free, FOLDS), by
    units = pool.units(by)
    members, holds = _membership(units, pool.stratum, free)
    order, _ = _shuffled_by_stratum(holds, rng)
    order = order[~holds[order][:, holds.sum(axis=0) == 1].any(axis=1)]
    fold = np.full(units.max() + 1, TRAIN, np.int8)
    fold[members[order]] = np.arange(len(order)) % FOLDS
    return fold[units], by


def leave_gaps(side: Ints, stretch_starts: Mask, window: int) -> Ints:
    """Where two sides meet inside a recording, gives up one window's length, never from the test side."""
    side = side.copy()
    low, high = spans(changes(side) | stretch_starts)
    kinds = side[low]
    for run in np.flatnonzero(~stretch_starts[low]):
        if kinds[run] == TEST:
            side[max(low[run - 1], low[run] - window) : low[run]] = UNUSED
        elif kinds[run - 1] != UNUSED:
            side[low[run] : min(high[run], low[run] + window)] = UNUSED
    return side


def chains(overlaps: Ints, case_starts: Mask) -> Ints:
    """[sample]: a number that cases share if they overlap, directly or through others."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(overlaps.shape[1]), tuple(overlaps)), shape=(int(case_starts.sum()),) * 2)
    return csgraph.connected_components(graph, directed=False)[1][case_starts.cumsum() - 1]


def without_overlaps(side: Ints, overlaps: Ints, case_starts: Mask) -> Ints:
    """Where a chain of cases had to be cut, gives up one of each pair across the cut, never from the test side."""
    if not overlaps.size:
        return side
    of_case = side[case_starts]
    one, other = overlaps[:, (of_case[overlaps[0]] != of_case[overlaps[1]]) & (of_case[overlaps] != UNUSED).all(axis=0)]
    of_case[np.where(of_case[one] == TEST, other, one)] = UNUSED
    return of_case[case_starts.cumsum() - 1]


def can_hold_out(units: Ints, stratum: Ints) -> bool:
    """Whether some unit can be tested while all its classes stay in training."""
    _, holds = _membership(units, stratum, units >= 0)
    return bool((~holds[:, holds.sum(axis=0) == 1].any(axis=1)).any())


def _largest_unit(pool: Pool, free: Mask, insist_on_groups: bool) -> Unit:
    candidates: list[Unit] = ["recording"] if pool.group is None else ["group", "recording"]
    for by in candidates:
        _, holds = _membership(pool.units(by), pool.stratum, free)
        spread = holds.sum(axis=0)
        can_leave = ~holds[:, spread == 1].any(axis=1)
        covered = holds[can_leave].any(axis=0).sum()
        if (by == "group" and insist_on_groups) or (covered >= 2 and 2 * covered >= (spread > 0).sum()):
            return by
    return "time"


def _membership(units: Ints, stratum: Ints, free: Mask) -> tuple[Ints, Mask]:
    """The units that have free, labelled samples, and [unit, class]: which classes each holds."""
    heads = np.flatnonzero((changes(units) | changes(stratum) | changes(free)) & free & (stratum >= 0))
    members, unit = np.unique(units[heads], return_inverse=True)
    holds = np.zeros((len(members), stratum.max() + 1), bool)
    holds[unit, stratum[heads]] = True
    return members, holds


def _shuffled_by_stratum(holds: Mask, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Each unit counts towards its rarest class, so that dealing in this order spreads every class."""
    strata = np.where(holds, holds.sum(axis=0), np.inf).argmin(axis=1)
    return np.lexsort((rng.random(len(holds)), strata)), strata


def _by_time(pool: Pool, free: Mask, parts: int) -> Ints:
    """Cuts each class's samples, in time order, into equal parts.

    A class with enough separate episodes keeps each one whole, since an episode resembles itself.
    """
    stratum = np.where(free, pool.stratum, -1)
    low, high = spans(changes(stratum) | changes(pool.recording))
    part = np.full(len(stratum), TRAIN, np.int8)
    for kind in np.unique(stratum[low]):
        if kind < 0:
            continue
        lengths = (high - low)[stratum[low] == kind]
        if len(lengths) >= 3:
            shares = np.repeat(np.arange(1, len(lengths) + 1) / len(lengths), lengths)
        else:
            shares = np.arange(1, lengths.sum() + 1) / lengths.sum()
        part[stratum == kind] = np.ceil(shares * parts) - 1
    if pool.are_cases:
        low, high = spans(pool.stretch_starts)
        part = np.repeat(part[(low + high) // 2], high - low)
    # Unlabelled samples go with the labelled ones before them, and so open no new boundary.
    return part[np.maximum.accumulate(np.arange(len(part)) * (stratum >= 0))]
