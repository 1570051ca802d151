"""A function's arrays in as little memory as their lifetimes allow."""

import re
from collections import defaultdict

from sensilla.export.c.values import Code

SCRATCH = re.compile(r"\bt\d+(?=\[)")


def placed(code: Code) -> tuple[dict[str, tuple[str, int]], dict[str, int]]:
    """Each array's type and place in the arena of that type, and the length of each arena."""
    lives: dict[str, tuple[int, int]] = {}
    for number, line in enumerate(code.lines):
        first, last = next(((low, high - 1) for low, high in code.spans if low <= number < high), (number, number))
        for name in SCRATCH.findall(line):
            lives[name] = lives.get(name, (first, last))[0], last
    places: dict[str, tuple[str, int]] = {}
    lengths: dict[str, int] = defaultdict(int)
    for name in sorted(lives, key=lambda own: -code.scratch[own][1]):
        (kind, size), (first, last), offset = code.scratch[name], lives[name], 0
        rivals = [own for own in places if places[own][0] == kind and lives[own][0] <= last and first <= lives[own][1]]
        for rival in sorted(rivals, key=lambda own: places[own][1]):
            if offset + size > places[rival][1]:
                offset = max(offset, places[rival][1] + code.scratch[rival][1])
        places[name], lengths[kind] = (kind, offset), max(lengths[kind], offset + size)
    return places, dict(lengths)
