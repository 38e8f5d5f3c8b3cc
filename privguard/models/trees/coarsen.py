"""Training trees on rounded values, so that no threshold stands at one or two members' own.

Each value moves to the nearest point that many members share. Thresholds then fall between those points, so the
fitted model takes raw values and needs no rounding step.
"""

from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaseEnsemble, IsolationForest, RandomTreesEmbedding
from sklearn.ensemble._bagging import BaseBagging
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.preprocessing import KBinsDiscretizer

from privguard.errors import InputError
from privguard.frameworks.boosters import LIGHTGBM, XGBOOST
from privguard.frameworks.cloning import is_fitted
from privguard.frameworks.contents import is_a, parts
from privguard.frameworks.conversion import column_as_numbers
from privguard.frameworks.ensembles.catboost_json import CATBOOST
from privguard.frameworks.libraries import as_estimator
from privguard.frameworks.stages import estimators_in
from privguard.frameworks.trees import is_tree_model
from privguard.models.trees.grid import snapped_to_grid

_MARK = "coarsened_"
_CATEGORY_SETTINGS = (
    "categorical_features",
    "categorical_feature",
    "categorical_column",
    "cat_features",
    "text_features",
)
# These hand parts of their own inputs on, many times over. One rounding serves all, and it knows the persons.
_HANDING_ON = (BaseSearchCV, CalibratedClassifierCV, TunedThresholdClassifierCV, BaseEnsemble, OneVsOneClassifier, RFE)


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


def _reads_category_dtype(model: Any) -> bool:
    """As categories. Other trees read such a column's values as numbers."""
    if any(is_a(model, kind) for kind in (LIGHTGBM, XGBOOST)):
        return True
    return str(getattr(model, "categorical_features", None)) == "from_dtype"


def _rounds_down(model: Any) -> bool:
    """Bins and XGBoost's histograms put a threshold at the lowest value on its right, and not between two values."""
    return isinstance(model, KBinsDiscretizer) or (is_a(model, XGBOOST) and model.tree_method != "exact")


def _snapped_column(column: pd.Series, persons: np.ndarray, downward: bool) -> pd.Series:
    """A cell that is no number stays as it is."""
    values = np.where(column.isna(), np.nan, column_as_numbers(column))
    snapped = snapped_to_grid(values, persons, downward)
    if np.array_equal(snapped, values, equal_nan=True):
        return column
    moved = pd.Series(snapped, column.index)
    if column.dtype.kind in "mM":
        return moved.fillna(0).astype(np.int64).astype(column.dtype).mask(np.isnan(values))
    unread = np.isnan(values) & column.notna().to_numpy()
    return moved.astype(object).mask(unread, column.to_numpy(object)) if unread.any() else moved


def coarsened(inputs: Any, persons: np.ndarray, trees: list[Any]) -> Any:
    """A copy of the training inputs of those `trees`, with each column of numbers on its grid."""
    downward = any(map(_rounds_down, trees))
    is_table = isinstance(inputs, pd.DataFrame)
    names = list(inputs.columns if is_table else range(np.shape(inputs)[1]))
    places = sorted(set(range(len(names))) - _categorical_columns(trees, names))
    if sparse.issparse(inputs):
        matrix = inputs.tocsc().astype(np.float64)
        for place in places:
            cells = slice(*matrix.indptr[place : place + 2])
            has_zeros = cells.stop - cells.start < len(persons)
            holders = persons[matrix.indices[cells]]
            matrix.data[cells] = snapped_to_grid(matrix.data[cells], holders, downward, has_zeros)
        return matrix.tocsr()
    table = pd.DataFrame(inputs).infer_objects().copy()
    keeps_categories = any(map(_reads_category_dtype, trees))
    for place in places:
        column = table.iloc[:, place]
        if column.dtype.kind != "b" and not (keeps_categories and column.dtype == "category"):
            table.isetitem(place, _snapped_column(column, persons, downward))
    return table if is_table else table.to_numpy()


def _distinct_rows(inputs: Any) -> np.ndarray:
    """A number for each row, which identical rows share."""
    if sparse.issparse(inputs):
        matrix = inputs.tolil()
        return pd.factorize(pd.Series(zip(map(tuple, matrix.rows), map(str, matrix.data), strict=True)))[0]
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(inputs), index=False))[0]


