"""The `.ts` files of the UEA and UCR archives."""

from pathlib import Path

import numpy as np
import polars as pl

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError
from sensilla.formats import FORMATS
from sensilla.formats.layouts import cases_sheet, dimensions
from sensilla.formats.text import read_text


@FORMATS.register("ts", supports=(".ts",))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """Cases of the UEA and UCR archives, of equal or unequal length, plain or gzipped."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1)]
    header = {words[0]: words[1:] for _, line in lines if line.startswith("@") and (words := line.lower().split())}
    if "@data" not in header:
        raise SensillaError("it has no @data line, which a .ts file needs.")
    if header.get("@timestamps") == ["true"]:
        raise SensillaError("cases with time stamps cannot be read. Save them as a table with a time column.")
    labelled = any(header.get(key, [])[:1] == ["true"] for key in ("@classlabel", "@targetlabel"))
    cases: list[np.ndarray] = []
    labels = []
    for number, line in lines:
        if not line or line[0] in "#%@":
            continue
        channels = line.replace("?", "nan").split(":")
        if labelled:
            labels.append(channels.pop().replace("nan", "") if line.endswith(":?") else channels.pop())
        try:
            cases.append(np.array([channel.split(",") for channel in channels], float).T)
        except ValueError as error:
            raise SensillaError(f"line {number} is not channels of numbers, all of one length.") from error
        if not channels or cases[-1].shape[1] != cases[0].shape[1]:
            raise SensillaError(f"line {number} has {len(channels)} channels, unlike the first case.")
    if not cases:
        raise SensillaError("it has no cases.")
    about = pl.DataFrame({"label": labels}) if labelled else pl.DataFrame()
    lengths = np.array([len(case) for case in cases])
    return [cases_sheet(np.concatenate(cases), lengths, about, dimensions(cases[0].shape[1], reading))]
