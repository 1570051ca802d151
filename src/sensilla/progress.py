"""Telling the user how far a long job is, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console


@contextmanager
def stage(description: str) -> Iterator[Callable[[float], None]]:
    """Shows a bar in a terminal or a notebook, and yields a function that takes the share done."""
    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    hidden = not (console.is_terminal or console.is_jupyter)
    with progress.Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done: bar.update(task, total=1, completed=done)