def _persons_of(inputs: Any, persons: np.ndarray, may_be_copies: bool) -> np.ndarray:
    """Of the rows that reach a part of a model which trains on `persons`. If in doubt, identical rows count once."""
    rows = np.shape(inputs)[0]
    if not may_be_copies and rows == len(persons):
        return persons
    if not may_be_copies and rows < len(persons) == len(np.unique(persons)):  # a fold, and one row a person
        return np.arange(rows)
    return _distinct_rows(inputs)


def _has_split_points(part: Any) -> bool:
    return is_tree_model(part) or isinstance(part, KBinsDiscretizer | IsolationForest)


def _inner(estimator: Any) -> list[Any]:
    """The estimators among its own parameters, such as its steps or a search's choices."""
    return list(estimators_in(estimator.get_params(deep=False)))


def _takes_the_inputs(estimator: Any) -> list[Any]:
    """The tree models that get the estimator's own inputs, if nothing else does."""
    if _has_split_points(estimator):
        return [estimator]
    if not isinstance(estimator, _HANDING_ON):
        return []
    takers = [_takes_the_inputs(part) for part in _inner(estimator)]
    return [model for models in takers for model in models] if all(takers) else []


def _round_in_fit(estimator: Any, persons: np.ndarray, may_be_copies: bool) -> None:
    """Give it a subclass, for the time of the training, that rounds what it is fitted on. Its clones have it too."""
    kind = type(estimator)
    name = "fit_transform" if isinstance(estimator, RandomTreesEmbedding) else "fit"
    method = getattr(kind, name)

    @wraps(method)
    def fit(self: Any, X: Any, *more: Any, **options: Any) -> Any:
        rounded = coarsened(X, _persons_of(X, persons, may_be_copies), _takes_the_inputs(self))
        return method(self, rounded, *more, **options)

    estimator.__class__ = type(kind.__name__, (kind,), {name: fit, "rounds_in_fit": True})


def _round_within(estimator: Any, persons: np.ndarray, may_be_copies: bool = False) -> None:
    """Of scikit-learn's own compositions, only bagging copies rows."""
    may_be_copies |= isinstance(estimator, BaseBagging) or not type(estimator).__module__.startswith("sklearn.")
    for part in () if isinstance(estimator, FrozenEstimator) else _inner(estimator):
        trees = _takes_the_inputs(part)
        if not trees:
            _round_within(part, persons, may_be_copies)
        elif not _rounds_in_fit(part) and not any(map(is_fitted, trees)):
            _round_in_fit(part, persons, may_be_copies)


def _rounds_in_fit(part: Any) -> bool:
    return "rounds_in_fit" in vars(type(part))


def can_coarsen(estimator: Any) -> bool:
    return _has_split_points(estimator) or any(map(can_coarsen, _inner(estimator)))


def check_can_coarsen(estimator: Any) -> None:
    if not can_coarsen(estimator):
        raise InputError(
            f"coarsen is for trees, forests, boosted trees and KBinsDiscretizer, and {type(estimator).__name__} has "
            "none among its parameters. A class of your own must take its trees as a parameter."
        )


def _check_rounded(fitted: Any, rounding: list[Any]) -> None:
    rounded = {id(part): part for _, part in parts(rounding) if _has_split_points(part)}
    for place, part in parts(fitted, is_whole=lambda part: id(part) in rounded):
        if _has_split_points(as_estimator(part)) and id(part) not in rounded and is_fitted(as_estimator(part)):
            raise InputError(
                f"coarsen cannot round the inputs of the {type(part).__name__} at {place}, which was fitted before "
                "or made during the training. Make it a parameter of the estimator, and leave it unfitted."
            )


def start_coarsening(estimator: Any, inputs: Any, persons: np.ndarray) -> Any:
    """The inputs to fit it on. Trees that get other inputs, or share them with other models, will round their own."""
    if trees := _takes_the_inputs(estimator):
        return coarsened(inputs, persons, trees)
    _round_within(estimator, persons)
    return inputs


def finish_coarsening(fitted: Any) -> None:
    """Give the parts their own classes back, and leave a mark by which an audit trains its references alike."""
    if not _takes_the_inputs(fitted):
        rounding = [part for _, part in parts(fitted) if _rounds_in_fit(part)]
        for part in rounding:
            part.__class__ = type(part).__base__
        _check_rounded(fitted, rounding)
    _marks(fitted)[_MARK] = "yes"


def is_coarsened(fitted: Any) -> bool:
    return _MARK in _marks(fitted)


def _marks(fitted: Any) -> Any:
    """CatBoost's copies and files keep its metadata, and none of its attributes."""
    return fitted.get_metadata() if is_a(fitted, CATBOOST) and fitted.is_fitted() else vars(fitted)
