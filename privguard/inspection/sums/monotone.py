"""Which leaves a monotone constraint may have clamped. Such a leaf's value is a bound, and no longer a sum."""

import numpy as np

from privguard.frameworks.ensembles.base import Tree
from privguard.frameworks.ensembles.constrained import Monotone

_TINY = 1e-12
_NEAR = 0.3  # of the way from one side of a split to the other. The bound lay halfway.


def clamped_leaves(tree: Tree, monotone: Monotone, error: float, hessians: np.ndarray | None) -> np.ndarray:
    """A mask [node]. `error` is the most by which two equal values can differ as they are stored.

    If the file has lost its inner nodes' values, give the leaves' `hessians` [node] that are to be expected.
    """
    below = _below(tree)
    values, doubts = tree.values, np.zeros(len(tree))
    if hessians is not None and not monotone.is_basic:
        values, doubts = _means_of_leaves(tree, below, hessians)
    is_clamped = np.zeros(len(tree), bool)
    for split in np.flatnonzero(~tree.is_leaf & (monotone.signs[tree.features] != 0)):
        left, right = below[tree.left[split]], below[tree.right[split]]
        sign = monotone.signs[tree.features[split]]
        for own, other, toward in ((left[1:], right, sign), (right[1:], left, -sign)):
            leaves = own[tree.is_leaf[own]]
            if monotone.is_basic:  # they share one bound, so only the outermost can be at it
                reach = toward * values[leaves]
                is_clamped[leaves] |= reach >= reach.max(initial=-np.inf) - error
            else:
                is_clamped[leaves] |= (np.abs(values[leaves, None] - values[other]) <= error + doubts[other]).any(
                    axis=1
                )
    return is_clamped


def near_bounds(tree: Tree, monotone: Monotone, hessians: np.ndarray) -> np.ndarray:
    """A mask [node] of the leaves that lie near a bound of the basic method, as the leaves' means now show it."""
    below = _below(tree)
    means, _ = _means_of_leaves(tree, below, hessians)
    is_near = np.zeros(len(tree), bool)
    for split in np.flatnonzero(~tree.is_leaf & (monotone.signs[tree.features] != 0)):
        sign, left, right = monotone.signs[tree.features[split]], tree.left[split], tree.right[split]
        for own, other, toward in ((left, right, sign), (right, left, -sign)):
            nodes = below[own][1:]
            is_near[nodes] |= toward * (tree.values[nodes] - means[own] - _NEAR * (means[other] - means[own])) >= 0
    return is_near


def _means_of_leaves(tree: Tree, below: list[np.ndarray], hessians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[node]: the mean value of its leaves, and their standard deviation, within which its own value lay."""
    means, deviations = np.zeros((2, len(tree)))
    for node, nodes in enumerate(below):
        leaves = nodes[tree.is_leaf[nodes]]
        if len(leaves):
            weights = hessians[leaves] + _TINY
            means[node] = np.average(tree.values[leaves], weights=weights)
            deviations[node] = np.average((tree.values[leaves] - means[node]) ** 2, weights=weights) ** 0.5
    return means, deviations


def _below(tree: Tree) -> list[np.ndarray]:
    """For each node, itself and then all the nodes under it."""
    below = list(np.arange(len(tree))[:, None])
    for level in reversed(tree.splits):
        for node in level:
            below[node] = np.r_[node, below[tree.left[node]], below[tree.right[node]]]
    return below
