"""A tree stores how many of its members reached each leaf, and their classes or their mean label."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from privguard.frameworks.covers import cover_noise
from privguard.frameworks.ensembles.base import Tree, has_covers
from privguard.frameworks.ensembles.decision_trees import DecisionTrees
from privguard.inspection.equations.systems import Equations, LeafSums, StoredSums, leaf_equations, leaf_terms
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.stripped import rounding_error, stripped_equations

MOST_TERMS = 2**27  # a sparse term takes 12 bytes, and is held twice
TOO_MANY = "it has more trees than can be read for this many records"
CLAMPED = "constraints, smoothing or its loss keep its leaves' values from being read"
_WEIGHTED = "its class weights keep the labels' shares in its leaves from being read"
_ROUNDING = 1e-8
_RESCALING = 0.01  # the noise of a sum whose scale had to be estimated
_MEAN_CRITERIA = ("squared_error", "friedman_mse", "poisson")

Reached = list[tuple[Tree, np.ndarray]]  # trees, each with the leaf [record] that it gives


def read_forest(model: Any, records: FittedCandidates) -> StoredSums:
    """For a forest or a single tree."""
    return _read(model, records, _why_no_means(model))


def read_means(
    model: Any, trees: Sequence[Tree], reached: Iterable[np.ndarray], records: FittedCandidates
) -> StoredSums:
    """For `trees` that were grown as the model's were, and store only their leaves' values."""
    by_tree = list(zip(trees[: max(MOST_TERMS // (records.labels.size), 1)], reached, strict=False))
    unread = _why_no_means(model)
    parts = _of_stripped(model, by_tree, records, follows_rule=unread is None)
    return StoredSums(parts, TOO_MANY if len(by_tree) < len(trees) else unread)


def _why_no_means(model: Any) -> str | None:
    is_mean = is_classifier(model) or model.criterion in _MEAN_CRITERIA
    return None if is_mean and not np.any(getattr(model, "monotonic_cst", None)) else CLAMPED


def read_multilabel_forest(model: Any, records: FittedCandidates) -> StoredSums:
    """For each label, a leaf stores the share of the first class. That is "no", or the one class that the model saw."""
    is_first = (records.labels == 0) | (np.ravel(model.n_classes_) == 1)
    records = replace(records, numbers=is_first.astype(np.float64))
    return _read(model, records, _WEIGHTED) if model.class_weight else read_forest(model, records)


def _read(model: Any, records: FittedCandidates, why_counts_only: str | None) -> StoredSums:
    ensemble = DecisionTrees(model)
    trees = ensemble.trees
    read = trees[: max(MOST_TERMS // ((1 + ensemble.outputs) * len(records)), 1)]
    by_tree = list(zip(read, ensemble.apply(records.inputs), strict=False))
    follows_rule = why_counts_only is None
    if not trees[0].covers.any():
        parts = [_of_votes(by_tree, records)]
    elif ensemble.is_stripped:
        parts = _of_stripped(model, by_tree, records, follows_rule)
    elif records.numbers is None and follows_rule:
        parts = [_of_classes(by_tree, records, _sampling(model, records))]
    else:
        parts = [_of_numbers(model, by_tree, records, follows_rule)]
    return StoredSums(parts, TOO_MANY if len(read) < len(trees) else why_counts_only)


def _sampling(model: Any, records: FittedCandidates) -> float:
    """The noise of its bootstrap, if it has one."""
    if not getattr(model, "bootstrap", False):
        return 0
    return records.share * max(records.members / (getattr(model, "_n_samples_bootstrap", 0) or records.members), 1)


def _of_classes(by_tree: Reached, records: FittedCandidates, sampling: float) -> Equations:
    """A bootstrap, class weights or members who are not among the candidates all change the sums' scale."""
    root = by_tree[0][0]
    each, is_exact = _members_per_weight([tree for tree, _ in by_tree])
    if is_exact and not sampling and _counts(root)[0] == round(records.members):
        parts = [_class_counts(tree, leaves, records, each) for tree, leaves in by_tree]
        return Equations(*leaf_equations(parts), "exact", _ROUNDING, records.share)
    expected = records.share * records.one_hot.sum(axis=0)
    parts = []
    for tree, leaves in by_tree:
        totals = _class_totals(tree)[0]
        parts.append(_class_counts(tree, leaves, records, expected / np.where(totals > 0, totals, np.inf)))
        drawn = records.one_hot @ (each * totals / np.maximum(expected, 1))
        parts.append(LeafSums(leaf_terms(leaves, drawn, len(tree)), _counts(tree)))
    return Equations(*leaf_equations(parts), "noisy", sampling or _RESCALING, records.share)


def _counts(tree: Tree) -> np.ndarray:
    assert tree.counts is not None
    return tree.counts


