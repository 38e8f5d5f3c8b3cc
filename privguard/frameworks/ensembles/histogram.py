"""scikit-learn's histogram gradient boosting."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting

from privguard.frameworks.ensembles.base import Boosting, Tree, TreeEnsemble, rounded
from privguard.frameworks.ensembles.class_weights import with_shown_weights
from privguard.frameworks.ensembles.constrained import ConstrainedBoosting, Monotone, monotone
from privguard.frameworks.ensembles.decision_trees import READ_LOSSES


class HistogramTrees(TreeEnsemble):
    estimator_class = BaseHistGradientBoosting

    @property
    def _predictors(self) -> list[Any]:
        return [predictor for iteration in self.model._predictors for predictor in iteration]

    @property
    def _numeric_columns(self) -> list[int]:
        return list(map(int, np.flatnonzero(self.model._bin_mapper.is_categorical_ == 0)))

    def _read_trees(self) -> list[Tree]:
        return [_tree(predictor.nodes) for predictor in self._predictors]

    @property
    def outputs(self) -> int:
        return int(self.model.n_trees_per_iteration_)

    def apply(self, inputs: Any) -> Iterator[np.ndarray]:
        """It has no `apply`, so each tree predicts with its nodes' numbers as their values."""
        encoded = self.encoded(inputs)
        categories = self.model._bin_mapper.make_known_categories_bitsets()
        for predictor in map(copy, self._predictors):
            nodes = predictor.nodes = predictor.nodes.copy()
            nodes["value"] = np.arange(len(nodes))
            # A threshold can be a member's own value, whose last digit a text file or a step may have changed.
            nodes["num_threshold"] *= 1 + 1e-11 * np.sign(nodes["num_threshold"])
            yield predictor.predict(encoded, *categories, n_threads=1).astype(np.int32)

    def root_cover(self) -> float:
        return float(self._predictors[0].nodes["count"][0])

    def boosting(self, inputs: Any, weights: np.ndarray, members: np.ndarray) -> Boosting | None:
        model = self.model
        if model.loss not in READ_LOSSES:
            return None
        boosting = ConstrainedBoosting(
            self.trees,
            list(self.apply(inputs)),
            model._baseline_prediction.ravel(),
            rate=model.learning_rate,
            weights=weights,
            l2=model.l2_regularization,
            monotone=self._monotone,
        )
        if getattr(model, "class_weight", None) != "balanced" or not self.has_exact_sums:
            return boosting
        firsts = self.trees[: self.outputs]
        return with_shown_weights(boosting, [_with_hessians(tree, boosting.rate, boosting.l2) for tree in firsts])

    @property
    def _monotone(self) -> Monotone | None:
        """Its trees take the columns of categories first."""
        model = self.model
        found = monotone(model.monotonic_cst, getattr(model, "feature_names_in_", range(model.n_features_in_)))
        if found is None or model.is_categorical_ is None:
            return found
        return Monotone(found.signs[np.argsort(~model.is_categorical_, kind="stable")])

    def encoded(self, inputs: Any) -> Any:
        return self.model._preprocess_X(inputs, reset=False)

    def unused_edges(self, used: Mapping[int, set[float]]) -> Mapping[int, Iterable[float]]:
        edges = self.model._bin_mapper.bin_thresholds_
        return {column: set(edges[column]) - used.get(column, set()) for column in self._numeric_columns}

    def write(self, trees: Sequence[Tree], step: float) -> None:
        for predictor, tree in zip(self._predictors, trees, strict=True):
            nodes = predictor.nodes = predictor.nodes.copy()
            nodes["value"] = tree.values
            nodes["count"] = tree.covers
            nodes["gain"] = 0
        if not is_classifier(self.model):
            self.model._baseline_prediction = rounded(self.model._baseline_prediction, step)

    def drop_statistics(self) -> None:
        """Of its bins, prediction needs only the categories. A column's count of bins can be that of its values."""
        bins = self.model._bin_mapper
        for column in self._numeric_columns:
            bins.bin_thresholds_[column] = np.zeros(0)
            bins.n_bins_non_missing_[column] = 1
        for predictor in self._predictors:
            predictor.nodes = predictor.nodes.copy()
            predictor.nodes["bin_threshold"] = 0


def _tree(nodes: np.ndarray) -> Tree:
    left, right = (np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right"))
    thresholds = np.where(nodes["is_categorical"], np.nan, nodes["num_threshold"])
    counts = nodes["count"]
    return Tree(left, right, nodes["feature_idx"], thresholds, nodes["value"], nodes["gain"], counts, counts)


def _with_hessians(first: Tree, rate: float, l2: float) -> Tree:
    """They are NaN but at leaves. A split's gain and its three values give its children's sums of hessians."""
    steps = np.where(first.is_leaf, first.values / rate, first.values)
    splits = np.flatnonzero(~first.is_leaf)
    hessians = np.full(len(first), np.nan)
    for own, other in ((first.left, first.right), (first.right, first.left)):
        parent, child, sibling = steps[splits], steps[own[splits]], steps[other[splits]]
        with np.errstate(divide="ignore", invalid="ignore"):
            shrunk = (first.gains[splits] + l2 * parent * sibling) / ((child - parent) * (child - sibling))
        hessians[own[splits]] = shrunk - l2
    return replace(first, hessians=np.where(first.is_leaf, hessians, np.nan))
