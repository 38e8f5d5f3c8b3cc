"""A table's cells as the numbers that an estimator makes of them."""

import numpy as np
import pandas as pd


def column_as_numbers(column: pd.Series) -> np.ndarray:
    """Decimals, times, categories and numbers as text are numbers to a tree. Any other cell is NaN."""
    cells = column if column.dtype.kind in "biufmM" else column.astype(object)
    return pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
