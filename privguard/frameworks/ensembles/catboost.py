"""CatBoost's trees. One tree serves all its outputs, and is described here once for each."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier

from privguard.frameworks.ensembles.base import Tree, TreeEnsemble, rounded
from privguard.frameworks.ensembles.catboost_json import CATBOOST, category_hashes, document_of, model_of
from privguard.frameworks.ensembles.catboost_tables import Table, stripped_table

_STEP = "privguard_step"  # in the metadata of a stripped model: the grid of its leaves' values
_SCORES = "training"
_ON_STATISTIC = "OnlineCtr"
_TREES_AT_ONCE = 100

Node = dict[str, Any]


class CatBoostTrees(TreeEnsemble):
    """Nodes are numbered level by level. So an oblivious tree's leaves come last, in CatBoost's order."""

    estimator_class = CATBOOST
    dtype = np.float32
    default_depth = 6
    default_rounds = 1000

    @cached_property
    def _document(self) -> Any:
        return document_of(self.model)

    @property
    def _is_oblivious(self) -> bool:
        return "oblivious_trees" in self._document

    @property
    def _stored(self) -> list[Node]:
        return list(self._document["oblivious_trees" if self._is_oblivious else "trees"])

    def _columns(self, kind: str) -> list[dict[str, Any]]:
        return list(self._document["features_info"].get(kind, []))

    @cached_property
    def rounds(self) -> list[Tree]:
        """Its trees as it stores them, with values [node, output]."""
        places = np.array([column["flat_feature_index"] for column in self._columns("float_features")] + [0])
        trees = [(_oblivious if self._is_oblivious else _uneven)(stored) for stored in self._stored]
        return [replace(tree, features=places[tree.features]) for tree in trees]

    def _read_trees(self) -> list[Tree]:
        return [replace(tree, values=values) for tree in self.rounds for values in tree.values.T]

    @property
    def outputs(self) -> int:
        return int(self.rounds[0].values.shape[1])

    def apply(self, inputs: Any) -> Iterator[np.ndarray]:
        """Uneven trees that were read from the document have their leaves numbered from left to right."""
        model = self.model if self._is_oblivious else model_of(self._document)
        for start in range(0, len(self.rounds), _TREES_AT_ONCE):
            some = self.rounds[start : start + _TREES_AT_ONCE]
            numbers = model.calc_leaf_indexes(inputs, start, start + len(some), thread_count=1)
            for tree, number in zip(some, numbers.T, strict=True):
                leaves = np.flatnonzero(tree.is_leaf) if self._is_oblivious else _from_the_left(tree)
                yield from [leaves[number]] * self.outputs

    def root_cover(self) -> float:
        model = self.model.copy()
        if model._object._is_oblivious():  # no other can be shrunk
            model.shrink(1)
        return float(CatBoostTrees(model).rounds[0].covers[0])

    def encoded(self, inputs: Any) -> Any:
        """Each category is its hash."""
        if not (places := self.model.get_cat_feature_indices()):
            return inputs
        table = _as_table(inputs).copy()
        for place, hashes in zip(places, category_hashes(table.iloc[:, places]).T, strict=True):
            table.isetitem(place, hashes)
        return table

    def unused_edges(self, used: Mapping[int, set[float]]) -> Mapping[int, Iterable[float]]:
        """A category that a tree splits off is one that a member has, so its hash counts as an edge."""
        edges = {place: set(borders) - used.get(place, set()) for place, borders in self.model.get_borders().items()}
        for column in self._columns("categorical_features"):
            edges[column["flat_feature_index"]] = set(np.array(column.get("values", []), np.float32).tolist())
        return edges

    # What else its file holds

    @property
    def stored_scores(self) -> int:
        """How many it keeps of the losses and metrics that its members had after each round."""
        scores = json.loads(self._document["model_info"].get(_SCORES, "{}")).get("metrics", {})
        return sum(map(len, scores.get("learn_metrics_history", [])))

    @property
    def has_tables(self) -> bool:
        return bool(self._document.get("ctr_data"))

    def tables(self, inputs: Any) -> Iterator[tuple[Table, np.ndarray]]:
        """Each with the keys [record] of these records, the longest first."""
        table = _as_table(inputs)
        hashes = category_hashes(table.iloc[:, self.model.get_cat_feature_indices()])
        columns = self._columns("float_features")
        numbers = table.iloc[:, [column["flat_feature_index"] for column in columns]].astype(np.float32).to_numpy()
        is_highest = np.array([column["nan_value_treatment"] == "AsTrue" for column in columns], bool)
        numbers = np.where(np.isnan(numbers) & is_highest, np.inf, numbers)
        stored = self._document["ctr_data"]
        for name in sorted(stored, key=lambda name: -len(stored[name]["hash_map"])):
            found = Table.of(name, stored[name])
            yield found, found.keys_of(hashes, numbers)

    def cells(self) -> Iterator[np.ndarray]:
        """For each round, a number [node] that leaves share if only splits on target statistics part them."""
        for stored, tree in zip(self._stored, self.rounds, strict=True):
            cells = np.arange(len(tree))
            if self._is_oblivious:
                splits = enumerate(stored["splits"] or [])
                mask = sum(2**bit for bit, split in splits if split["split_type"] != _ON_STATISTIC)
                cells[tree.is_leaf] = np.arange(tree.is_leaf.sum()) & mask
            else:
                for at, node in enumerate(_nodes(stored)):
                    if "split" in node and (cells[at] != at or node["split"]["split_type"] == _ON_STATISTIC):
                        cells[[tree.left[at], tree.right[at]]] = cells[at]
            yield cells

    # Stripping

    @property
    def step(self) -> float:
        return float(self.model.get_metadata().get(_STEP, 0))

    @property
    def is_stripped(self) -> bool:
        """It stores no gains, so it is marked. The mark holds only while all its leaves are on that grid."""
        if not self.model.is_fitted() or _STEP not in self.model.get_metadata():
            return False
        values = self.model.get_leaf_values()
        return np.allclose(values, rounded(values, self.step), rtol=1e-12, atol=0)

    @property
    def slope(self) -> float:
        return abs(float(self.model.get_scale_and_bias()[0]))

    def write(self, trees: Sequence[Tree], step: float) -> None:
        document, outputs = self._document, self.outputs
        for start, stored in zip(range(0, len(trees), outputs), self._stored, strict=True):
            tree = trees[start]
            values = np.column_stack([each.values for each in trees[start : start + outputs]])[tree.is_leaf]
            covers = tree.covers[tree.is_leaf].tolist()
            if self._is_oblivious:
                stored |= {"leaf_values": values.ravel().tolist(), "leaf_weights": covers}
                continue
            leaves = (node for node in _nodes(stored) if "split" not in node)
            for leaf, value, cover in zip(leaves, values.tolist(), covers, strict=True):
                leaf |= {"value": value, "weight": cover}
        for name, table in (document.get("ctr_data") or {}).items():
            statistics = [statistic for statistic in self._columns("ctrs") if statistic["identifier"] == name]
            table |= stripped_table(name, table, statistics)
        if not is_classifier(self.model):
            document["scale_and_bias"][1] = rounded(document["scale_and_bias"][1], step * self.slope).tolist()
        written = model_of(document)
        for name, text in {**self.model.get_metadata(), _STEP: repr(step)}.items():  # the document has fewer digits
            written.get_metadata()[name] = text
        self.model._load_from_string(written._serialize_model())

    def drop_statistics(self) -> None:
        """The scores from training, the answers on an evaluation set, and the columns' importances."""
        if _SCORES in self.model.get_metadata():
            del self.model.get_metadata()[_SCORES]
        self.model._object._clear_test_evals()
        vars(self.model).update(_prediction_values_change=None, _loss_value_change=None)


