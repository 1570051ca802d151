"""Deciding which side each sample is on, before any window is cut.

A side is a number: a validation fold from 0, or one of the constants below.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sensilla.data.runs import Ints, Mask, Runs, changes, in_step, spans

TRAIN, TEST, UNUSED = -1, -2, -3  # TRAIN is learned from in every fold
FOLDS, TEST_SHARE, GAPS_IN_A_PART = 4, 0.2, 3
Unit = Literal["group", "recording", "time"]


@dataclass(frozen=True)
class Pool:
    """The samples in pieces, within which nothing that matters to a split changes. Arrays have a value for each."""

    stretch: Runs
    stratum: Ints  # the class, or -1 for unlabelled samples
    recording: Ints
    group: Ints | None
    side: Ints
    are_cases: bool = False  # then no stretch may be cut

    @classmethod
    def of(
        cls, stretch: Runs, stratum: Runs, recording: Runs, group: Runs | None, side: Runs, are_cases: bool
    ) -> "Pool":
        pieces, *values = in_step([stretch, stratum, recording, group or recording, side])
        strata, recordings, groups, sides = (own.values for own in values)
        return cls(pieces, strata, recordings, groups if group else None, sides, are_cases)

    def runs(self, values: np.ndarray) -> Runs:
        return self.stretch.holding(values).merged()

    def with_sides(self, side: Runs) -> "Pool":
        stratum, recording = self.runs(self.stratum), self.runs(self.recording)
        group = None if self.group is None else self.runs(self.group)
        return Pool.of(self.stretch, stratum, recording, group, side, self.are_cases)

    def units(self, by: Unit) -> Ints:
        return self.group if by == "group" and self.group is not None else self.recording


def draw_test(pool: Pool, rng: np.random.Generator, fewest: int = 1) -> tuple[Pool, Unit]:
    """About a fifth of the training side, in the largest units that leave every class something to learn from."""
    free = pool.side == TRAIN
    by = _largest_unit(pool, free, insist_on_groups=True)
    if by == "time":
        parts = round(1 / TEST_SHARE)
        part = _by_time(pool, free, parts)
        return _moved(pool, part.holding(np.where(part.values == parts - 1, TEST, TRAIN))), by
    units = pool.units(by)
    members, holds = _membership(units, pool.stratum, free)
    order, strata = _shuffled_by_stratum(holds, rng)
    remaining = holds.sum(axis=0)
    quota = np.maximum(fewest, np.round(np.bincount(strata) * TEST_SHARE))
    # With many kinds of unit, one of each would take far more than the share.
    lone = np.bincount(strata)[strata] == 1
    strata, quota = np.where(lone, len(quota), strata), np.append(quota, max(1, round(lone.sum() * TEST_SHARE)))
    drawn = []
    for unit in order:
        if quota[strata[unit]] and (remaining[holds[unit]] > 1).all():
            quota[strata[unit]] -= 1
            remaining -= holds[unit]
            drawn.append(members[unit])
    return replace(pool, side=np.where(free & np.isin(units, drawn), TEST, pool.side)), by


def draw_folds(
    pool: Pool, rng: np.random.Generator, count: int = FOLDS, insist_on_groups: bool = False, gap: int = 0
) -> tuple[Pool, Unit]:
    """Validation folds for the training side. A unit that alone holds a class is never held out."""
    free = pool.side == TRAIN
    by = _largest_unit(pool, free, insist_on_groups)
    if by == "time":
        return _moved(pool, _by_time(pool, free, count, gap)), by
    units = pool.units(by)
    members, holds = _membership(units, pool.stratum, free)
    order, _ = _shuffled_by_stratum(holds, rng)
    order = order[~holds[order][:, holds.sum(axis=0) == 1].any(axis=1)]
    fold = np.full(units.max() + 1, TRAIN, np.int8)
    fold[members[order]] = np.arange(len(order)) % count
    return replace(pool, side=np.where(free, fold[units], pool.side)), by


def _moved(pool: Pool, side: Runs) -> Pool:
    """Moves what is on the training side to these sides."""
    old, new = in_step([pool.runs(pool.side), side])
    return pool.with_sides(old.holding(np.where(old.values == TRAIN, new.values, old.values)))


def leave_gaps(pool: Pool, window: int) -> Pool:
    """Where two sides meet inside a recording, gives up one window's length, never from the test side."""
    side, stretch = in_step([pool.runs(pool.side), pool.stretch.merged()])
    run = np.flatnonzero(~changes(stretch.values))
    before = run[side.values[run] == TEST]
    after = run[(side.values[run] != TEST) & (side.values[run - 1] != UNUSED)]
    low = side.low
    start = np.append(np.maximum(low[before - 1], low[before] - window), low[after])
    end = np.append(low[before], np.minimum(side.high[after], low[after] + window))
    side, gap = in_step([side, Runs.covering(start, end, side.size)])
    return pool.with_sides(side.holding(np.where(gap.values, UNUSED, side.values)))


