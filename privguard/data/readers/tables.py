"""A table file as a DataFrame."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from privguard.data.limits import check_size
from privguard.data.names import listed, spelling
from privguard.data.readers.header import find_header
from privguard.data.readers.rows import Row, delimited_rows, workbook_rows
from privguard.data.readers.source import Source
from privguard.data.readers.typed_files import READERS
from privguard.data.values import typed_table
from privguard.errors import InputError, blame

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_table(path: str | Path, *, header: int | None = None, decimal: str | None = None) -> pd.DataFrame:
    """The typed table. `header` is the line of the column names (0 for none); `decimal` is "." or ","."""
    source = table_source(Path(path).expanduser(), header)
    return typed_table(source.features, source.name, decimal) if source.untyped else source.features


def table_source(path: Path, header: int | None = None, hints: Collection[str] = ()) -> Source:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() in READERS:
        kind, read = READERS[path.suffix.lower()]
        with blame(f"Cannot read {path} as {kind}"):
            return frame_source(path.name, read(path))
    rows = workbook_rows(path) if path.suffix.lower() in _WORKBOOKS else delimited_rows(path)
    head = list(islice(rows, 1000))
    if not head:
        raise InputError(f"{path} is empty.")
    check_size(path.name, 1, max(len(cells) for _, cells in head))
    lines = [line for line, _ in head]
    if header is None:
        at, start = find_header(head, path.name, hints)
    elif header == 0:
        at, start = None, 0
    elif header in lines:
        at, start = lines.index(header), lines.index(header) + 1
    else:
        raise InputError(f"Line {header} of {path} holds no column names. Give --header their line, or 0.")

    notes = []
    if skipped := [line for line in lines[:start] if at is None or line != lines[at]]:
        notes.append(f"{path.name}: skipped line {listed(skipped)} above the records.")
    if at is None:
        width = Counter(len(cells) for _, cells in head[start:]).most_common(1)[0][0]
        notes.append(f"{path.name} has no header, so its columns go by number.")
    titles = [""] * width if at is None else head[at][1]
    columns = _columns(_records(chain(head[start:], rows), titles, path.name, notes), len(titles), path.name)
    if not len(columns[0]):
        raise InputError(f"{path} has a header and no records.")
    kept = [
        (title.strip(), cells)
        for title, cells in zip(titles, columns, strict=True)
        if title.strip() or cells.null_count < len(cells) or (at is None and cells is not columns[-1])
    ]
    # Columns without a name are called what pandas calls them, which is what a user's model has seen.
    names = [title or (str(j + 1) if at is None else f"Unnamed: {j}") for j, (title, _) in enumerate(kept)]
    table = pa.table([cells for _, cells in kept], names=_unique(names)).to_pandas()
    while len(table) > 1 and _ends_in_footer(table):
        notes.append(f"{path.name}: skipped the closing row '{table.iat[-1, 0]}'.")
        table = table.iloc[:-1]
    return Source(path.name, table, untyped=True, notes=tuple(notes))


def frame_source(name: str, frame: pd.DataFrame, labels: pd.Series | None = None) -> Source:
    """A table that has its types already. Its values stay as they are, as a model fitted on it saw them."""
    check_size(name, *frame.shape)
    return Source(name, frame.set_axis(_unique(map(spelling, frame.columns)), axis=1).reset_index(drop=True), labels)


def _ends_in_footer(table: pd.DataFrame) -> bool:
    """A total or a remark below the records, which would otherwise become a record or a class."""
    last = table.iloc[-1]
    opening = str(last.iloc[0])
    remark = len(last) > 2 and last.iloc[1:].isna().all() and " " in opening
    total = opening.lower().rstrip(":") in ("total", "totals", "grand total", "sum")
    return (remark or total) and (table.iloc[:, 0] == opening).sum() == 1


def _unique(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        free, copy = name, 0
        while free in taken:
            copy += 1
            free = f"{name}.{copy}"
        taken[free] = None
    return list(taken)


def _records(rows: Iterable[Row], titles: list[str], name: str, notes: list[str]) -> Iterator[list[str]]:
    """Rows of exactly the header's width. What is skipped or padded on the way is added to `notes`."""
    width = len(titles)
    skipped, short = [], []
    for line, cells in rows:
        if cells == titles or (len(cells) == 1 and width > 2):
            skipped.append(line)
        elif len(cells) == width:
            yield cells
        elif len(cells) < width:
            short.append(line)
            yield cells + [""] * (width - len(cells))
        elif "".join(cells[width:]).strip():
            raise InputError(
                f"Line {line} of {name} has {len(cells)} cells where {width} are expected. "
                "Put quotation marks around values that contain the separator."
            )
        else:
            yield cells[:width]
    if skipped:
        notes.append(f"{name}: skipped line {listed(skipped)} (a remark, or the header again).")
    if short:
        notes.append(f"{name}: line {listed(short)} ends early; the cells after that count as missing.")


def _columns(records: Iterator[list[str]], width: int, name: str) -> list[pa.ChunkedArray]:
    """Stripped text with null for empty cells, in batches so that few Python strings exist at once."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    count = 0
    while batch := list(islice(records, 2048)):
        count += len(batch)
        check_size(name, count, width)
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            text = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))
            column.append(pc.if_else(pc.equal(text, ""), None, text))
    return [pa.chunked_array(column, pa.large_string()) for column in chunks]
