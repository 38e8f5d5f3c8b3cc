"""A node's cover is the count of its members, or the sum of their weights or hessians. TreeSHAP needs it roughly."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_VARIANCE = 1.0  # of a count's noise, for each member in it
_MANY_TREES = 100  # fewer get less noise, since less of it cancels in their explanations


@dataclass(frozen=True, eq=False)
class Nodes:
    """One tree's, in any library. The root is first, and a leaf's children are -1."""

    left: np.ndarray
    right: np.ndarray
    covers: np.ndarray
    values: np.ndarray

    @property
    def splits(self) -> list[np.ndarray]:
        """The inner nodes at each depth."""
        levels = []
        level = np.zeros(1, int)
        while len(level := level[self.left[level] >= 0]):
            levels.append(level)
            level = np.r_[self.left[level], self.right[level]]
        return levels

    @property
    def leaves(self) -> np.ndarray:
        """Those that can be reached. XGBoost also keeps the ones that it pruned."""
        nodes = np.concatenate([[0], *(side[level] for level in self.splits for side in (self.left, self.right))])
        return nodes[self.left[nodes] < 0]


def noise_variance(covers: np.ndarray, unit: float, trees: int) -> np.ndarray:
    """`unit` is what one member adds to a cover."""
    return _VARIANCE * min(trees / _MANY_TREES, 1) * unit * covers


def noised_covers(trees: Sequence[Nodes], unit: float, whole: bool) -> list[np.ndarray]:
    """Each leaf's is drawn from a gamma distribution around it, and an inner node's is the sum of its children's.

    The seed is a hash of all the exact covers and values, which the stripped file no longer holds. So stripping a model
    twice gives the same file, and copies cannot be averaged.
    """
    secret = hashlib.sha256(b"".join(tree.covers.tobytes() + tree.values.tobytes() for tree in trees))
    rng = np.random.default_rng(int(secret.hexdigest(), 16))
    return [_noised(tree, unit, len(trees), whole, rng) for tree in trees]


def _noised(tree: Nodes, unit: float, trees: int, whole: bool, rng: np.random.Generator) -> np.ndarray:
    if not has_covers(tree.covers):
        return tree.covers
    covers = np.ones(len(tree.covers))
    if tree.left[0] < 0:
        return covers
    leaves = tree.leaves
    exact = np.maximum(tree.covers[leaves], unit / 100)
    scale = noise_variance(exact, unit, trees) / exact
    drawn = rng.gamma(exact / scale, scale)
    covers[leaves] = np.maximum(np.round(drawn), 1) if whole else np.maximum(drawn, unit / 100)
    for level in reversed(tree.splits):
        covers[level] = covers[tree.left[level]] + covers[tree.right[level]]
    return covers


def has_covers(covers: np.ndarray) -> bool:
    """Some files store 0 for every node, and some store 1."""
    return bool(covers.any() and (covers != 1).any())


def xgboost_unit(objective: str, first: np.ndarray) -> float:
    """XGBoost stores no counts. So a member's usual hessian stands in, or the least cover of the `first` tree."""
    usual = {"binary": 0.1, "multi": 0.1}.get(objective.partition(":")[0], 0.5)
    return float(first[first > 0].min(initial=usual))