def chains(overlaps: Ints, cases: Runs) -> Runs:
    """A number that cases share if they overlap, directly or through others."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(overlaps.shape[1]), tuple(overlaps)), shape=(len(cases.low),) * 2)
    return cases.holding(csgraph.connected_components(graph, directed=False)[1])


def without_overlaps(pool: Pool, overlaps: Ints) -> Pool:
    """Where a chain of cases had to be cut, gives up one of each pair across the cut, never from the test side."""
    if not overlaps.size:
        return pool
    of_case = pool.side[changes(pool.stretch.values)]
    one, other = overlaps[:, (of_case[overlaps[0]] != of_case[overlaps[1]]) & (of_case[overlaps] != UNUSED).all(axis=0)]
    of_case[np.where(of_case[one] == TEST, other, one)] = UNUSED
    return replace(pool, side=of_case[pool.stretch.values])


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
        covered, kinds = holds[can_leave].any(axis=0).sum(), (spread > 0).sum()
        if (by == "group" and insist_on_groups) or (covered >= np.clip(kinds, 1, 2) and 2 * covered >= kinds):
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


def _by_time(pool: Pool, free: Mask, parts: int, gap: int = 0) -> Runs:
    """Cuts each class's samples, in time order, into equal parts.

    A class with enough separate episodes keeps each one whole, since an episode resembles itself.
    Unlabelled samples go with the labelled ones before them, and so open no new boundary.
    Each cut will cost a `gap`, so a brief class gets fewer parts, and the gap is put where there are no labels.
    """
    stratum = np.where(free, pool.stratum, -1)
    first, end = spans(changes(stratum) | changes(pool.recording))
    low, high, kinds = pool.stretch.low[first], pool.stretch.high[end - 1], stratum[first]
    starts, numbers = [np.zeros(1, int)], [np.full(1, TRAIN)]
    is_scarce = np.bincount(kinds + 1, high - low)[1:].max(initial=0) < 2 * GAPS_IN_A_PART * gap
    for kind in np.unique(kinds[kinds >= 0]):
        lengths = (high - low)[kinds == kind]
        episodes = Runs(lengths.cumsum() - lengths, low[kinds == kind], int(lengths.sum()))
        cuts = min(parts, episodes.size // ((GAPS_IN_A_PART - is_scarce) * gap)) if gap else parts
        if len(lengths) >= 3 or (len(lengths) == 2 and cuts < parts):
            places, shares = episodes.low, np.arange(1, len(lengths) + 1) / len(lengths)
        else:
            places = np.union1d(episodes.low, np.arange(cuts) * episodes.size // max(1, cuts))
            shares = (places + 1) / episodes.size
        starts.append(episodes[places] + places - episodes.low[episodes.place(places)])
        numbers.append(np.ceil(shares * parts).astype(int) - 1 if len(places) > 1 or not gap else np.full(1, TRAIN))
    bare = dict(zip(high[kinds < 0], np.minimum(gap, (high - low)[kinds < 0]), strict=True))
    starts = [own - np.array([bare.get(start, 0) for start in own], int) for own in starts]
    order = np.argsort(np.concatenate(starts), kind="stable")
    part = Runs(np.concatenate(starts)[order], np.concatenate(numbers)[order], pool.stretch.size).merged()
    if not pool.are_cases:
        return part
    cases = pool.stretch.merged()
    return cases.holding(part[(cases.low + cases.high) // 2])
