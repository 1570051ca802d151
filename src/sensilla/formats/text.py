"""The text of a file, plain or gzipped, of any size."""

import codecs
import gzip
import io
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer
import numpy as np

from sensilla.data import store
from sensilla.errors import SensillaError

Content = bytes | mmap.mmap
MAX_UNPACKED_BYTES, MAX_PACKING = 4 * 2**30, 50
LIMIT = f"{MAX_UNPACKED_BYTES // 2**30} GiB, or {MAX_PACKING} times its own size if that is more"
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")
BLOCK_BYTES = 24 * 2**20  # the C library gets a block of 32 MiB or more from the system afresh each time


def most_unpacked(path: Path) -> int:
    return max(MAX_UNPACKED_BYTES, MAX_PACKING * path.stat().st_size)


def read_text(path: Path) -> str:
    return decoded(read_utf8(path)[:])


def decoded(content: bytes) -> str:
    """With every line ending in a bare newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        place = content[max(0, error.start - 20) : error.end].rpartition(b"\n")[2].decode(errors="replace")
        raise SensillaError(f"it mixes UTF-8 with another encoding, at {place!r}. Save it again as UTF-8.") from error


def read_utf8(path: Path) -> Content:
    """A file that is UTF-8 already is mapped, not copied."""
    if path.suffix.lower() == ".gz" or not path.is_file() or not path.stat().st_size:
        content = store.joined(_streamed(path))
    else:
        with path.open("rb") as stream:
            content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if (encoding := _encoding(content)) != "utf_8" or re.search(rb"\r[^\n]", content[: 2**16]):
        content = store.joined(_recoded(content, encoding))
    if len(CONTROL.findall(content[:2000])) > len(content[:2000]) / 20:
        raise SensillaError("it is not text. See 'sensilla list formats' for what can be read.")
    if not re.search(rb"[^\s\xef\xbb\xbf]", content):
        raise SensillaError("the file is empty.")
    return content


def _encoding(content: Content) -> str:
    """Judged from the first lines that are not plain ASCII."""
    codes = np.frombuffer(content, np.uint8)
    low = next((low for low in range(0, len(codes), BLOCK_BYTES) if codes[low : low + BLOCK_BYTES].max() > 127), None)
    if low is None:
        return "utf_8"
    lines = content[content.rfind(b"\n", 0, low) + 1 : line_end(content, low + BLOCK_BYTES)]
    lines = lines.removesuffix(b"\n") if len(lines) % 2 else lines  # in UTF-16 that is half a character
    # Tables have too few words for its statistics, which took UTF-8 for Korean: let validity alone decide.
    best = charset_normalizer.from_bytes(lines, steps=1, chunk_size=1, threshold=9, cp_isolation=ENCODINGS).best()
    return best.encoding if best else "latin_1"


def line_end(content: Content, place: int) -> int:
    """Where the next line begins."""
    return content.find(b"\n", place) + 1 or len(content)


def _recoded(content: Content, encoding: str) -> Iterator[bytes]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
    for low in range(0, len(content), BLOCK_BYTES):
        yield decoder.decode(content[low : low + BLOCK_BYTES], final=low + BLOCK_BYTES >= len(content)).encode()


def _streamed(path: Path) -> Iterator[bytes]:
    is_packed, size = path.suffix.lower() == ".gz", 0
    with gzip.open(path) if is_packed else path.open("rb") as stream:
        while piece := stream.read(BLOCK_BYTES):
            if is_packed and (size := size + len(piece)) > most_unpacked(path):
                raise SensillaError(f"it unpacks to more than the limit of {LIMIT}. Unpack it first.")
            yield piece
