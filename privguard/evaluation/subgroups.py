"""Dividing records by a column that the user names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from privguard.data import Dataset, Features
from privguard.data.columns import Column, find_column
from privguard.data.encoding.encoder import categories
from privguard.data.values import as_floats, is_text
from privguard.errors import InputError
from privguard.tasks.base import Strata
from privguard.tasks.strata import ranges

_MOST_VALUES = 12  # a numeric column with more values is cut into quantiles


def named_column(table: Features, column: Column, option: str) -> pd.Series:
    """A number counts the columns from 1, without the label."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{option} names a column, and these records are not a table.")
    return table[find_column(table, column, option)]


def by_columns(dataset: Dataset, columns: Sequence[Column]) -> list[Strata]:
    return [subgroups(named_column(dataset.features, column, "--by")) for column in columns]


def subgroups(column: pd.Series) -> Strata:
    if is_text(column) or column.nunique() <= _MOST_VALUES:
        codes, names = categories(column)
        distinct, merged = np.unique([name or "(missing)" for name in names], return_inverse=True)
        return Strata(str(column.name), merged[codes], list(map(str, distinct)))
    return ranges(str(column.name), as_floats(column), is_date=column.dtype.kind == "M")