def _class_totals(tree: Tree) -> np.ndarray:
    """[node, class], of the members' weights."""
    return np.asarray(tree.values[:, 0] * tree.covers[:, None])


def _members_per_weight(trees: Sequence[Tree]) -> tuple[np.ndarray, bool]:
    """[class], so that the leaves' weights by class add up to their counts; and whether only those do so, exactly."""
    shares, totals, counts = (
        np.concatenate([read(tree)[tree.is_leaf] for tree in trees])
        for read in (lambda tree: tree.values[:, 0], _class_totals, _counts)
    )
    each = np.full(totals.shape[1], counts.sum() / totals.sum())
    is_even = np.allclose(totals @ each, counts, rtol=0, atol=1e-6) and len(counts) > len(trees)
    change, _, rank, _ = np.linalg.lstsq(shares.T @ totals, shares.T @ (counts - totals @ each), rcond=1e-10)
    each += change
    return each, bool((is_even or rank == len(each)) and np.allclose(totals @ each, counts, rtol=0, atol=1e-4))


def _class_counts(tree: Tree, leaves: np.ndarray, records: FittedCandidates, scales: np.ndarray) -> LeafSums:
    """By leaf, and then by class. A class with a scale of 0 was not seen."""
    cells = leaves * len(scales) + records.one_hot.argmax(axis=1)
    counts = _class_totals(tree) * scales
    return LeafSums(leaf_terms(cells, records.one_hot @ (scales > 0), counts.size), counts.ravel())


def _of_numbers(model: Any, by_tree: Reached, records: FittedCandidates, follows_rule: bool) -> Equations:
    """Each leaf's count, and its mean label if that is what its value is."""
    least = 0.01 * np.std(records.labels)
    means = (part for tree, leaves in by_tree for part in _balances(tree, leaves, records, 1, least))
    parts = list(means) if follows_rule else []
    for tree, leaves in by_tree:
        counts = _counts(tree) * records.members / _counts(tree)[0]
        parts.append(LeafSums(leaf_terms(leaves, 1, len(tree)), counts))
    sampling = _sampling(model, records)
    if sampling or _counts(by_tree[0][0])[0] != round(records.members):
        return Equations(*leaf_equations(parts), "noisy", sampling or _RESCALING, records.share)
    return Equations(*leaf_equations(parts), "exact", _ROUNDING, records.share)


def _of_stripped(model: Any, by_tree: Reached, records: FittedCandidates, follows_rule: bool) -> list[Equations]:
    weights = records.one_hot @ records.class_weights(model)
    values = np.concatenate([tree.values.ravel() for tree, _ in by_tree])
    rounding = rounding_error(values, coarsest=0.04 * np.std(records.labels))
    covers = []
    balances: list[LeafSums] = []
    for tree, leaves in by_tree:
        if has_covers(tree.covers):
            covers.append(LeafSums(leaf_terms(leaves, weights, len(tree)), tree.covers))
        if follows_rule:
            errors = rounding * np.bincount(leaves, weights, len(tree))
            balances += _balances(tree, leaves, records, weights, errors)
    if not (covers or balances):
        return []
    sampling = _sampling(model, records)
    return [stripped_equations(covers, balances, cover_noise(weights.mean(), len(by_tree)), sampling, records.share)]


def _of_votes(by_tree: Reached, records: FittedCandidates) -> Equations:
    """For trees that count nothing, such as diffprivlib's. A leaf leans to its members' labels, by no exact rule."""
    usual = records.labels.mean(axis=0)
    parts = []
    for tree, leaves in by_tree:
        for index, (labels, mean) in enumerate(zip(records.labels.T, usual, strict=True)):
            terms = leaf_terms(leaves, labels - mean, len(tree))
            parts.append(
                LeafSums(terms, (_means(tree, records)[:, index] - mean) * np.sqrt(terms.power(2).sum(axis=1)))
            )
    return Equations(*leaf_equations(parts), "proportional", 1, records.share)


def _means(tree: Tree, records: FittedCandidates) -> np.ndarray:
    """[node, class or label], of the records' `labels`."""
    return np.asarray(tree.values[:, 0] if records.numbers is None else tree.values[:, :, 0])


def _balances(
    tree: Tree, leaves: np.ndarray, records: FittedCandidates, weights: np.ndarray | float, least: np.ndarray | float
) -> Iterator[LeafSums]:
    """Within a leaf, its members' labels average to its value."""
    values = _means(tree, records)
    is_binary = records.numbers is None and values.shape[1] == 2  # one class's share then gives the other's
    for index in range(1 if is_binary else values.shape[1]):
        terms = leaf_terms(leaves, weights * (records.labels[:, index] - values[leaves, index]), len(tree))
        terms.eliminate_zeros()
        yield LeafSums(terms, np.zeros(len(tree)), least)
