"""A tree stores how many of its members reached each leaf, and their classes or their mean label."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from privguard.equations.systems import Equations, LeafSums, Reading, leaf_equations, leaf_terms
from privguard.models.sums.records import Records

MOST_TERMS = 2**27  # a sparse term takes 12 bytes, and is held twice
TOO_MANY = "it has more trees than can be read for this many records"
_ROUNDING = 1e-8
_RESCALING = 0.01  # the noise of a sum whose scale had to be estimated
_STRIPPED = 0.05
_MEAN_CRITERIA = ("squared_error", "friedman_mse", "poisson")


def is_stripped_tree(tree: Any) -> bool:
    return bool(tree.node_count > 1 and tree.n_node_samples[0] == 1)


def read_forest(model: Any, records: Records) -> Reading:
    """For a forest or a single tree."""
    trees = [part.tree_ for part in getattr(model, "estimators_", [model])]
    read = trees[: max(MOST_TERMS // (2 * len(records)), 1)]
    return Reading([_equations(model, read, records)], TOO_MANY if len(read) < len(trees) else None)


def _equations(model: Any, trees: list[Any], records: Records) -> Equations:
    reached = model.apply(records.inputs).reshape(len(records), -1).T
    by_tree = list(zip(trees, reached, strict=False))
    if any(map(is_stripped_tree, trees)):
        parts = [part for tree, leaves in by_tree for part in _shares(tree, leaves, records)]
        return Equations(*leaf_equations(parts), "noisy", _STRIPPED, records.share)
    root = trees[0]
    means = [] if records.numbers is None else [_mean(tree, leaves, records.numbers) for tree, leaves in by_tree]
    means = means if model.criterion in _MEAN_CRITERIA and model.monotonic_cst is None else []
    if root.n_node_samples[0] == root.weighted_n_node_samples[0] == round(records.members):
        parts = [_class_counts(tree, leaves, records) for tree, leaves in by_tree]
        return Equations(*leaf_equations(parts + means), "exact", _ROUNDING, records.share)
    # A bootstrap, class weights or members who are not among the candidates all change the sums' scale.
    parts = [part for tree, leaves in by_tree for part in _rescaled(tree, leaves, records)]
    noise = records.share if getattr(model, "bootstrap", False) else _RESCALING
    return Equations(*leaf_equations(parts + means), "noisy", noise, records.share)


def _shares_of(tree: Any, records: Records) -> np.ndarray:
    """[node, class]"""
    return tree.value[:, 0] if records.numbers is None else np.ones((tree.node_count, 1))


def _mean(tree: Any, leaves: np.ndarray, labels: np.ndarray) -> LeafSums:
    """Within a leaf, its members' residuals cancel."""
    terms = leaf_terms(leaves, labels - tree.value[leaves, 0, 0], tree.node_count)
    return LeafSums(terms, np.zeros(tree.node_count), least_size=0.01 * labels.std())


def _class_counts(tree: Any, leaves: np.ndarray, records: Records) -> LeafSums:
    """By leaf, and then by class."""
    classes = records.one_hot.shape[1]
    cells = leaves * classes + records.one_hot.argmax(axis=1)
    counts = _shares_of(tree, records) * tree.weighted_n_node_samples[:, None]
    terms = leaf_terms(cells, records.one_hot.sum(axis=1), counts.size)
    return LeafSums(terms, counts.ravel())


def _rescaled(tree: Any, leaves: np.ndarray, records: Records) -> Iterator[LeafSums]:
    by_class = _class_counts(tree, leaves, records)
    totals = _shares_of(tree, records)[0] * tree.weighted_n_node_samples[0]
    expected = records.share * records.one_hot.sum(axis=0)
    scales = expected / np.where(totals > 0, totals, 1)
    yield LeafSums(by_class.terms, by_class.stored * np.tile(scales, tree.node_count))
    distinct = tree.n_node_samples * records.members / tree.n_node_samples[0]
    yield LeafSums(leaf_terms(leaves, 1, tree.node_count), distinct)


def _shares(tree: Any, leaves: np.ndarray, records: Records) -> Iterator[LeafSums]:
    """Within a leaf, its members' labels average to its value."""
    shares = tree.value[:, 0]
    for index in range(shares.shape[1] if shares.shape[1] > 2 else 1):
        terms = leaf_terms(leaves, records.one_hot[:, index] - shares[leaves, index], tree.node_count)
        terms.eliminate_zeros()
        yield LeafSums(terms, np.zeros(tree.node_count), least_size=0.1)
