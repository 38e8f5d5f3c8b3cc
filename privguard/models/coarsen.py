"""Training trees on rounded values, so that no threshold stands at one or two members' own.

Each value moves to the nearest point that many members share. Thresholds then fall between those points, so the
fitted model takes raw values and needs no rounding step.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from privguard.errors import InputError
from privguard.models.boosters import XGBOOST
from privguard.models.contents import is_a, parts
from privguard.models.trees import is_tree_model, tree_models

FEWEST_PERSONS = 10  # behind each point of the grid
_STEPS_IN_SPREAD = 10  # at least, within the interquartile range
_MARK = "coarsened_"
_CATEGORY_SETTINGS = ("categorical_features", "categorical_feature", "categorical_column", "cat_features")


def _round_steps(largest_first: float) -> Iterator[float]:
    """Ever larger ones among 1, 2, 5, 10, 20 and so on, at any scale."""
    for power in count(int(np.floor(np.log10(largest_first)))):
        for digit, following in ((1, 2), (2, 5), (5, 10)):
            if following * 10.0**power > largest_first:
                yield digit * 10.0**power


def _shared(values: np.ndarray, persons: np.ndarray) -> np.ndarray:
    """The distinct values that enough persons have."""
    distinct, codes = np.unique(values, return_inverse=True)
    holdings = np.unique(persons * len(distinct) + codes)
    return distinct[np.bincount(holdings % len(distinct)) >= FEWEST_PERSONS]


def _grid(values: np.ndarray, persons: np.ndarray, downward: bool) -> np.ndarray:
    """The common values, and round numbers for the rest. Where values are sparse, the numbers are rounder."""
    points = _shared(values, persons)
    rare = ~np.isin(values, points)
    values, persons = values[rare], persons[rare]
    if len(values) < FEWEST_PERSONS:
        return points
    spread = np.subtract(*np.percentile(values, [75, 25])) or np.ptp(values) or 1
    for step in _round_steps(spread / _STEPS_IN_SPREAD):
        if len(values) < FEWEST_PERSONS or step > 2 * np.abs(values).max():
            break
        rounded = (np.floor if downward else np.round)(values / step) * step
        points = np.union1d(points, _shared(rounded, persons))
        left = ~np.isin(rounded, points)
        values, persons = values[left], persons[left]
    return points


def _snapped(values: np.ndarray, persons: np.ndarray, downward: bool, has_zeros: bool = False) -> np.ndarray:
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


def _categorical_columns(trees: list[Any], names: list[Any]) -> set[int]:
    """Those whose numbers the trees were told are codes, which rounding would mix up."""
    found: set[int] = set()
    for settings in (model.get_params() for model in trees):
        found |= {place for place, kind in enumerate(settings.get("feature_types") or ()) if kind == "c"}
        for listed in (settings.get(name) for name in _CATEGORY_SETTINGS):
            if listed is None or isinstance(listed, str):
                continue
            listed = np.flatnonzero(listed) if np.asarray(listed).dtype == bool else listed
            found |= {names.index(column) if isinstance(column, str) else int(column) for column in listed}
    return found


def _rounds_down(model: Any) -> bool:
    """XGBoost's histograms put a threshold at the lowest value on its right, and not between two values."""
    return is_a(model, XGBOOST) and model.tree_method != "exact"


def coarsened(inputs: Any, persons: np.ndarray, trees: list[Any]) -> Any:
    """A copy of the training inputs of those `trees`, with each column of numbers on its grid."""
    downward = any(map(_rounds_down, trees))
    is_table = isinstance(inputs, pd.DataFrame)
    names = list(inputs.columns if is_table else range(inputs.shape[1]))
    places = sorted(set(range(len(names))) - _categorical_columns(trees, names))
    if sparse.issparse(inputs):
        matrix = inputs.tocsc().astype(np.float64)
        for place in places:
            cells = slice(*matrix.indptr[place : place + 2])
            has_zeros = cells.stop - cells.start < len(persons)
            matrix.data[cells] = _snapped(matrix.data[cells], persons[matrix.indices[cells]], downward, has_zeros)
        return matrix.tocsr()
    table = pd.DataFrame(inputs).infer_objects().copy()
    for place in places:
        if table.dtypes.iloc[place].kind in "iuf":
            values = table.iloc[:, place].to_numpy(np.float64, na_value=np.nan)
            snapped = _snapped(values, persons, downward)
            if not np.array_equal(snapped, values, equal_nan=True):
                table.isetitem(place, snapped)
    return table if is_table else table.to_numpy()


class _Rounding(BaseEstimator):
    """A Pipeline's step for the time of its training. Behind a sampler or in a fold, each row counts as a person."""

    def __init__(self, persons: np.ndarray, trees: list[Any]) -> None:
        self.persons = persons
        self.trees = trees

    def fit(self, x: Any, y: Any = None) -> Self:
        return self

    def fit_transform(self, x: Any, y: Any = None) -> Any:
        rows = x.shape[0]
        return coarsened(x, self.persons if len(self.persons) == rows else np.arange(rows), self.trees)

    def transform(self, x: Any) -> Any:
        return x


def can_coarsen(estimator: Any) -> bool:
    return bool(tree_models(estimator))


def check_can_coarsen(estimator: Any) -> None:
    if not can_coarsen(estimator):
        raise InputError(f"coarsen is for trees, forests and boosted trees, and {type(estimator).__name__} has none.")


def _takes_the_inputs(estimator: Any) -> list[Any]:
    """The tree models that get the estimator's own inputs, with no Pipeline between."""
    if is_tree_model(estimator):
        return [estimator]
    if isinstance(estimator, Pipeline) or not hasattr(estimator, "get_params"):
        return []
    settings = estimator.get_params(deep=False)
    inner = [settings.get("estimator"), settings.get("regressor"), *dict(settings.get("estimators", ())).values()]
    return [model for part in inner for model in _takes_the_inputs(part)]


def start_coarsening(estimator: Any, inputs: Any, persons: np.ndarray) -> Any:
    """The inputs to fit it on. Where trees end a Pipeline, that gets a step which rounds theirs."""
    for part in (estimator, *estimator.get_params().values()):
        if isinstance(part, Pipeline) and (trees := _takes_the_inputs(part.steps[-1][1])):
            part.steps.insert(-1, ("coarsen", _Rounding(persons, trees)))
    trees = _takes_the_inputs(estimator)
    return coarsened(inputs, persons, trees) if trees else inputs


def finish_coarsening(fitted: Any) -> None:
    """Take the rounding steps out, and leave a mark by which an audit trains its references alike."""
    if not is_tree_model(fitted):
        for _, part in parts(fitted):
            if isinstance(part, Pipeline):
                part.steps = [(name, step) for name, step in part.steps if not isinstance(step, _Rounding)]
    vars(fitted)[_MARK] = True


def is_coarsened(fitted: Any) -> bool:
    return _MARK in vars(fitted)
