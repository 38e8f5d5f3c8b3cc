"""A delimited file or a workbook as numbered rows of text."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from fsspec.implementations.local import LocalFileSystem
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from privguard.data.limits import MAX_TEXT_BYTES
from privguard.data.names import listed, spelling
from privguard.errors import InputError

Row = tuple[int, list[str]]  # the line number from 1, and the cells
# The first wins a tie. Commas come last because they also occur in numbers and names.
_SEPARATORS = "\t;|,"
_SPACE_AFTER_QUOTE = re.compile(rb'"(?<![\t;|, \n"]") +(?=[\t;|,\r\n]|\Z)')
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)" *')
_QUOTED_OPENING = re.compile(rb'(^|\t) *"', re.MULTILINE)


def _text(path: Path) -> bytes:
    """The file's text, as UTF-8."""
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise ValueError(f"it must hold one table, and holds {listed(names) or 'nothing'}")
        with LocalFileSystem().open(str(path.resolve()), "rb", compression="infer") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}. Give one whole table.") from error
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds more than {MAX_TEXT_BYTES:,} bytes, the limit. Give a sample of it.")
    # With one byte to judge by, no encoding looks more natural than another, and the first that decodes all wins.
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = from_bytes(
        raw, steps=1, chunk_size=1, threshold=10, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text table. Give a CSV or TSV in UTF-8, Parquet, xlsx or .npz file.")
    return str(text).encode()


def _has_content(cells: list[str]) -> bool:
    """False for an empty row and for a rule of dashes."""
    return bool("".join(cells).replace("-", "").strip())


def _split(text: bytes, separator: str, name: str = "", quoted: bool = True) -> Iterator[Row]:
    # A StringIO would hold four bytes for every character.
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    # Strict, since a stray quotation mark would otherwise swallow the records after it.
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting)
    line = 1
    try:
        for cells in reader:
            if _has_content(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} of {name} cannot be read ({error}). Check its quotation marks.") from error


def _even_rows(text: bytes, separator: str) -> int:
    """How many of the first rows have the usual number of cells, if that is more than one."""
    widths: Counter[int] = Counter()
    # A wrong separator misplaces the quotation marks; the rows before that still count.
    with suppress(InputError):
        for _, cells in islice(_split(text, separator), 200):
            widths[len(cells)] += 1
    return max((count for width, count in widths.items() if width > 1), default=0)


def _lone_cells(text: bytes) -> int:
    """How many of the first rows are one cell each, if commas part cells."""
    with suppress(InputError):
        return sum(len(cells) == 1 for _, cells in islice(_split(text, ","), 200))
    return 0


def _is_plain_tsv(text: bytes) -> bool:
    """Whether tabs part every line alike, and its quotation marks make no sense as quoting."""
    if not _QUOTED_OPENING.search(text):
        return False
    widths = {len(cells) for _, cells in _split(text, "\t", quoted=False)}
    if len(widths) > 1 or widths == {1}:
        return False
    try:
        return {len(cells) for _, cells in _split(text, "\t")} != widths
    except InputError:
        return True


def _unquoted(cell: str) -> str:
    """A cell that is quoted properly reads as in any other file, so no record decides how the others are read."""
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def delimited_rows(path: Path) -> Iterator[Row]:
    written = _text(path)
    text = _SPACE_AFTER_QUOTE.sub(b'"', written)
    if b"\t" in text and _is_plain_tsv(text):
        return ((line, list(map(_unquoted, cells))) for line, cells in _split(written, "\t", path.name, quoted=False))
    counts = {separator: _even_rows(text, separator) for separator in _SEPARATORS}
    separator = max(counts, key=counts.__getitem__)
    if 1.5 * counts[separator] < _even_rows(text, " "):
        separator = " "
    if not counts[","] and 2 * _even_rows(text, separator) < _lone_cells(text):
        separator = ","  # it is one column of sentences
    return _split(text, separator, path.name)


def workbook_rows(path: Path) -> Iterator[Row]:
    """The workbook's one table. Sheets under a tenth of its length are taken for notes."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [info.name for info in book.sheets_metadata if info.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, OSError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}. Save it again as xlsx or CSV.") from error
    sheets.sort(key=lambda sheet: -sheet.height)
    tables = [sheet.name for sheet in sheets if sheet.width > 1 and sheet.height * 10 > sheets[0].height]
    if len(tables) > 1:
        raise InputError(f"{path} has several tables (sheets {listed(tables)}). Save the one you mean by itself.")
    for line, values in enumerate(sheets[0].to_python(skip_empty_area=False) if sheets else [], 1):
        if _has_content(cells := [spelling(value) for value in values]):
            yield line, cells
