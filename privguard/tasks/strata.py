"""Dividing records by ranges of a number."""

from itertools import pairwise

import numpy as np

from privguard.tasks.base import Strata

_BINS = 5


def ranges(title: str, values: np.ndarray, is_date: bool = False) -> Strata:
    """About equally full. The cuts are rounded, so that none is one person's value. Dates are days since 1970."""
    cuts = np.nanquantile(values, np.arange(1, _BINS) / _BINS)
    step = 10 ** np.floor(np.log10(max(np.ptp(cuts), 1e-12) / 4))
    cuts = np.unique(np.round(cuts / step) * step)
    shown = [str(np.datetime64(int(cut), "D")) if is_date else f"{cut:g}" for cut in cuts]
    names = [f"under {shown[0]}", *(f"{a} to under {b}" for a, b in pairwise(shown)), f"{shown[-1]} and over"]
    codes = np.where(np.isnan(values), len(names), np.searchsorted(cuts, values, side="right"))
    return Strata(title, codes, [*names, "(missing)"])
