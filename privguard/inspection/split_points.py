"""The numbers in a fitted estimator that one or two members decide: thresholds, bin edges and order statistics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.impute import SimpleImputer
from sklearn.tree import BaseDecisionTree
from sklearn.utils._response import _get_response_values

from privguard.data.dataset import densified
from privguard.frameworks.boosters import LIGHTGBM, XGBOOST, lightgbm_blocks, numbers, xgboost_json
from privguard.frameworks.contents import is_a
from privguard.inspection.equations.split_points import SplitPoints, Unread
from privguard.inspection.equations.systems import chunks
from privguard.inspection.tracing import bagged_parts, traced_parts

ByColumn = Mapping[int, Iterable[float]]
_CATBOOST = "catboost.core.CatBoost"
_DRAWN = (0.3, 0.95)  # a stripped tree's counts are rough, and no record is ever ruled out for sure


class NumericTable:
    """The candidates as a matrix of numbers. Any other cell is NaN."""

    def __init__(self, inputs: Any, dtype: type = np.float64) -> None:
        if sparse.issparse(inputs):
            self.matrix = sparse.csc_array(inputs, dtype=dtype)
        else:
            columns = (column for _, column in pd.DataFrame(inputs).infer_objects().items())
            self.matrix = np.column_stack([_numbers(column).astype(dtype) for column in columns])
        self.spacing = cache(self._spacing)

    def column(self, place: int) -> np.ndarray:
        return densified(self.matrix[:, [place]]).ravel().astype(np.float64)

    def _spacing(self, place: int) -> float:
        values = self.column(place)
        return float(np.diff(np.unique(values[np.isfinite(values)])).min(initial=np.inf))


def _numbers(column: pd.Series) -> np.ndarray:
    """As an estimator converts them, from decimals, text, categories and times too."""
    if column.dtype.kind in "mM":
        return column.values.astype(np.float64)
    if column.dtype.kind not in "biuf":
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return column.to_numpy(np.float64, na_value=np.nan)


def _among_all(table: NumericTable, points: ByColumn, in_answers: bool, fraction: Any = 0.5) -> Iterator[SplitPoints]:
    """Points that were chosen among all the members. `fraction` holds for each column's, in their order."""
    listed = {place: np.array(list(each), np.float64) for place, each in points.items()}
    varied = [place for place, each in listed.items() if len(each) and table.spacing(place) < np.inf]
    for places in (varied[part] for part in chunks(len(varied), table.matrix.shape[0])):
        columns = np.stack([table.column(place) for place in places])
        nodes, rows = np.nonzero(np.isfinite(columns))
        node_of = np.repeat(np.arange(len(places)), [len(listed[place]) for place in places])
        at = np.concatenate([listed[place] for place in places])
        fractions = np.concatenate([np.resize(fraction, len(listed[place])) for place in places])
        spacing = np.array([table.spacing(place) for place in places])[node_of]
        kept = np.isfinite(at)
        yield SplitPoints(
            nodes, rows, columns[nodes, rows], node_of[kept], at[kept], spacing[kept], in_answers, fractions[kept]
        )


def _within_nodes(
    table: NumericTable,
    children: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    drawn: float,
) -> SplitPoints:
    """Thresholds that were chosen among the members in their node. `children` is [side, node]."""
    splits = np.flatnonzero((children[0] >= 0) & np.isfinite(thresholds))
    parents = np.full(len(columns), -1)
    parents[children[:, children[0] >= 0]] = np.flatnonzero(children[0] >= 0)
    levels = [(np.arange(len(leaves)), leaves)]
    while len(levels[-1][0]):
        rows, nodes = levels[-1]
        levels.append((rows[nodes > 0], parents[nodes[nodes > 0]]))
    rows, nodes = map(np.concatenate, zip(*levels[1:], strict=True))
    values = np.ravel(table.matrix[rows, columns[nodes]]).astype(np.float64) if len(rows) else np.zeros(0)
    known = np.isfinite(values)
    spacing = np.array([table.spacing(place) for place in columns[splits].tolist()])
    return SplitPoints(nodes[known], rows[known], values[known], splits, thresholds[splits], spacing, True, drawn=drawn)


