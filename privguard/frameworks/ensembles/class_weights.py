"""Class weights that follow from the members' class counts, such as "balanced" ones, as the first trees show them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from privguard.frameworks.ensembles.base import Boosting, Tree, has_covers
from privguard.tasks.logits import softmax

_ROUNDING = 2e-6  # of a leaf's total weight, for each of its members
_GUESSED_WITHIN = 1.4  # a factor


def class_totals(first: Tree, chance: float, rate: float, l1: float, l2: float, curvature: float = 1) -> np.ndarray:
    """[node, 2]: the total weight of the other classes, and of the tree's own. NaN where `l1` hides them.

    In the first round, every record has the same `chance` of the tree's class.
    """
    assert first.hessians is not None
    steps = first.values / rate
    gradients = steps * (first.hessians + l2 + first.extra_l2) + l1 * np.sign(steps)
    if l1:
        gradients[steps == 0] = np.nan
    both = first.hessians / (curvature * chance * (1 - chance))
    return np.column_stack([(1 - chance) * both - gradients, chance * both + gradients])


def two_weights(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[2], with which two classes' `totals` [node, 2] come to the `counts` [node]. NaN if that does not fix them."""
    known = np.isfinite(totals[:, 0])
    inverse, _, rank, _ = np.linalg.lstsq(totals[known], counts[known], rcond=1e-4)
    fits = rank == 2 and (inverse > 0).all() and np.median(np.abs(totals[known] @ inverse / counts[known] - 1)) < 0.005
    return 1 / inverse if fits else np.full(2, np.nan)


def _common_weight(totals: np.ndarray, counts: np.ndarray, guess: float) -> float:
    """The one weight near the `guess` of which a class's `totals` [node] are all whole multiples, or else NaN.

    `counts` [node] are of every class.
    """
    known = np.isfinite(totals)
    totals, counts = totals[known], counts[known]
    if totals.max(initial=0) <= 0:
        return np.nan
    weights = totals.max() / np.arange(1, counts[totals.argmax()] + 1)
    weights = weights[(weights > guess / _GUESSED_WITHIN) & (weights < guess * _GUESSED_WITHIN)]
    for total, count in zip(totals, counts, strict=True):
        members = total / weights
        weights = weights[np.abs(members - members.round()) < _ROUNDING * max(count, 100)]
    return float(weights[0]) if len(weights) == 1 else np.nan


def with_shown_weights(boosting: Boosting, firsts: Sequence[Tree]) -> Boosting:
    """From the first round's trees, with their counts and hessians. The weights that it has so far are a guess."""
    start = boosting.start[None]
    chances = (expit(start) if len(firsts) == 1 else softmax(start))[0]
    weights = np.full(len(boosting.weights), np.nan)
    for output, (first, chance) in enumerate(zip(firsts, chances, strict=True)):
        if first.hessians is None or first.counts is None or not has_covers(first.counts):
            continue
        totals = class_totals(first, chance, boosting.rate, boosting.l1, boosting.l2, boosting.curvature)
        if len(firsts) == 1:
            weights = two_weights(totals, first.counts)
        else:
            weights[output] = _common_weight(totals[:, 1], first.counts, boosting.weights[output])
    unknown = np.isnan(weights)
    if unknown.sum() > 1:
        return replace(boosting, has_guessed_weights=True)
    weights[unknown] = 1 / (len(weights) - np.nansum(1 / weights))  # the classes' shares add up to 1
    return replace(boosting, weights=weights)
