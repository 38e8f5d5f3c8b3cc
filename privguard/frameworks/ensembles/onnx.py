"""The trees of an ONNX graph, from the attributes of its TreeEnsembleClassifier or TreeEnsembleRegressor."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from privguard.errors import InputError
from privguard.frameworks.ensembles.base import SINGLE, Splitter, Tree, TreeEnsemble

# Whether a record takes the true branch when its value is below the threshold, at it, and above it.
_MODES = {
    "BRANCH_LEQ": (True, True, False),
    "BRANCH_LT": (True, False, False),
    "BRANCH_GTE": (False, True, True),
    "BRANCH_GT": (False, False, True),
    "BRANCH_EQ": (False, True, False),
    "BRANCH_NEQ": (True, False, True),
    "LEAF": (False, False, False),
}
_FINEST_GRID = 64 * SINGLE  # as a share of the largest value; all single floats lie on some finer one
_MOST_EMPTY_STEPS = 16  # between the two nearest values on a grid
_OFF_GRID = 0.02  # in steps


class _Nodes(NamedTuple):
    """One tree as it is stored. Its arrays are [node], and the root is first."""

    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # [node, 4]: for a value below the threshold, at it, above it, and missing; -1 at a leaf
    values: np.ndarray  # [node, output]


class OnnxTrees(TreeEnsemble):
    """Its `model` is the node's attributes. A tree's values are [node, output], and it has no counts or hessians.

    The file does not say how its trees were grown. `grown_like` is an ensemble of the same recipe, which does.
    """

    def __init__(self, model: Mapping[str, Any], grown_like: TreeEnsemble | None = None) -> None:
        super().__init__({name.removesuffix("_as_tensor").replace("class_", "target_"): model[name] for name in model})
        self._grown_like = grown_like

    @cached_property
    def _nodes(self) -> list[_Nodes]:
        trees = self.model["nodes_treeids"]
        return [self._stored_tree(tree) for tree in trees[np.sort(np.unique(trees, return_index=True)[1])]]

    def _stored_tree(self, tree: int) -> _Nodes:
        nodes = _part(self.model, "nodes_", tree)
        weights = _part(self.model, "target_", tree)
        order = np.argsort(nodes["nodeids"])

        def places(ids: np.ndarray) -> np.ndarray:
            return order[np.searchsorted(nodes["nodeids"], ids, sorter=order).clip(max=len(order) - 1)]

        if_missing = nodes.get("missing_value_tracks_true", np.zeros(len(order))) == 1
        if_missing |= nodes["modes"] == "BRANCH_NEQ"
        is_true = np.column_stack([[_MODES[mode] for mode in nodes["modes"]], if_missing])
        children = np.where(is_true, places(nodes["truenodeids"])[:, None], places(nodes["falsenodeids"])[:, None])
        children[nodes["modes"] == "LEAF"] = -1
        values = np.zeros((len(order), self.outputs))
        np.add.at(values, (places(weights["nodeids"]), self._outputs.searchsorted(weights["ids"])), weights["weights"])
        return _Nodes(nodes["featureids"], nodes["values"].astype(np.float64), children, values)

    def _read_trees(self) -> list[Tree]:
        return list(map(_tree, self._nodes))

    @cached_property
    def _outputs(self) -> np.ndarray:
        return np.unique(self.model["target_ids"])

    @property
    def outputs(self) -> int:
        return len(self._outputs)

    @property
    def rounds(self) -> int:
        """Of a booster. A round has one tree for each output, or one for all."""
        serves_all = self.trees[0].values.any(axis=0).all()
        return max(len(self.trees) // (1 if serves_all else self.outputs), 1)

    @property
    def start(self) -> np.ndarray:
        """[output]. It is 0 where the first trees' values include it, as LightGBM's do."""
        stored = self.model.get("base_values", np.zeros(1)).astype(np.float64)
        return np.resize(stored if len(stored) <= self._outputs.max() else stored[self._outputs], self.outputs)

    def apply(self, inputs: Any) -> Iterator[np.ndarray]:
        return (_reached(nodes, inputs) for nodes in self._nodes)

    @property
    def splitter(self) -> Splitter:
        return self._grown_like.splitter if self._grown_like else "histogram"

    def share_drawn(self, tree: Tree, members: int) -> float:
        return self._grown_like.share_drawn(self._grown_like.trees[0], members) if self._grown_like else 1

    @property
    def is_stripped(self) -> bool:
        """Its leaves' values then lie on a grid. Those of the first round may hold the start too."""
        later = self.trees[self.outputs :] or self.trees
        return _lie_on_grid(np.unique(np.concatenate([tree.values[tree.is_leaf].ravel() for tree in later])))

    @property
    def unread(self) -> str | None:
        """What its attributes hold besides splits and their leaves' values."""
        if len(np.unique(self.model.get("nodes_hitrates", ()))) > 1:
            return "no attack reads its trees' nodes_hitrates"
        for nodes, tree in zip(self._nodes, self.trees, strict=True):
            is_unused = np.ones(len(tree), bool)
            is_unused[tree.leaves] = False
            if nodes.values[is_unused].any() or np.ptp(nodes.thresholds[tree.is_leaf]):
                return "its trees hold numbers that their answers do not use"
        return None

    def write(self, trees: Sequence[Tree], step: float) -> None:
        raise InputError("An ONNX file cannot be stripped. Strip the model, and export it again.")


def _part(attributes: Mapping[str, Any], prefix: str, tree: int) -> dict[str, np.ndarray]:
    """One tree's entries in the lists whose names start so."""
    its = np.flatnonzero(attributes[f"{prefix}treeids"] == tree)
    lists = {name: listed for name, listed in attributes.items() if name.startswith(prefix) and len(listed)}
    return {name.removeprefix(prefix): listed[its] for name, listed in lists.items()}


def _tree(nodes: _Nodes) -> Tree:
    """A split on a set of categories is stored as a chain of tests, one for each, which lead to the same child."""
    below, at, above = (nodes.children[:, side] for side in range(3))
    is_category = (below == above) & (below >= 0)
    left, right = np.where(is_category, at, below), above.copy()
    for node in np.flatnonzero(is_category):
        while is_category[right[node]] and left[right[node]] == left[node]:
            right[node] = above[right[node]]
    thresholds = np.where(is_category, np.nan, nodes.thresholds)
    return Tree(left, right, nodes.features, thresholds, nodes.values, np.zeros(len(left)), np.ones(len(left)))


def _reached(nodes: _Nodes, inputs: np.ndarray) -> np.ndarray:
    reached = np.zeros(len(inputs), np.int32)
    rows = np.arange(len(inputs))
    while len(rows := rows[nodes.children[reached[rows], 0] >= 0]):
        at = reached[rows]
        values, thresholds = inputs[rows, nodes.features[at]], nodes.thresholds[at]
        reached[rows] = nodes.children[at, 3 * np.isnan(values) + (values >= thresholds) + (values > thresholds)]
    return reached


def _lie_on_grid(values: np.ndarray) -> bool:
    """For distinct `values`, in order."""
    gaps = np.diff(values)
    if not len(gaps):
        return False
    steps = gaps.min() / np.arange(1, _MOST_EMPTY_STEPS + 1)
    multiples = gaps / steps[steps > _FINEST_GRID * np.abs(values).max(), None]
    return any(np.mean(np.abs(each - each.round()) < _OFF_GRID) > 0.9 for each in multiples)
