"""A node's cover is the count of its members, or the sum of their weights or hessians. TreeSHAP needs it roughly."""

import hashlib
from collections.abc import Sequence

import numpy as np

from privguard.frameworks.ensembles.base import Tree, has_covers

_VARIANCE = 1.0  # of a count's noise, for each member in it
_MANY_TREES = 100  # fewer get less noise, since less of it cancels in their explanations


def cover_noise(unit: float, trees: int) -> float:
    """The noise's variance, as a share of the cover. `unit` is what one member adds to a cover."""
    return _VARIANCE * min(trees / _MANY_TREES, 1) * unit


def noised_covers(trees: Sequence[Tree], unit: float, whole: bool) -> list[np.ndarray]:
    """Each leaf's is drawn from a gamma distribution around it, and an inner node's is the sum of its children's.

    The seed is a hash of all the exact covers and values, which the stripped file no longer holds. So stripping a model
    twice gives the same file, and copies cannot be averaged.
    """
    secret = hashlib.sha256(b"".join(tree.covers.tobytes() + tree.values.tobytes() for tree in trees))
    rng = np.random.default_rng(int(secret.hexdigest(), 16))
    return [_noised(tree, unit, len(trees), whole, rng) for tree in trees]


def _noised(tree: Tree, unit: float, trees: int, whole: bool, rng: np.random.Generator) -> np.ndarray:
    if not has_covers(tree.covers):
        return tree.covers
    covers = np.ones(len(tree))
    if tree.left[0] < 0:
        return covers
    leaves = tree.leaves
    exact = np.maximum(tree.covers[leaves], unit / 100)
    variance = cover_noise(unit, trees) * exact
    scale = variance / exact
    drawn = rng.gamma(exact / scale, scale)
    covers[leaves] = np.maximum(np.round(drawn), 1) if whole else np.maximum(drawn, unit / 100)
    for level in reversed(tree.splits):
        covers[level] = covers[tree.left[level]] + covers[tree.right[level]]
    return covers
