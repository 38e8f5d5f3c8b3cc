"""A column's grid: round numbers and common values, each of which many persons share."""

from collections.abc import Iterator
from itertools import count

import numpy as np

FEWEST_PERSONS = 10  # behind each point of the grid
_STEPS_IN_SPREAD = 10  # at least, within the interquartile range
_MOST_FINE_POINTS = 64  # at finer steps than that, where values crowd together
_FINEST = 1e-12  # as a share of the usual step


def _round_steps(largest_first: float) -> Iterator[float]:
    """Ever larger ones among 1, 2, 5, 10, 20 and so on, at any scale."""
    for power in count(int(np.floor(np.log10(largest_first)))):
        for digit, following in ((1, 2), (2, 5), (5, 10)):
            if following * 10.0**power > largest_first:
                yield digit * 10.0**power


def _shared(values: np.ndarray, persons: np.ndarray, fewest_rows: int = 0) -> np.ndarray:
    """The distinct values that enough persons have."""
    distinct, codes, rows = np.unique(values, return_inverse=True, return_counts=True)
    holdings = np.unique(persons * len(distinct) + codes)
    return distinct[(np.bincount(holdings % len(distinct)) >= FEWEST_PERSONS) & (rows >= fewest_rows)]


def _grid(values: np.ndarray, persons: np.ndarray, downward: bool) -> np.ndarray:
    """The common values, and round numbers for the rest. The sparser the values, the rounder the numbers."""
    points = _shared(values, persons)
    rare = ~np.isin(values, points)
    values, persons = values[rare], persons[rare]
    if len(values) < FEWEST_PERSONS:
        return points
    spread = np.subtract(*np.percentile(values, [75, 25])) or np.ptp(values) or 1
    usual = next(_round_steps(spread / _STEPS_IN_SPREAD))
    crowd = max(FEWEST_PERSONS, len(values) // _MOST_FINE_POINTS)
    ordered = np.sort(values)
    narrowest = np.min(ordered[crowd - 1 :] - ordered[: len(ordered) - crowd + 1])  # no finer step gathers a crowd
    for step in _round_steps(np.clip(narrowest, usual * _FINEST, spread / _STEPS_IN_SPREAD)):
        if len(values) < FEWEST_PERSONS or step > 2 * np.abs(values).max():
            break
        rounded = (np.floor if downward else np.round)(values / step) * step
        points = np.union1d(points, _shared(rounded, persons, crowd if step < usual else 0))
        left = ~np.isin(rounded, points)
        values, persons = values[left], persons[left]
    return points


def snapped_to_grid(values: np.ndarray, persons: np.ndarray, downward: bool, has_zeros: bool = False) -> np.ndarray:
    """Missing values stay missing. `has_zeros` says that the column has zeros besides these values."""

    def moved_to(points: np.ndarray) -> np.ndarray:
        points = np.union1d(points, 0) if has_zeros or not len(points) else points
        borders = points[1:] if downward else (points[:-1] + points[1:]) / 2
        return points[np.searchsorted(borders, values[known], side="right" if downward else "left")]

    known = np.isfinite(values)
    snapped = values.copy()
    if known.any():  # a point may lose values to a nearer one, and then goes too
        snapped[known] = moved_to(_shared(moved_to(_grid(values[known], persons[known], downward)), persons[known]))
    return snapped
