"""Intervals for shares, such as accuracy, when the trials of one record or person are correlated."""

import numpy as np
from scipy.special import betaincinv, ndtri

from privguard.stats.estimate import TAIL, Estimate


def clopper_pearson(successes: float, trials: float, tail: float = TAIL) -> tuple[float, float]:
    """Exact binomial bounds, each wrong with probability at most `tail`. Counts may be fractional."""
    failures = trials - successes
    low = betaincinv(successes, failures + 1, tail) if successes > 1e-9 else 0.0
    high = betaincinv(successes + 1, failures, 1 - tail) if failures > 1e-9 else 1.0
    return float(low), float(high)


def unseen_share(units: int, tail: float = TAIL) -> float:
    """The largest share of the population that a sample of `units` could have missed altogether."""
    return 1 - tail ** (1 / units)


def _influence(hits: np.ndarray, counted: np.ndarray, units: np.ndarray) -> tuple[float, np.ndarray]:
    """The share of hits among counted trials, and how far each unit pulls it."""
    share = float((hits & counted).sum() / counted.sum())
    residual = (hits & counted).sum(axis=0) - share * counted.sum(axis=0)
    return share, np.bincount(units, weights=residual) / counted.sum()


def proportion(hits: np.ndarray, counted: np.ndarray, units: np.ndarray) -> Estimate | None:
    """The share of `hits` among the `counted` trials, both [model, record]; `units` [record] are independent.

    Clopper-Pearson at the effective sample size that the spread between units implies.
    """
    if not counted.any():
        return None
    share, pull = _influence(hits, counted, units)
    sampled = len(np.unique(units[counted.any(axis=0)]))
    return share_estimate(share, float(pull @ pull), int(counted.sum()), sampled)


def share_estimate(share: float, variance: float, trials: int, sampled: int) -> Estimate:
    """For a value between 0 and 1 with that variance, from `trials` on `sampled` independent units."""
    size = min(share * (1 - share) / variance, trials) if variance > 1e-18 and 0 < share < 1 else sampled
    low, high = clopper_pearson(share * size, size)
    unseen = unseen_share(sampled)
    return Estimate.around(share, min(low, share * (1 - unseen)), max(high, share + (1 - share) * unseen))


def difference(hits: np.ndarray, first: np.ndarray, second: np.ndarray, units: np.ndarray) -> Estimate | None:
    """The share of `hits` among the `first` trials minus the share among the `second`, paired by unit."""
    if not (first.any() and second.any()):
        return None
    (share_a, pull_a), (share_b, pull_b) = _influence(hits, first, units), _influence(hits, second, units)
    sampled = min(len(np.unique(units[counted.any(axis=0)])) for counted in (first, second))
    margin = max(-ndtri(TAIL) * float(np.linalg.norm(pull_a - pull_b)), unseen_share(sampled))
    gap = share_a - share_b
    return Estimate.around(gap, max(gap - margin, -1), min(gap + margin, 1))
