"""EDF, BDF and WFDB, with their annotations as labels."""

import itertools
from datetime import datetime
from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError
from sensilla.formats import FORMATS
from sensilla.formats.recorded import Channel, sheet_of, with_intervals


@FORMATS.register("edf", supports=(".edf", ".bdf"))
def read_edf(path: Path, reading: Reading) -> list[Sheet]:
    """EDF and BDF in physical units. Annotations become the column `label`."""
    import edfio

    file = edfio.read_bdf(path) if path.suffix.lower() == ".bdf" else edfio.read_edf(path)
    if not file.is_continuous:
        raise SensillaError("it is EDF+D with pauses, whose times cannot be read. Split it into continuous files.")
    try:
        start = file.startdatetime
    except edfio.AnonymizedDateError:
        start = None
    channels = [Channel(own.label, own.data, own.physical_dimension, own.sampling_frequency) for own in file.signals]
    sheet = sheet_of(channels, start)
    marks = [(own.onset, own.onset + (own.duration or 0), own.text) for own in file.annotations]
    return [with_intervals(sheet, "label", marks, max(own.sampling_frequency for own in file.signals))]


@FORMATS.register("wfdb", supports=(".hea",))
def read_wfdb(path: Path, reading: Reading) -> list[Sheet]:
    """PhysioNet records. Beats in the .atr file become the column `label`, and rhythms the column `rhythm`."""
    import wfdb

    record = wfdb.read_record(path.absolute(), layout="expanded")
    about, rate = record.metadata, float(record.metadata.fs)
    start = datetime.combine(about.base_date, about.base_time) if about.base_date and about.base_time else None
    sheet = sheet_of(
        (
            Channel(own.name or f"channel {number}", values, own.units, rate * len(values) / about.n_frames)
            for number, (own, values) in enumerate(zip(about.signals, record.signals.values, strict=True), 1)
        ),
        start,
    )
    if not (annotated := path.with_suffix(".atr")).is_file():
        return [sheet]
    marks = wfdb.read_annotations(annotated.absolute())
    rows = list(zip(marks.sample / (marks.fs or rate), marks.symbol, marks.aux_note, strict=True))
    changes = [(time, note.strip("(\x00")) for time, symbol, note in rows if symbol == "+"]
    rhythms = [(time, end, name) for (time, name), (end, _) in itertools.pairwise([*changes, (float("inf"), "")])]
    sheet = with_intervals(sheet, "label", [(time, time, symbol) for time, symbol, _ in rows if symbol != "+"], rate)
    return [with_intervals(sheet, "rhythm", rhythms, rate)]
