"""The text of a file, plain or gzipped."""

import gzip
import re
from pathlib import Path

import charset_normalizer

from sensilla.errors import SensillaError

MAX_UNPACKED_BYTES = 4 * 2**30
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


def read_text(path: Path) -> str:
    """The whole text, with every line ending in a bare newline."""
    raw = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    # Tables have too few words for its statistics, which took UTF-8 for Korean: let validity alone decide.
    text = str(charset_normalizer.from_bytes(raw, steps=1, chunk_size=1, threshold=9, cp_isolation=ENCODINGS).best())
    if len(CONTROL.findall(text[:2000])) > len(text[:2000]) / 20:
        raise SensillaError("it is not text. See 'sensilla list formats' for what can be read.")
    if not text or text.isspace():
        raise SensillaError("the file is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _unpacked(path: Path) -> bytes:
    pieces: list[bytes] = []
    with gzip.open(path) as stream:
        while piece := stream.read(2**24):
            pieces.append(piece)
            if len(pieces) * 2**24 > MAX_UNPACKED_BYTES:
                raise SensillaError(
                    f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB. Split it."
                )
    return b"".join(pieces)
