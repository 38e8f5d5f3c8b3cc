"""Under GOSS, a tree's sums are over the members with the largest gradients and a weighted sample of the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from privguard.frameworks.ensembles.constrained import Goss
from privguard.inspection.equations.systems import Equations, LeafSums, leaf_equations, leaf_terms

_LEAST_NOISE = 1e-6
_BLOCK = 1024  # each of LightGBM's threads picks from a block of its own, which may be this small


class TreeSum(NamedTuple):
    part: LeafSums  # as if every member were drawn
    variance: np.ndarray  # [node], from all but the draw
    is_count: bool = False  # a count gives the sample no extra weight


def top_chances(sizes: np.ndarray, goss: Goss, members: float) -> np.ndarray:
    """[record]: the chance that a member is always drawn, from the `sizes` of its gradients times its hessians.

    The cut is a quantile of the members, so the candidates show it only roughly. Ties with it are all drawn.
    """
    larger = (rankdata(-sizes, "min") - 1) / len(sizes)
    return np.asarray(ndtr((goss.top - larger) / np.sqrt(goss.top * (1 - goss.top) / min(members, _BLOCK) + 1e-12)))


def whitened_sums(
    sums: Sequence[TreeSum], leaves: np.ndarray, tops: np.ndarray, goss: Goss, members: float
) -> list[LeafSums]:
    """One tree's, as they are expected to be, and combined so that their errors are independent and equal.

    A leaf's sums are all over one sample, so much of its noise cancels among them. `tops` are the `top_chances`.
    """
    if not sums:
        return []
    parts = [one.part for one in sums]
    nodes = len(parts[0].stored)
    share = members / len(leaves)
    chance = goss.other / (1 - goss.top)
    if_top = np.column_stack([part.terms.sum(axis=0) for part in parts])
    if_drawn = if_top / [1 if one.is_count else chance for one in sums]
    expected = tops[:, None] * if_top + (1 - tops[:, None]) * chance * if_drawn

    def outer(terms: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
        products = (terms[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
        return np.asarray(leaf_terms(leaves, weights, nodes) @ products).reshape(nodes, len(parts), len(parts))

    squares = outer(expected, 1)
    covariance = share * (outer(if_top, tops) + outer(if_drawn, (1 - tops) * chance) - squares)
    for at, one in enumerate(sums):
        # The sample's weight is a ratio of whole numbers, and so is a little off.
        sampled = share * np.bincount(leaves, (1 - tops) * if_top[:, at], nodes)
        covariance[:, at, at] += (sampled / (goss.other * min(members, _BLOCK))) ** 2
        covariance[:, at, at] += one.variance + _LEAST_NOISE * squares[:, at, at] + (squares[:, at, at] == 0)
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    whitener[np.einsum("nkk->nk", squares) == 0] = 0
    terms = np.einsum("rkl,rl->kr", whitener[leaves], expected)
    stored = np.einsum("nkl,ln->kn", whitener, np.nan_to_num([part.stored for part in parts]))
    size = _LEAST_NOISE**-0.5
    return [LeafSums(leaf_terms(leaves, each, nodes), totals, size) for each, totals in zip(terms, stored, strict=True)]


def goss_equations(parts: Sequence[LeafSums], share: float) -> Equations:
    """Of `whitened_sums`. The first rounds draw every member, so it is solved as an exact system is."""
    terms, sums = leaf_equations(parts)
    return Equations(terms, sums, "exact", _LEAST_NOISE * len(sums) / (terms.squared_norms().sum() or 1), share)
