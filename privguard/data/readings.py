"""The ways in which a user may have read a table's file before training on it."""

import io
from collections.abc import Iterator

import pandas as pd

from privguard.data.values import is_text, with_columns

_PLAIN_NUMBER = r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?"


def readings(typed: pd.DataFrame, cells: pd.DataFrame | None) -> Iterator[pd.DataFrame]:
    """As pandas reads the `cells`; then with amounts such as 12%, or dates, or both read too; then `typed`.

    `typed` is privguard's own reading. A table that came with its types has only that one.
    """
    if cells is None:
        yield typed
        return
    read = pd.read_csv(io.StringIO(cells.to_csv(index=False)), skip_blank_lines=False, low_memory=False)
    read = read.set_axis(typed.columns, axis=1)
    numbers = [name for name, column in typed.items() if column.dtype.kind in "iuf"]
    # These take the file's decimal mark, and are exact to the last digit.
    plain = [name for name in numbers if not is_text(read[name]) or _is_plain(read[name])]
    amounts = [name for name in numbers if name not in plain]
    dates = [name for name, column in typed.items() if column.dtype.kind == "M"]
    for parsed in dict.fromkeys(map(tuple, ([], amounts, dates, amounts + dates))):
        yield with_columns(read, {name: typed[name] for name in (*plain, *parsed)})
    yield typed


def _is_plain(column: pd.Series) -> bool:
    return bool(column.dropna().astype(str).str.fullmatch(_PLAIN_NUMBER).all())
