"""scikit-learn's decision trees: alone, in a forest, or boosted."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.tree import BaseDecisionTree
from sklearn.utils import check_array

from privguard.frameworks.ensembles.base import Boosting, Splitter, Tree, TreeEnsemble, rounded, starting_margins

READ_LOSSES = ("log_loss", "squared_error")


class DecisionTrees(TreeEnsemble):
    estimator_class: ClassVar[Any] = (BaseDecisionTree, BaseForest)
    is_boosted = False
    dtype = np.float32
    has_whole_covers = False

    @property
    def _estimators(self) -> Sequence[Any]:
        return np.ravel(self.model.estimators_).tolist() if hasattr(self.model, "estimators_") else [self.model]

    def _read_trees(self) -> list[Tree]:
        return [_tree(part.tree_) for part in self._estimators]

    @property
    def outputs(self) -> int:
        return int(self.model.n_outputs_)

    def apply(self, inputs: Any) -> Iterable[np.ndarray]:
        matrix = check_array(inputs, accept_sparse="csr", dtype=np.float32, ensure_all_finite=False)
        return (part.tree_.apply(matrix) for part in self._estimators)

    @property
    def splitter(self) -> Splitter:
        return "random" if self._estimators[0].splitter == "random" else "best"

    @property
    def is_stripped(self) -> bool:
        """diffprivlib's trees have no impurities either, but they count nothing."""
        return super().is_stripped and bool(self.trees[0].covers[0] > 0)

    @property
    def unit(self) -> float:
        """The members' mean weight, which stripped trees no longer show."""
        first = self._estimators[0].tree_
        return 1 if self.is_stripped else float(first.weighted_n_node_samples[0] / max(first.n_node_samples[0], 1))

    def write(self, trees: Sequence[Tree], step: float) -> None:
        for part, tree in zip(self._estimators, trees, strict=True):
            state = part.tree_.__getstate__()
            nodes = state["nodes"].copy()
            nodes["weighted_n_node_samples"] = tree.covers
            nodes["n_node_samples"] = np.ceil(tree.covers)
            nodes["impurity"] = 0
            part.tree_.__setstate__(state | {"nodes": nodes, "values": tree.values.reshape(part.tree_.value.shape)})


class GradientBoostedTrees(DecisionTrees):
    estimator_class = BaseGradientBoosting
    is_boosted = True
    sums_per_leaf = 3

    def _read_trees(self) -> list[Tree]:
        return [replace(tree, values=tree.values[:, 0, 0]) for tree in super()._read_trees()]

    @property
    def outputs(self) -> int:
        return int(self.model.estimators_.shape[1])

    def boosting(self, inputs: Any, weights: np.ndarray, members: np.ndarray) -> Boosting | None:
        model = self.model
        if model.loss not in READ_LOSSES or model.init not in (None, "zero"):
            return None
        trees = [replace(tree, values=model.learning_rate * tree.values) for tree in self.trees]
        if not self.has_exact_sums:  # its counts are then its covers, rounded up
            trees = [replace(tree, counts=tree.covers) for tree in trees]
        reached = list(self.apply(inputs))
        margins = getattr(model, "decision_function", model.predict)(inputs)
        return Boosting(
            trees,
            reached,
            starting_margins(margins, trees, reached),
            rate=model.learning_rate,
            weights=np.ones(len(weights)),
            curvature=self.outputs / max(self.outputs - 1, 1),
            subsample=model.subsample,
        )

    @property
    def slope(self) -> float:
        return float(self.model.learning_rate * (2 if self.model.loss == "exponential" else 1))

    def write(self, trees: Sequence[Tree], step: float) -> None:
        super().write(trees, step)
        model = self.model
        if isinstance(model.init_, DummyRegressor):  # a median is one member's label
            model.init_.constant_ = rounded(model.init_.constant_, step * self.slope)
            model._loss = model._get_loss(sample_weight=None)  # Huber's keeps one member's residual


def _tree(stored: Any) -> Tree:
    return Tree(
        stored.children_left,
        stored.children_right,
        stored.feature,
        stored.threshold,
        stored.value,
        gains=stored.impurity,
        covers=stored.weighted_n_node_samples,
        counts=stored.n_node_samples,
    )
