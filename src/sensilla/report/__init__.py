"""What `fit` and `evaluate` found: as data, as text and as one offline page."""

import html
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sensilla.data.runs import Floats
from sensilla.files import replacing
from sensilla.tasks import Figure


@dataclass(frozen=True)
class Excerpt:
    """A window to draw. It goes into the page alone, never into a model file."""

    about: dict[str, Any]
    signal: Floats  # [channel, time]


@dataclass(frozen=True, repr=False)
class Report:
    """`summary` is the document that `--json` prints. `report["test"]["accuracy"]` reads from it."""

    summary: dict[str, Any]
    mistakes: list[Excerpt] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def __getitem__(self, key: str) -> Any:
        return self.summary[key]

    def html(self) -> str:
        from sensilla.report.page import render_report

        return render_report(self.summary, [(own.about, own.signal) for own in self.mistakes], self.figures)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the HTML page."""
        with replacing(Path(path)) as stream:
            stream.write(self.html().encode())

    def __repr__(self) -> str:
        from sensilla.report.text import render

        return render("report.txt", self.summary)

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self.html())}" style="width:100%;height:900px;border:0"></iframe>'
