"""National Instruments' TDMS."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import listing
from sensilla.formats import FORMATS
from sensilla.formats.recorded import Channel, sheet_of


@FORMATS.register("tdms", supports=(".tdms",))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """LabVIEW's binary files. Groups that repeat the same channels are separate recordings."""
    from nptdms import TdmsFile

    groups = [group for group in TdmsFile.read(path).groups() if any(len(channel) for channel in group.channels())]
    alike = defaultdict(list)
    for group in groups:
        alike[tuple(channel.name for channel in group.channels())].append(group)
    if len(alike) != 1:
        return [_sheet([channel for group in groups for channel in group.channels()])]
    finest = min(map(_step, groups))
    sheets = [_sheet(group.channels()) for group in groups if _step(group) < 2 * finest or not finest]
    if len(sheets) < len(groups):
        coarse = [group.name for group in groups if _step(group) >= 2 * finest]
        sheets[0].notes.append(f"Left out the same channels at lower rates: {listing(coarse)}.")
    return sheets


def _step(group: Any) -> float:
    return float(group.channels()[0].properties.get("wf_increment", 0))


def _sheet(channels: list[Any]) -> Sheet:
    stamps = [channel.properties.get("wf_start_time") for channel in channels]
    # LabVIEW writes its epoch, 1904, for "no start".
    stamps = [stamp if isinstance(stamp, np.datetime64) and stamp > np.datetime64("1905") else None for stamp in stamps]
    first = min((stamp for stamp in stamps if stamp is not None), default=None)
    titles = [channel.name for channel in channels]
    found = []
    for channel, stamp in zip(channels, stamps, strict=True):
        about = channel.properties
        late = 0 if stamp is None or first is None else (stamp - first) / np.timedelta64(1, "s")
        name = channel.name if titles.count(channel.name) == 1 else f"{channel.group_name}/{channel.name}"
        rate = 1 / about["wf_increment"] if about.get("wf_increment") else None
        found.append(Channel(name, channel[:], about.get("unit_string"), rate, late + about.get("wf_start_offset", 0)))
    return sheet_of(
        found, None if first is None else first.astype("datetime64[us]").astype(datetime).replace(tzinfo=UTC)
    )