def _as_table(inputs: Any) -> pd.DataFrame:
    return pd.DataFrame(inputs.toarray() if sparse.issparse(inputs) else inputs)


def _oblivious(stored: Node) -> Tree:
    """Its last split decides the highest bit of a leaf's number, and so is the root's."""
    splits = (stored["splits"] or [])[::-1]
    leaves = 2 ** len(splits)
    level = np.repeat(np.arange(len(splits) + 1), 2 ** np.arange(len(splits) + 1))
    is_split = level < len(splits)
    values = np.reshape(stored["leaf_values"], (leaves, -1))
    return _tree(is_split, [*splits, {}], level, values, stored.get("leaf_weights", 0))


def _uneven(stored: Node) -> Tree:
    nodes = _nodes(stored)
    is_split = np.array(["split" in node for node in nodes])
    leaves = [node for node in nodes if "split" not in node]
    values = np.reshape([leaf["value"] for leaf in leaves], (len(leaves), -1))
    splits = [node.get("split", {}) for node in nodes]
    return _tree(is_split, splits, np.arange(len(nodes)), values, [leaf["weight"] for leaf in leaves])


def _tree(is_split: np.ndarray, splits: list[Node], split_of: np.ndarray, values: np.ndarray, weights: Any) -> Tree:
    """Its values are [node, output], and its features count only the numeric columns."""
    left = np.where(is_split, 2 * is_split.cumsum() - 1, -1)
    features = np.array([split.get("float_feature_index", -1) for split in splits])[split_of]
    borders = np.array([split.get("border", np.nan) for split in splits], np.float32)[split_of]
    thresholds = np.where(features < 0, np.nan, borders.astype(np.float64))
    by_node, covers = np.zeros((len(left), values.shape[1])), np.zeros(len(left))
    by_node[~is_split], covers[~is_split] = values, weights
    tree = Tree(left, left + is_split, features, thresholds, by_node, gains=np.zeros(len(left)), covers=covers)
    for level in reversed(tree.splits):
        covers[level] = covers[tree.left[level]] + covers[tree.right[level]]
    return tree


def _nodes(root: Node) -> list[Node]:
    """An uneven tree's, level by level."""
    nodes = [root]
    for node in nodes:
        nodes += [node["left"], node["right"]] if "split" in node else []
    return nodes


def _from_the_left(tree: Tree) -> np.ndarray:
    """Its leaves."""
    leaves, pending = [], [0]
    while pending:
        if tree.left[node := pending.pop()] < 0:
            leaves.append(node)
        else:
            pending += [tree.right[node], tree.left[node]]
    return np.array(leaves)
