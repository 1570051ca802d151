"""`sensilla demo`."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sensilla
from sensilla.cli.commands import Json, app, fit
from sensilla.cli.show import say
from sensilla.options import FitOptions

__all__ = ["app"]


@app.command(sort_key=0)
def demo(
    *,
    output: Annotated[Path, Parameter(alias="-o", help="The folder for the data, the model and the report.")] = Path(
        "sensilla-demo"
    ),
    samples: Annotated[
        bool, Parameter(help="Only write the data, with the simulated files that the guides use.")
    ] = False,
    live: Annotated[bool, Parameter(help="Serve the model, with replayed watches, to show the dashboard.")] = False,
    port: Annotated[int, Parameter(help="For --live.")] = 8000,
    json: Json = None,
) -> None:
    """Run the main job on real smartwatch data, and say what to try next."""
    from sensilla.demo import OPTIONS, copy_data, write_samples

    if samples:
        say(f"Wrote {', '.join(path.name for path in write_samples(output))} in {output}")
        return None
    data, model = str(copy_data(output)), str(output / "watch.sensilla")
    typed = [word for name, value in OPTIONS.items() for word in (f"--{name}", value)]
    if live and os.path.exists(model):
        return _live_demo(data, Path(model), port)
    say("Ten people did seven shoulder exercises wearing a smartwatch. Can a model name the exercise for a new person?")
    say(f"\n$ {shlex.join(['sensilla', 'fit', data, *typed, '-o', model])}\n")
    fit(data, output=Path(model), options=FitOptions.of(OPTIONS), json=json)
    if live:
        return _live_demo(data, Path(model), port)
    say("\nOpen the report in a browser. Then try:")
    for words in (["inspect", data, "--plot"], ["predict", model, data], ["evaluate", model, data, "--by", "side"]):
        say(f"  sensilla {shlex.join(words)}")
    say("  sensilla fit YOUR.csv --target COLUMN --group COLUMN -o yours.sensilla")
    say("  sensilla demo --live")
    return None


def _live_demo(data: str, model: Path, port: int) -> None:
    from sensilla.cli.live import until_stopped
    from sensilla.demo.live import play

    with tempfile.TemporaryDirectory() as folder:
        service = sensilla.load(model).serve(port=port, store=Path(folder) / "demo.db")
        say("Open the address below in a browser. After a quarter of a minute, one watch's sensor sticks.")
        until_stopped(service, model, lambda: play(data, service))
