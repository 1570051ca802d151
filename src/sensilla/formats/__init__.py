"""A module per family of file formats: a path in, a `Sheet` for each of its tables out."""

from collections.abc import Callable
from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.parts import Registry

Reader = Callable[[Path, Reading], list[Sheet]]

# What a format supports is its file endings.
FORMATS: Registry[Reader] = Registry("format", __name__)
