"""Zip archives."""

import tempfile
import zipfile
from pathlib import Path

from sensilla.data.recordings import Reading, Sheet
from sensilla.data.spool import cache_folder
from sensilla.errors import SensillaError
from sensilla.formats import FORMATS, sources
from sensilla.formats.files import read_file
from sensilla.formats.text import LIMIT, most_unpacked

MAX_MEMBERS = 100_000


@FORMATS.register("zip", supports=(".zip",))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """A zip archive, read as the folder that it holds. Archives inside it are not opened."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        members = [own for own in archive.infolist() if not own.filename.lower().startswith("__macosx/")]
        if len(members) > MAX_MEMBERS or sum(own.file_size for own in members) > most_unpacked(path):
            raise SensillaError(f"it is past the limit of {MAX_MEMBERS:,} files, or unpacks to more than {LIMIT}.")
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
