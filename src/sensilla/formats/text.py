"""The text of a file, plain or gzipped."""

import gzip
from pathlib import Path

import charset_normalizer

from sensilla.errors import SensillaError

MAX_UNPACKED_BYTES = 4 * 2**30


def read_text(path: Path) -> str:
    """The whole text, with every line ending in a bare newline."""
    raw = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    decoded = charset_normalizer.from_bytes(raw).best()
    if decoded is None:
        raise SensillaError("it is not text. See 'sensilla list formats' for what can be read.")
    text = str(decoded)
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
