"""Filling the templates. Pages escape users' text, and the terminal gets none of its control characters."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2

from sensilla.errors import count, listing


def _percent(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}%}"


def _number(value: Any, digits: int = 3) -> str:
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.{digits}f}"


def _duration(seconds: float) -> str:
    unit, size = next(
        pair for pair in [("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 0)] if seconds >= pair[1]
    )
    return f"{seconds / (size or 1e-3):.3g} {unit}"


def _table(rows: list[list[Any]]) -> str:
    """Columns of plain text: the first to the left, the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  " + "  ".join(line).rstrip() for line in lines)


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def render(template: str, values: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sensilla.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "number": _number,
        "duration": _duration,
        "table": _table,
        "listing": listing,
        "count": count,
    }
    text = environment.get_template(template).render(values)
    return text if template.endswith(".html") else printable(text.strip())
