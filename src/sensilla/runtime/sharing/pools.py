"""A window's pools, from those of its hops."""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from sensilla.data.runs import Floats, Ints
from sensilla.runtime.sharing.rewrite import Merge
from sensilla.runtime.tape import Ring, as_slice

GROUP, MOST_TEAMS = 4, 16
Totals = Mapping[str, Floats]


class Merger:
    def __init__(self, merge: Merge, ring: Ring) -> None:
        self.ages, self.combiners, self.ring = merge.ages, merge.inputs, ring
        # For each team of neighbours that keep step, the totals of whole groups of rows, by their first.
        self.groups: dict[tuple[int, int], dict[int, Totals]] = {}

    def __call__(self, slots: Ints, hops: int) -> Totals:
        """Each is [slot * hop, width], for the last hops."""
        ages, team = self.ages, as_slice(slots)
        if hops == 1 and len(slots) > 1 and team and len(ends := set(self.ring.end[team].tolist())) == 1:
            last = ends.pop() - 1
            return self._total(self._parts(team, range(last - ages[-1], last - ages[0] + 1, ages.step)))
        rows = self.ring.past(slots, range(ages[-1] + hops - 1, ages[0] - 1, -1))
        return {name: _sliding(combine, rows, len(ages), ages.step) for name, combine in self.combiners.items()}

    def _parts(self, team: slice, rows: range) -> Iterator[Totals]:
        """A row never changes, so a group's total serves every window that holds it."""
        if len(self.groups) > MOST_TEAMS:
            self.groups.clear()
        known = self.groups.get((team.start, team.stop), {})
        known = self.groups[team.start, team.stop] = {row: own for row, own in known.items() if row >= rows[0]}
        while rows:
            size = GROUP if rows[0] // rows.step % GROUP == 0 and len(rows) >= GROUP else 1
            if size > 1 and rows[0] not in known:
                known[rows[0]] = self._total(self._row(team, row) for row in rows[:size])
            yield known[rows[0]] if size > 1 else self._row(team, rows[0])
            rows = rows[size:]

    def _row(self, team: slice, row: int) -> Totals:
        return dict.fromkeys(self.combiners, self.ring.values[row % len(self.ring.values), team])

    def _total(self, parts: Iterator[Totals]) -> Totals:
        totals = {name: own.copy() for name, own in next(parts).items()}
        for part in parts:
            for name, combine in self.combiners.items():
                combine(totals[name], part[name], out=totals[name])
        return totals


def _sliding(combine: np.ufunc, rows: Floats, count: int, step: int) -> Floats:
    """Over so many rows a step apart, from pairs and then pairs of pairs, which neighbouring hops share."""
    if len(rows) == (count - 1) * step + 1:
        return combine.reduce(rows[::step])
    parts, hops = [], len(rows) - (count - 1) * step
    while count:
        if count % 2:
            parts.append(rows[:hops])
            rows = rows[step:]
        if count := count // 2:
            rows, step = combine(rows[:-step], rows[step:]), 2 * step
    return reduce(combine, parts).swapaxes(0, 1).reshape(-1, rows.shape[2])
