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
from sklearn.impute import SimpleImputer
from sklearn.tree import BaseDecisionTree
from sklearn.utils._response import _get_response_values

from privguard.data.dataset import densified
from privguard.frameworks.cloning import is_fitted
from privguard.frameworks.contents import is_a
from privguard.frameworks.conversion import column_as_numbers
from privguard.frameworks.ensembles import ADAPTERS, ensemble_of
from privguard.frameworks.ensembles.base import Tree, TreeEnsemble
from privguard.frameworks.ensembles.decision_trees import DecisionTrees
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
            self.matrix = np.column_stack([column_as_numbers(column).astype(dtype) for column in columns])
        self.spacing = cache(self._spacing)

    def column(self, place: int) -> np.ndarray:
        return densified(self.matrix[:, [place]]).ravel().astype(np.float64)

    def _spacing(self, place: int) -> float:
        values = self.column(place)
        return float(np.diff(np.unique(values[np.isfinite(values)])).min(initial=np.inf))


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


def _within_nodes(table: NumericTable, tree: Tree, leaves: np.ndarray) -> SplitPoints:
    """Thresholds that were chosen among the members in their node."""
    inner = np.flatnonzero(~tree.is_leaf)
    parents = np.full(len(tree), -1)
    parents[tree.left[inner]] = parents[tree.right[inner]] = inner
    levels = [(np.arange(len(leaves)), leaves)]
    while len(levels[-1][0]):
        rows, nodes = levels[-1]
        levels.append((rows[nodes > 0], parents[nodes[nodes > 0]]))
    rows, nodes = map(np.concatenate, zip(*levels[1:], strict=True))
    values = np.ravel(table.matrix[rows, tree.features[nodes]]).astype(np.float64) if len(rows) else np.zeros(0)
    known = np.isfinite(values)
    splits = inner[np.isfinite(tree.thresholds[inner])]
    spacing = np.array([table.spacing(place) for place in tree.features[splits].tolist()])
    return SplitPoints(nodes[known], rows[known], values[known], splits, tree.thresholds[splits], spacing, True)


def tree_split_points(ensemble: TreeEnsemble, table: NumericTable, members: int) -> Iterator[SplitPoints]:
    if ensemble.splitter == "histogram":
        used = _thresholds(ensemble.trees)
        yield from _among_all(table, used, in_answers=True)
        yield from _among_all(table, ensemble.unused_edges(used), in_answers=False)
        return
    for tree, leaves in zip(ensemble.trees, ensemble.apply(table.matrix), strict=True):
        drawn = float(np.clip(ensemble.share_drawn(tree, members), *_DRAWN))
        yield replace(_within_nodes(table, tree, leaves), drawn=drawn, are_random=ensemble.splitter == "random")


def _thresholds(trees: Iterable[Tree]) -> dict[int, set[float]]:
    """By column."""
    points = defaultdict(set)
    for tree in trees:
        numeric = ~tree.is_leaf & ~np.isnan(tree.thresholds)
        for column, threshold in zip(tree.features[numeric].tolist(), tree.thresholds[numeric].tolist(), strict=True):
            points[column].add(threshold)
    return points


def _booster(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    if ensemble := ensemble_of(model):
        yield from tree_split_points(ensemble, NumericTable(ensemble.encoded(inputs), ensemble.dtype), members)


def _catboost(model: Any, inputs: Any, members: int) -> Iterator[SplitPoints]:
    """One that takes texts shows its borders, and not its trees."""
    if ensemble_of(model) is None:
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


# A kind of estimator, and its reader. scikit-learn's decision trees are read one by one, wherever they are.
_READERS: list[tuple[Any, Callable[..., Iterator[SplitPoints]]]] = [
    *((adapter.estimator_class, _booster) for adapter in ADAPTERS if not issubclass(adapter, DecisionTrees)),
    (_CATBOOST, _catboost),
    (CalibratedClassifierCV, _isotonic),
    (preprocessing.MinMaxScaler, _statistics(lambda step: np.c_[step.data_min_, step.data_max_])),
    (preprocessing.MaxAbsScaler, _statistics(lambda step: np.c_[-step.max_abs_, step.max_abs_])),
    (preprocessing.RobustScaler, _statistics(lambda step: step.center_ if step.with_centering else ())),
    (SimpleImputer, _statistics(lambda step: step.statistics_)),
    (preprocessing.KBinsDiscretizer, _quantiles(lambda step: step.bin_edges_, in_answers=True)),
    (preprocessing.QuantileTransformer, _quantiles(lambda step: step.quantiles_.T, in_answers=False)),
    (preprocessing.SplineTransformer, _quantiles(_knots, in_answers=False)),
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
            yield from tree_split_points(DecisionTrees(part), table_of(seen), members)
        for tree, places in bagged_parts(part):
            if _is_fitted_tree(tree):
                table = NumericTable(table_of(seen).matrix[:, places], np.float32)
                yield from tree_split_points(DecisionTrees(tree), table, members)
        for kind, reader in _READERS:
            if is_a(part, kind) and is_fitted(part):
                yield from reader(part, seen, members)


def _is_fitted_tree(part: Any) -> bool:
    return isinstance(part, BaseDecisionTree) and hasattr(part, "tree_")
