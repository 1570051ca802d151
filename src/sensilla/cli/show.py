"""Results go to standard output, and notes to standard error."""

import json
import logging
import sys
from typing import Any


def say(text: str) -> None:
    from sensilla.report.text import printable

    print(printable(text), file=sys.stderr)


def result(template: str, summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=1, default=str))
        return
    from sensilla.report.text import render

    for note in summary.get("notes", []):
        say(f"note: {note}")
    print(render(template, summary), flush=True)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"note: {record.getMessage()}")
