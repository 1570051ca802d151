"""Spreadsheets."""

from pathlib import Path

import polars as pl

from sensilla.data.recordings import Reading, Sheet
from sensilla.errors import SensillaError, listing
from sensilla.formats import FORMATS, delimited


@FORMATS.register("excel", supports=(".xlsx", ".xlsm", ".xls", ".ods"))
def read(path: Path, reading: Reading) -> list[Sheet]:
    """Workbooks: the largest sheet, and as further recordings those with the same columns."""
    import fastexcel

    book, found, failures = fastexcel.read_excel(path), {}, []
    for name in book.sheet_names:
        words, numbers = (
            pl.DataFrame(book.load_sheet(name, header_row=None, dtypes=kind)) for kind in ("string", "float")
        )
        if words.height:
            try:
                found[name] = delimited.from_utf8(_as_text(words, numbers).encode(), reading=reading)
            except SensillaError as error:
                failures.append(f"sheet {name}: {error}")
    if not found:
        raise SensillaError(failures[0] if failures else "the file is empty.")
    largest = max(found.values(), key=lambda sheet: sheet.table.height * sheet.table.width)
    kept = {name: sheet for name, sheet in found.items() if sheet.table.columns == largest.table.columns}
    if others := [name for name in book.sheet_names if name not in kept]:
        largest.notes.append(f"Left out sheets with other columns: {listing(others)}.")
    for name, sheet in kept.items():
        sheet.constants["sheet"] = name
    return list(kept.values())


def _as_text(words: pl.DataFrame, numbers: pl.DataFrame) -> str:
    """Tab-separated, so that titles and units are found as in any text. As words alone, numbers lose digits."""
    cells = [
        number.cast(pl.String)
        .str.strip_suffix(".0")
        .zip_with(number.is_not_null() & word.cast(pl.Float64, strict=False).is_not_null(), word)
        for word, number in zip(words, numbers, strict=True)
    ]
    clock_only = r"^1899-12-3[01] "  # a time of day, as a spreadsheet stores it
    return (
        pl.DataFrame(cells).select(pl.all().str.replace(clock_only, "")).write_csv(separator="\t", include_header=False)
    )
