"""Filling the templates. Pages escape users' text, and the terminal gets none of its control characters."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from sensilla.errors import count, listing
from sensilla.tasks import TASKS


def _percent(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}%}"


def _number(value: Any, digits: int = 3) -> str:
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.{digits}f}"


def _quantity(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")


def _worst(groups: list[dict[str, Any]], key: str, descending: bool) -> list[dict[str, Any]]:
    known = [row for row in groups if row[key] is not None]
    return sorted(known, key=lambda row: row[key], reverse=descending) if len(known) > 1 else []


def _cells(row: dict[str, Any], columns: list[tuple[str, str, str]]) -> list[str]:
    styles: dict[str, Callable[[Any], str]] = {
        "string": str,
        "number": _number,
        "percent": _percent,
        "quantity": _quantity,
    }
    return [styles[style](row[key]) for _, key, style in columns]


def _duration(seconds: float) -> str:
    unit, size = next(
        pair for pair in [("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 0)] if seconds >= 0.9999 * pair[1]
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


def _templates_of(task: str, known: list[str]) -> dict[str, str]:
    """A task without templates of its own takes those of the task that it is a kind of."""
    kinds = {part.value: part.name for part in TASKS}
    name = next(own for kind in TASKS[task].value.__mro__ if f"{(own := kinds.get(kind))}.txt" in known)
    return {"template": str(name), "page": f"{name}.html" if f"{name}.html" in known else "task.html"}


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
        "quantity": _quantity,
        "worst": _worst,
        "cells": _cells,
        "duration": _duration,
        "table": _table,
        "listing": listing,
        "count": count,
        "zip": lambda first, second: list(zip(first, second, strict=True)),
    }
    if task := values.get("task"):
        values = {**values, **_templates_of(task, environment.list_templates())}
    text = environment.get_template(template).render(values)
    return text if template.endswith(".html") else printable(text.strip())
