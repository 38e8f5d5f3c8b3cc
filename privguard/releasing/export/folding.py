"""Boosted trees that read the encoder's output, rewritten to split the raw columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from privguard.bundle.bundle import Bundle
from privguard.data import Categorical, Numeric
from privguard.data.dataset import MULTILABEL
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.base import Tree
from privguard.frameworks.ensembles.histogram import HistogramTrees
from privguard.releasing.export.columns import RawColumn, encoded
from privguard.training.dp.trees import Trees

Link = Literal["identity", "logistic", "softmax"]

_FOLDED_LOSSES = ("log_loss", "squared_error", "absolute_error", "quantile")


@dataclass(frozen=True)
class Split:
    """Numbers go right if they are above the threshold, and categories if they are listed."""

    column: int
    threshold: float = 0.0
    categories: tuple[int, ...] = ()
    missing_goes_left: bool = True  # always, among categories


@dataclass
class Node:
    split: Split | None  # None in a leaf
    value: float = 0.0
    left: int = -1  # the right child comes next
    leaves: int = 1  # below it. SHAP weighs nodes by this, in place of a count of members.


@dataclass(frozen=True, eq=False)
class FoldedTrees:
    columns: Sequence[RawColumn]
    trees: Sequence[Sequence[Node]]  # by round, and then by output
    outputs: int
    link: Link


@dataclass(frozen=True)
class _Fork:
    """What a split on one of the encoder's outputs becomes. With no `split`, all records go to the first child."""

    split: Split | None
    swaps_children: bool = False


def can_fold(model: Any) -> bool:
    """Fitted or not."""
    return isinstance(model, Trees) or (isinstance(ensemble_of(model), HistogramTrees) and model.loss in _FOLDED_LOSSES)


def folded(bundle: Bundle, columns: Sequence[RawColumn]) -> FoldedTrees:
    assert bundle.manifest.encoder
    trees, starts, scale = _margins(bundle)
    slots = [(column, slot) for column in bundle.manifest.encoder.columns for slot in range(column.width)]
    places: dict[Any, int] = {column.encoder: place for place, column in enumerate(columns)}
    used = pd.DataFrame(np.vstack([np.c_[tree.features, tree.thresholds][~tree.is_leaf] for tree in trees]))
    forks: dict[tuple[int, float], _Fork] = {}
    for feature, thresholds in used.drop_duplicates().groupby(0)[1]:
        column, slot = slots[int(feature)]
        found = _forks(columns[places[column]], places[column], slot, thresholds.to_numpy())
        forks |= {(feature, threshold): fork for threshold, fork in zip(thresholds, found, strict=True)}
    # The start goes in last, so that a sum of float32s keeps the digits of the small values before it.
    added = np.r_[np.zeros(len(trees) - len(starts)), starts]
    nodes = [_nodes(tree, scale * tree.values + start, forks) for tree, start in zip(trees, added, strict=True)]
    return FoldedTrees(columns, nodes, len(starts), _link(bundle, len(starts)))


def _link(bundle: Bundle, outputs: int) -> Link:
    if bundle.manifest.label_scale:
        return "identity"
    return "logistic" if outputs == 1 or bundle.manifest.task == MULTILABEL else "softmax"


def _margins(bundle: Bundle) -> tuple[list[Tree], np.ndarray, float]:
    """A margin is its start [output], plus the scale times the sum of its trees."""
    model, label = bundle.model, bundle.manifest.label_scale
    if not isinstance(model, Trees):
        return HistogramTrees(model).trees, model._baseline_prediction.ravel(), 1
    rounds = zip(model.columns, model.thresholds, model.values, strict=True)
    trees = [_full_tree(columns, thresholds, own) for columns, thresholds, values in rounds for own in values.T]
    return (trees, np.array([label.center]), label.spread) if label else (trees, np.zeros(model.values.shape[2]), 1)


def _full_tree(features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> Tree:
    left = 2 * np.arange(len(features)) + 1
    left, right, features, thresholds = (
        np.r_[inner, np.full(len(leaves), -1)] for inner in (left, left + 1, features, thresholds)
    )
    values = np.r_[np.zeros(len(leaves) - 1), leaves]
    return Tree(left, right, features, thresholds, values, gains=np.zeros(len(left)), covers=np.ones(len(left)))


def _forks(column: RawColumn, place: int, slot: int, thresholds: np.ndarray) -> list[_Fork]:
    """The encoder itself is asked on which side each value falls."""
    encoder = column.encoder
    assert encoder
    missing_goes_left = (encoded(encoder, [np.nan])[0, slot] <= thresholds).tolist()
    if not isinstance(encoder, Categorical):
        pairs = zip(_raw_thresholds(encoder, slot, thresholds).tolist(), missing_goes_left, strict=True)
        return [_Fork(Split(place, threshold, missing_goes_left=left)) for threshold, left in pairs]
    values = encoded(encoder, column.categories)[:, slot]
    forks = []
    for threshold, left in zip(thresholds, missing_goes_left, strict=True):
        apart = tuple(np.flatnonzero((values <= threshold) != left).tolist())
        forks.append(_Fork(Split(place, categories=apart) if apart else None, swaps_children=not left))
    return forks


def _raw_thresholds(encoder: Numeric, slot: int, thresholds: np.ndarray) -> np.ndarray:
    """For each, the largest float that the encoder takes no higher. It is found by bisection over the floats' ranks."""

    def floats(ranks: np.ndarray) -> np.ndarray:
        return np.sign(ranks) * np.abs(ranks).view(np.float64)

    high = np.full(len(thresholds), np.inf).view(np.int64)
    low = 1 - high
    while (low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        goes_left = encoded(encoder, floats(middle))[:, slot] <= thresholds
        low, high = np.where(goes_left, middle, low), np.where(goes_left, high, middle)
    return floats(low)


def _nodes(tree: Tree, values: np.ndarray, forks: Mapping[tuple[int, float], _Fork]) -> list[Node]:
    """Level by level, without the splits that send every record one way."""

    def parted(at: int) -> tuple[int, Split | None, list[int]]:
        if tree.left[at] < 0:
            return at, None, []
        fork = forks[tree.features[at], tree.thresholds[at]]
        children = [tree.right[at], tree.left[at]] if fork.swaps_children else [tree.left[at], tree.right[at]]
        return (at, fork.split, children) if fork.split else parted(children[0])

    nodes = []
    queue = [0]
    for at, split, children in map(parted, queue):
        nodes.append(Node(split, left=len(queue)) if split else Node(None, float(values[at])))
        queue += children
    for node in reversed(nodes):
        if node.split:
            node.leaves = nodes[node.left].leaves + nodes[node.left + 1].leaves
    return nodes
