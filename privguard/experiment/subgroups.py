"""Dividing records by a column that the user names."""

from itertools import pairwise

import numpy as np
import pandas as pd

from privguard.data import Features
from privguard.data.columns import Column, find_column
from privguard.data.encoder import categories
from privguard.data.values import as_floats, is_text
from privguard.errors import InputError
from privguard.tasks.base import Strata

_MOST_VALUES, _BINS = 12, 5  # a numeric column with more values is cut into quantiles


def named_column(table: Features, column: Column, option: str) -> pd.Series:
    """A number counts the columns from 1, without the label."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{option} names a column, and these records are not a table.")
    return table[find_column(table, column, option)]


def subgroups(column: pd.Series) -> Strata:
    if is_text(column) or column.nunique() <= _MOST_VALUES:
        codes, names = categories(column)
        distinct, merged = np.unique([name or "(missing)" for name in names], return_inverse=True)
        return Strata(str(column.name), merged[codes], list(map(str, distinct)))
    values = as_floats(column)
    is_date = column.dtype.kind == "M"
    # The cuts are rounded, so that none is one person's value.
    cuts = np.nanquantile(values, np.arange(1, _BINS) / _BINS)
    step = 10 ** np.floor(np.log10(max(np.ptp(cuts), 1e-12) / 4))
    cuts = np.unique(np.round(cuts / step) * step)
    shown = [str(np.datetime64(int(cut), "D")) if is_date else f"{cut:g}" for cut in cuts]
    names = [f"under {shown[0]}", *(f"{a} to under {b}" for a, b in pairwise(shown)), f"{shown[-1]} and over"]
    codes = np.where(np.isnan(values), len(names), np.searchsorted(cuts, values, side="right"))
    return Strata(str(column.name), codes, [*names, "(missing)"])
