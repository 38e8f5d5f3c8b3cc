"""Numbers and dates, read one cell at a time, so that no record changes how another is read.

A cell reads alike as text and as the number or date that pandas makes of it, since one record can flip a dtype.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from enum import IntEnum, auto
from numbers import Real
from typing import Literal, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_datetime64_any_dtype

from privguard.data.dates import both_orders
from privguard.data.names import spelling
from privguard.data.values import as_floats, distinct_text, is_text, parse_numbers
from privguard.errors import InputError

Mark: TypeAlias = Literal[".", ","]
Order: TypeAlias = Literal["ymd", "dmy", "mdy"]  # "ymd" settles nothing: 01/02/2024 is then no date
Way = TypeVar("Way", Mark, Order)

_STRAYS = 4  # so few cells are slips, and say nothing of how a table is written


class Form(IntEnum):
    """What one cell looks like."""

    MISSING = auto()
    WHOLE = auto()  # 12, true
    FRACTION = auto()  # 1.234, where the point may also separate thousands
    POINT = auto()  # 1.5
    COMMA = auto()  # 1,5
    UNCLEAR_COMMA = auto()  # 1,234
    DATE = auto()  # 2024-03-25
    DAY_FIRST = auto()  # 25/03/2024
    MONTH_FIRST = auto()  # 03/25/2024
    UNCLEAR_DATE = auto()  # 01/02/2024
    WORD = auto()


NUMBER_FORMS = (Form.WHOLE, Form.FRACTION, Form.POINT, Form.COMMA, Form.UNCLEAR_COMMA)
DATE_FORMS = (Form.DATE, Form.DAY_FIRST, Form.MONTH_FIRST, Form.UNCLEAR_DATE)


def _as_text(value: object) -> str:
    """A number gets an exponent and many digits, which no decimal mark can misread."""
    if isinstance(value, timedelta):
        value = value.total_seconds() / 86_400
    return f"{float(value):.17e}" if isinstance(value, Real | Decimal) else spelling(value)


def _text(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(_as_text, na_action="ignore")
    codes, text = distinct_text(column)
    return codes, pc.replace_substring_regex(pc.replace_substring_regex(text, "^true$", "1"), "^false$", "0")


def _numbers(text: pa.Array) -> dict[Mark, np.ndarray]:
    return {".": parse_numbers(text, ".").astype(float), ",": parse_numbers(text, ",").astype(float)}


def _dates(text: pa.Array) -> dict[Order, np.ndarray]:
    day_first, month_first = (as_floats(pd.Series(dates)) for dates in both_orders(text))
    return {"dmy": day_first, "mdy": month_first, "ymd": np.where(day_first == month_first, day_first, np.nan)}


def cell_forms(column: pd.Series) -> np.ndarray:
    """The Form of each cell."""
    if not is_text(column):
        values = as_floats(column)
        cases = [~np.isfinite(values), is_datetime64_any_dtype(column), values == np.floor(values)]
        return np.select(cases, [Form.MISSING, Form.DATE, Form.WHOLE], Form.FRACTION)
    codes, text = _text(column)
    point, comma = _numbers(text).values()
    day_first, month_first, either_first = map(np.isfinite, _dates(text).values())
    has_comma = pc.match_substring(text, ",").fill_null(False).to_numpy(zero_copy_only=False)
    first_that_fits = {
        Form.MISSING: text.is_null().to_numpy(zero_copy_only=False) | np.isinf(point),
        Form.UNCLEAR_COMMA: np.isfinite(point) & np.isfinite(comma) & has_comma,
        Form.WHOLE: point == np.floor(point),
        Form.FRACTION: np.isfinite(point) & np.isfinite(comma),
        Form.POINT: np.isfinite(point),
        Form.COMMA: np.isfinite(comma),
        Form.DATE: either_first,
        Form.UNCLEAR_DATE: day_first & month_first,
        Form.DAY_FIRST: day_first,
        Form.MONTH_FIRST: month_first,
    }
    return np.select(list(first_that_fits.values()), list(first_that_fits), Form.WORD)[codes]


def count_forms(column: pd.Series) -> Counter[int]:
    """Of the cells that are text. The others need no reading."""
    return Counter(dict(enumerate(np.bincount(cell_forms(column)).tolist())) if is_text(column) else {})


def decimal_marks(counts: list[Counter[int]]) -> list[Mark]:
    """For each column, from its counts of forms: the mark that most of its cells show, or else most of the table's."""
    table: Counter[int] = Counter()
    for count in counts:
        table.update(count)
    if table[Form.COMMA] + table[Form.UNCLEAR_COMMA] <= _STRAYS:
        return ["."] * len(counts)
    voters = [count if count[Form.COMMA] != count[Form.POINT] else table for count in counts]
    return ["," if votes[Form.COMMA] > votes[Form.POINT] else "." for votes in voters]


def date_order(count: Counter[int]) -> Order:
    if count[Form.DAY_FIRST] == count[Form.MONTH_FIRST]:
        return "ymd"
    return "dmy" if count[Form.DAY_FIRST] > count[Form.MONTH_FIRST] else "mdy"


def _settle(
    column: pd.Series, codes: np.ndarray, ways: Mapping[Way, np.ndarray], chosen: Way, fault: str
) -> np.ndarray:
    """Each cell in the chosen way, or else in its only way. A column that is written in another way is refused."""
    readings = np.stack(list(ways.values()))
    lowest = np.fmin.reduce(readings)[codes]
    unclear = lowest < np.fmax.reduce(readings)[codes]
    values = ways[chosen][codes]
    foreign = np.isnan(values) & ~np.isnan(lowest)
    if unclear.any() and foreign.sum() > max(_STRAYS, len(column) / 10):
        raise InputError(f"'{column[unclear].iloc[0]}' in column '{column.name}' can be read in two ways: {fault}")
    return np.where(foreign & ~unclear, lowest, values)


def read_numbers(column: pd.Series, decimal: Mark) -> np.ndarray:
    """NaN where a cell is no number. `decimal` settles cells such as 1,234."""
    if not is_text(column):
        return np.full(len(column), np.nan) if is_datetime64_any_dtype(column) else as_floats(column)
    codes, text = _text(column)
    fault = (
        f"the model's decimal mark is '{decimal}', and many cells have the other. "
        "Write them all with that mark, or train with --decimal."
    )
    return _settle(column, codes, _numbers(text), decimal, fault)


def read_dates(column: pd.Series, order: Order) -> np.ndarray:
    """Days since 1970, and NaN where a cell is no date. `order` settles cells such as 01/02/2024."""
    if not is_text(column):
        return as_floats(column) if is_datetime64_any_dtype(column) else np.full(len(column), np.nan)
    codes, text = _text(column)
    fault = f"the model's dates are in the order {order}, and many cells are not. Write YYYY-MM-DD."
    return _settle(column, codes, _dates(text), order, fault)
