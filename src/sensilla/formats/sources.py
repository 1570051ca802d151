"""From files, folders, globs and patterns to the files that they name."""

import glob
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sensilla.errors import SensillaError, count, listing
from sensilla.formats import FORMATS, Reader
from sensilla.parts import Part

FIELD = re.compile(r"\{([^\W\d]\w*)(?::(\w*))?\}")
ABOUT = re.compile(r"(readme|licen[cs]e|meta(data)?)\b", re.IGNORECASE)


@dataclass
class Found:
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # path -> the pattern's fields
    pattern: str | None = None  # its part from the first field on, which holds no private folder
    notes: list[str] = field(default_factory=list)


def ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find(sources: list[str], remembered: str | None = None, skip: str | None = None) -> Found:
    """`remembered` is a model's pattern, tried on plain paths. `skip` is the labels file."""
    found = Found()
    kinds: dict[str, str] = {}
    for source in map(os.path.expanduser, sources):
        if FIELD.search(source) and not os.path.exists(source):
            kinds |= _add_pattern(Path(source).as_posix(), found)
        else:
            found.files |= {path: {} for path in _plain(source, found.notes) if path not in found.files}
    skipped = {os.path.realpath(skip)} if skip else set()
    once = {os.path.realpath(path): path for path in found.files}  # a file named twice is one recording
    found.files = {path: found.files[path] for real, path in once.items() if real not in skipped}
    if not found.files:
        raise SensillaError("no data was given. Name a file, a folder, a glob or a pattern.")
    if remembered and not found.pattern:
        expression = re.compile(f"(?:.*/)?{_expression(remembered)}", re.IGNORECASE)
        matches = {
            path: hit.groupdict()
            for path in found.files
            if (hit := expression.fullmatch(Path(path).absolute().as_posix()))
        }
        if len(matches) == len(found.files) or (matches and "{sensor" in remembered):
            if others := len(found.files) - len(matches):
                found.notes.append(f"Left out {count(others, 'file')} unlike {remembered}.")
            found.files, kinds = matches, {name: kind or "?" for name, kind in FIELD.findall(remembered)}
    _give_types(found.files, kinds)
    return found


def format_of(path: Path) -> Part[Reader] | None:
    return next((part for part in FORMATS if ending(path) in part.supports), None)


def in_folder(folder: str, notes: list[str], shown: str) -> list[str]:
    """The files of the format that fills most of it: the rest are its notes, settings and pictures."""
    files = _glob(os.path.join(glob.escape(folder), "**", "*"))
    kinds = {
        path: part.name
        for path in map(_record_of, files)
        if (part := format_of(Path(path))) and not any(map(ABOUT.match, Path(path).relative_to(folder).parts))
    }
    if not kinds:
        raise SensillaError(f"{shown} holds no file of a known format. See 'sensilla list formats'.")
    sizes: Counter[str] = Counter()
    for path in files:
        sizes[kinds.get(_record_of(path), "")] += os.path.getsize(path)
    main = max(sorted(set(kinds.values())), key=sizes.__getitem__)
    paths = [path for path, kind in kinds.items() if kind == main]
    if others := sorted(Path(path).name for path in set(map(_record_of, files)) - set(paths)):
        notes.append(f"Left out {count(len(others), 'file')} of another kind: {listing(others, 3)}.")
    return paths


def _record_of(path: str) -> str:
    """A WFDB record's files all stand for its header."""
    header = os.path.splitext(path)[0] + ".hea"
    return header if path.endswith((".dat", ".atr")) and os.path.isfile(header) else path


def _plain(source: str, notes: list[str]) -> list[str]:
    if os.path.isdir(source):
        return in_folder(source, notes, shown=source)
    if paths := [source] if os.path.exists(source) else _glob(source):
        return [_record_of(path) for path in paths]
    raise SensillaError(f"no file matches {source}." if glob.has_magic(source) else f"{source} does not exist.")


def _glob(wildcard: str) -> list[str]:
    """Matching files, with run2 before run10."""
    paths = [path for path in glob.glob(wildcard, recursive=True) if os.path.isfile(path)]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))


def _add_pattern(pattern: str, found: Found) -> dict[str, str]:
    kinds = dict(FIELD.findall(pattern))
    if wrong := [name for name, kind in kinds.items() if kind not in ("", "d", "s") or name in ("file", "row")]:
        raise SensillaError(
            f"{pattern}: the field {wrong[0]} must read {{name}}, {{name:d}} or {{name:s}}, "
            "with a name other than file or row."
        )
    expression = re.compile(_expression(pattern))
    wildcard = re.sub(r"(?<!/)\*{2,}|\*{2,}(?!/)", "*", FIELD.sub("*", pattern.replace("[", "[[]")))
    candidates = {path: expression.fullmatch(Path(path).as_posix()) for path in _glob(wildcard)}
    matches = {path: hit.groupdict() for path, hit in candidates.items() if hit}
    if not matches:
        raise SensillaError(f"no file matches the pattern {pattern}.")
    fixed = pattern[: pattern.index("{")].rpartition("/")[0]
    tail = pattern.removeprefix(f"{fixed}/")
    alike = _glob(os.path.join(glob.escape(fixed), *["*"] * tail.count("/"), f"*{Path(tail).suffix.partition('{')[0]}"))
    if others := sorted(Path(path).name for path in {*alike, *candidates} - set(matches)):
        found.notes.append(f"{count(len(others), 'file')} did not match the pattern: {listing(others, 3)}.")
    found.files |= matches
    found.pattern = tail
    return kinds


def _expression(pattern: str) -> str:
    parts, seen = [], set()
    for piece in re.split(r"(\{[^{}]*\}|\*\*/|\*|\?)", pattern):
        if placeholder := FIELD.fullmatch(piece):
            name, kind = placeholder.groups()
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>{'[0-9]+' if kind == 'd' else '[^/]+'})")
            seen.add(name)
        else:
            parts.append({"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}.get(piece, re.escape(piece)))
    return "".join(parts)


def _give_types(files: dict[str, dict[str, Any]], kinds: dict[str, str]) -> None:
    """A field of digits is an integer. The kind `?` lets a remembered field that mixes both stay text."""
    for name, kind in kinds.items():
        having = [fields for fields in files.values() if name in fields]
        words = [fields[name] for fields in having if not re.fullmatch("[0-9]{1,18}", fields[name])]
        if not kind and 0 < len(words) < len(having):
            raise SensillaError(
                f"the field {{{name}}} mixes integers and text such as {words[0]!r}. "
                f"Write {{{name}:s}} to take all as text, or {{{name}:d}} for the integers alone."
            )
        if kind != "s" and not words:
            for fields in having:
                fields[name] = int(fields[name])
