"""Sound files."""

from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.formats import FORMATS
from sensilla.formats.recorded import Channel, sheet_of


@FORMATS.register("audio", supports=(".wav", ".flac", ".ogg"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """WAV, FLAC and Ogg, with whole-number samples scaled to between -1 and 1."""
    import soundfile

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return [sheet_of(Channel(f"channel {number}", values, rate=rate) for number, values in enumerate(samples.T, 1))]