def _by_column(columns: Iterable[Any], thresholds: Iterable[float]) -> dict[int, set[float]]:
    points = defaultdict(set)
    for column, threshold in zip(columns, thresholds, strict=True):
        points[int(column)].add(float(threshold))
    return points


def _decision_tree(model: Any, table: NumericTable, members: int) -> SplitPoints:
    tree = model.tree_
    leaves = tree.apply(sparse.csr_matrix(table.matrix) if sparse.issparse(table.matrix) else table.matrix)
    children = np.stack([tree.children_left, tree.children_right])
    drawn = float(np.clip(tree.n_node_samples[0] / members, *_DRAWN))
    points = _within_nodes(table, children, tree.feature, tree.threshold, leaves, drawn)
    return replace(points, are_random=model.splitter == "random")


def _histogram_boosting(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    table = NumericTable(model._preprocess_X(inputs, reset=False))
    nodes = np.concatenate([tree.nodes for iteration in model._predictors for tree in iteration])
    nodes = nodes[(nodes["is_leaf"] == 0) & (nodes["is_categorical"] == 0)]
    used = _by_column(nodes["feature_idx"], nodes["num_threshold"])
    yield from _among_all(table, used, in_answers=True)
    edges = model._bin_mapper.bin_thresholds_
    numeric = np.flatnonzero(model._bin_mapper.is_categorical_ == 0).tolist()
    yield from _among_all(table, {place: set(edges[place]) - used[place] for place in numeric}, in_answers=False)


def _lightgbm(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    table = NumericTable(inputs)
    header, trees = lightgbm_blocks(model.booster_.model_to_string(num_iteration=-1))
    columns, thresholds, kinds = (
        np.concatenate([numbers(tree, name) for tree in trees])
        for name in ("split_feature", "threshold", "decision_type")
    )
    numeric = kinds % 2 == 0
    yield from _among_all(table, _by_column(columns[numeric], thresholds[numeric]), in_answers=True)
    ranges = {place: info for place, info in enumerate(header["feature_infos"].split()) if info.startswith("[")}
    ends = {place: list(map(float, info.strip("[]").split(":"))) for place, info in ranges.items()}
    yield from _among_all(table, ends, in_answers=False)


def _xgboost_thresholds(tree: dict[str, Any]) -> np.ndarray:
    """[node], and NaN for a split on categories."""
    is_numeric = np.array(tree["split_type"]) == 0
    thresholds = np.array(tree["split_conditions"], np.float32).astype(np.float64)
    return np.where(is_numeric, thresholds, np.nan)


def _xgboost(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    table = NumericTable(inputs, np.float32)
    booster = model.get_booster()
    trees = xgboost_json(booster)[1].get("trees", [])
    children = [np.array([tree["left_children"], tree["right_children"]]) for tree in trees]
    columns = [np.array(tree["split_indices"]) for tree in trees]
    thresholds = [_xgboost_thresholds(tree) for tree in trees]
    if trees and model.tree_method == "exact":
        reached = model.apply(inputs, iteration_range=(0, booster.num_boosted_rounds()))
        drawn = float(np.clip(model.subsample or 1, *_DRAWN))
        for index, leaves in enumerate(reached.reshape(-1, len(trees)).T.astype(int)):
            yield _within_nodes(table, children[index], columns[index], thresholds[index], leaves, drawn)
    elif trees:
        splits = np.hstack(children)[0] >= 0
        used = _by_column(np.concatenate(columns)[splits], np.concatenate(thresholds)[splits])
        yield from _among_all(table, used, in_answers=True)


def _catboost(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    yield from _among_all(NumericTable(inputs, np.float32), model.get_borders(), in_answers=True)


def _isotonic(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    """Each step of an isotonic calibrator begins and ends at the score of a member."""
    if model.method != "isotonic":
        return
    for fold in model.calibrated_classifiers_:
        scores, _ = _get_response_values(fold.estimator, inputs, ["decision_function", "predict_proba"])
        scores = scores.reshape(len(scores), -1)
        ends = {place: calibrator.X_thresholds_ for place, calibrator in enumerate(fold.calibrators)}
        yield from _among_all(NumericTable(scores), ends, in_answers=True, fraction=0)


def _statistics(read: Callable[[Any], Iterable[Any]]) -> Callable[[Any, Any, int], Iterator[SplitPoints]]:
    """For a step of which `read` gives each column's extremes, or its median."""

    def reader(step: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
        listed = (pd.to_numeric(np.ravel(statistics), errors="coerce") for statistics in read(step))
        yield from _among_all(NumericTable(inputs), dict(enumerate(listed)), in_answers=False)

    return reader


def _quantiles(read: Callable[[Any], Iterable[Any]], in_answers: bool) -> Callable[..., Iterator[SplitPoints]]:
    """For a step of which `read` gives each column's evenly spaced quantiles. Libraries interpolate in two ways."""

    def reader(step: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
        table = NumericTable(inputs)
        points = dict(enumerate(read(step)))
        rows = min(members, getattr(step, "subsample", None) or members)
        levels = np.linspace(0, 1, max(map(len, points.values())))
        yield from _among_all(table, points, in_answers)
        between = {place: quantiles[1:-1] for place, quantiles in points.items()}
        yield from _among_all(table, between, in_answers, fraction=np.round(levels[1:-1] * (rows - 1), 9) % 1)

    return reader


def _knots(step: Any) -> list[np.ndarray]:
    return [spline.t[step.degree : len(spline.t) - step.degree] for spline in step.bsplines_]


# Each with the attribute that it has once fitted.
_READERS: list[tuple[Any, str, Callable[..., Iterator[SplitPoints]]]] = [
    (BaseHistGradientBoosting, "_predictors", _histogram_boosting),
    (LIGHTGBM, "booster_", _lightgbm),
    (XGBOOST, "_Booster", _xgboost),
    (_CATBOOST, "tree_count_", _catboost),
    (CalibratedClassifierCV, "calibrated_classifiers_", _isotonic),
    (preprocessing.MinMaxScaler, "data_min_", _statistics(lambda step: np.c_[step.data_min_, step.data_max_])),
    (preprocessing.MaxAbsScaler, "max_abs_", _statistics(lambda step: np.c_[-step.max_abs_, step.max_abs_])),
    (preprocessing.RobustScaler, "center_", _statistics(lambda step: step.center_ if step.with_centering else ())),
    (SimpleImputer, "statistics_", _statistics(lambda step: step.statistics_)),
    (preprocessing.KBinsDiscretizer, "bin_edges_", _quantiles(lambda step: step.bin_edges_, in_answers=True)),
    (preprocessing.QuantileTransformer, "quantiles_", _quantiles(lambda step: step.quantiles_.T, in_answers=False)),
    (preprocessing.SplineTransformer, "bsplines_", _quantiles(_knots, in_answers=False)),
]


def read_split_points(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints | Unread]:
    """Of every part of a fitted estimator. It trained on `members` of these records."""
    tables: dict[int, tuple[Any, NumericTable]] = {}  # by the id of the inputs, which a forest's trees share

    def table_of(seen: Any) -> NumericTable:
        if id(seen) not in tables:
            tables[id(seen)] = seen, NumericTable(seen, np.float32)
        return tables[id(seen)][1]

    fed, unreached = traced_parts(model, inputs)
    yield from (Unread(type(part).__name__) for part in unreached)
    for part, seen in fed:
        if _is_fitted_tree(part):
            yield _decision_tree(part, table_of(seen), members)
        for tree, places in bagged_parts(part):
            if _is_fitted_tree(tree):
                yield _decision_tree(tree, NumericTable(table_of(seen).matrix[:, places], np.float32), members)
        for kind, fitted, reader in _READERS:
            if is_a(part, kind) and getattr(part, fitted, None) is not None:
                yield from reader(part, seen, members)


def _is_fitted_tree(part: Any) -> bool:
    return isinstance(part, BaseDecisionTree) and hasattr(part, "tree_")
