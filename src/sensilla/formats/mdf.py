"""ASAM's measurement data format."""

from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import listing
from sensilla.formats import FORMATS
from sensilla.formats.recorded import Channel, sheet_of


@FORMATS.register("mdf", supports=(".mf4", ".mdf"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """MDF 3 and 4 from vehicles and test benches, in physical values."""
    from asammdf import MDF

    with path.open("rb") as stream:
        if not stream.read(8).startswith((b"MDF", b"UnFinMF")):
            raise ValueError("it does not start as one does")
    with MDF(path) as file:
        signals, start = list(file.iter_channels()), file.header.start_time
    plain = [signal for signal in signals if signal.samples.ndim == 1 and not signal.samples.dtype.names]
    sheet = sheet_of((Channel(own.name, own.samples, own.unit, seconds=own.timestamps) for own in plain), start)
    if others := sorted({signal.name for signal in signals} - {signal.name for signal in plain}):
        sheet.notes.append(f"Left out arrays and bus frames: {listing(others)}.")
    return [sheet]
