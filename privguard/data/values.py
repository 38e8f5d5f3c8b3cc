"""The type of a column of text: numbers, dates, true and false, or text after all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype, is_timedelta64_dtype

from privguard.data.dates import DATE, both_orders
from privguard.errors import InputError

# In a column of numbers or dates these mean "missing". Among other text they are values like any other.
MISSING = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "\\n"}
    | {"<na>", "unknown", "missing", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"}
)
_UNIT = r"(?: ?[$€£¥%] ?)?"
_AMOUNT = r"(?:(?:\d+|[1-9]\d{0,2}(?:[T'\x{2019} ]\d{3})+)(?:[D]\d*)?|[D]\d+)(?:e[+-]?\d+)?"
# Accounts write a negative amount as (5) or 5-.
_SIGNED = f"^(?:(?:[+-]?{_UNIT}|{_UNIT}-)A{_UNIT}|[(]{_UNIT}A{_UNIT}[)]|A-|[+-]?inf(?:inity)?)$"
NUMBER = {
    mark: _SIGNED.replace("A", _AMOUNT).replace("D", mark).replace("T", thousands)
    for mark, thousands in ((".", ","), (",", "."))
}


def distinct_text(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Codes, and the distinct values in lower case with null for every way of writing "missing"."""
    codes, values = pd.factorize(column.astype("str"), use_na_sentinel=False)
    text = pa.chunked_array(pa.array(values, pa.large_string(), from_pandas=True)).combine_chunks()
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return codes, pc.if_else(pc.is_in(text, pa.array(list(MISSING), text.type)), None, text)


def _all_match(text: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def parse_numbers(text: pa.Array, mark: str) -> np.ndarray:
    """NaN where the text is not a number. Arrow's conversion is exact, which pandas' default is not."""
    text = pc.if_else(pc.match_substring_regex(text, NUMBER[mark]), text, None)
    if not _all_match(text, rf"^-?[\d{mark}]+(e-?\d+)?$"):
        text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        text = pc.replace_substring_regex(text, rf"[^\da-z{mark}-]", "")
    text = pc.replace_substring(text, ",", ".")
    whole = text.null_count == 0 and _all_match(text, r"^-?\d{1,18}$")
    return text.cast(pa.int64() if whole else pa.float64()).to_numpy(zero_copy_only=False)


def _dates(text: pa.Array) -> np.ndarray | None:
    """None unless every value is a date and there is only one way to read them all."""
    if not _all_match(text, DATE):
        return None
    readings = [dates for dates in both_orders(text) if np.isnat(dates).sum() == text.null_count]
    return readings[0] if readings and np.array_equal(readings[0], readings[-1], equal_nan=True) else None


def is_text(column: pd.Series) -> bool:
    return not (is_numeric_dtype(column) or is_datetime64_any_dtype(column) or is_timedelta64_dtype(column))


def with_columns(table: pd.DataFrame, columns: Mapping[Any, Any]) -> pd.DataFrame:
    """A copy with those set. pandas' `assign` takes names as keywords, so it fails on one such as "self"."""
    table = table.copy()
    for name, values in columns.items():
        table[name] = values
    return table


def typed(column: pd.Series, decimal: str = ".") -> pd.Series:
    """The column in the type that all its values share. `decimal` decides values such as 1,234."""
    if not is_text(column):
        return column
    codes, text = distinct_text(column)
    mark = next((mark for mark in (decimal, ".", ",") if _all_match(text, NUMBER[mark])), None)
    if mark:
        values = parse_numbers(text, mark)
        if values.dtype.kind == "f" and _all_match(text, r"^\d+$") and (values >= 2**53).any():
            return column  # long identifiers, which floats would merge
    elif _all_match(text, "^(true|false)$"):
        truth = pc.equal(text, "true")
        values = (truth.cast(pa.float64()) if truth.null_count else truth).to_numpy(zero_copy_only=False)
    elif (dates := _dates(text)) is not None:
        values = dates
    else:
        return column
    return pd.Series(values[codes], index=column.index, name=column.name)


def decimal_mark(table: pd.DataFrame, name: str) -> str:
    """The decimal mark of a table of text, from the columns that can be read in only one way."""
    certain = set()
    doubtful = []
    with_commas = [title for title in table if table[title].str.contains(",", regex=False).any()]
    for title in table if with_commas else ():
        text = distinct_text(table[title])[1]
        marks = [mark for mark in NUMBER if _all_match(text, NUMBER[mark])]
        if len(marks) == 1:
            certain.add(marks[0])
        elif marks and title in with_commas:
            doubtful.append(title)
    if doubtful and len(certain) != 1:
        column = table[doubtful[0]]
        example = column[column.str.contains(",", na=False)].iloc[0]
        raise InputError(
            f"In {name}, '{example}' in column '{column.name}' may have a decimal comma or a thousands "
            "separator. Give the decimal mark with --decimal ',' or --decimal '.'"
        )
    return "," if certain == {","} else "."


def typed_table(table: pd.DataFrame, name: str, decimal: str | None = None) -> pd.DataFrame:
    if decimal not in (None, *NUMBER):
        raise InputError(f"--decimal is '.' or ',', not '{decimal}'.")
    mark = decimal or decimal_mark(table, name)
    return pd.DataFrame({title: typed(table[title], mark) for title in table}, index=table.index, copy=False)


def as_floats(column: pd.Series) -> np.ndarray:
    """Numbers as they are, dates as days since 1970, and NaN for anything else."""
    column = typed(column)
    if is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if is_timedelta64_dtype(column):
        column = column.dt.total_seconds() / 86_400
    return numbers_among(column) if is_text(column) else column.to_numpy(np.float64, na_value=np.nan)


def numbers_among(column: pd.Series) -> np.ndarray:
    """Each cell of text as a number, judged by itself, or NaN."""
    codes, text = distinct_text(column)
    return np.asarray(parse_numbers(text, "."), np.float64)[codes]


def kind_of(column: pd.Series) -> str:
    """How the built-in models take a column: "number", "date" or "category"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    column = typed(column)
    if not is_text(column):
        return "date" if is_datetime64_any_dtype(column) else "number"
    # A stray word must not turn a measurement into categories; codes such as 250.83 and V57 are categories.
    numeric = pc.match_substring_regex(distinct_text(column)[1], NUMBER["."])
    numbers = pc.sum(numeric).as_py()
    words = pc.sum(pc.invert(numeric)).as_py()
    return "number" if numbers > 20 and words <= max(3, numbers // 100) else "category"


def looks_like_dates(column: pd.Series) -> bool:
    text = distinct_text(column)[1]
    return text.null_count < len(text) and _all_match(text, DATE)
