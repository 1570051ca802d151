"""Zip archives."""

import tempfile
import zipfile
from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError
from sensilla.formats import FORMATS, sources
from sensilla.formats.files import read_file
from sensilla.formats.text import MAX_UNPACKED_BYTES

MAX_MEMBERS = 100_000


@FORMATS.register("zip", supports=(".zip",))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """A zip archive, read as the folder that it holds. Archives inside it are not opened."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        members = [own for own in archive.infolist() if not own.filename.lower().startswith("__macosx/")]
        if len(members) > MAX_MEMBERS or sum(own.file_size for own in members) > MAX_UNPACKED_BYTES:
            raise SensillaError(
                f"it is past the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES // 2**30} GiB unpacked."
            )
        archive.extractall(folder, [own for own in members if sources.ending(Path(own.filename)) != ".zip"])
        notes: list[str] = []
        sheets = []
        for file in sources.in_folder(folder, notes, shown="it"):
            member = Path(file).relative_to(folder).as_posix()
            for sheet in read_file(Path(file), reading, shown=member):
                sheet.member = member
                sheet.notes += notes
                sheets.append(sheet)
    return sheets
