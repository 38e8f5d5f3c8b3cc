"""Testing a whole trade-off curve from one training run (Mahloujifar, Melis and Chaudhuri 2024)."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr, ndtri

from privguard.stats.epsilon import guess_counts
from privguard.stats.proportions import clopper_pearson

LeastFpr = Callable[[np.ndarray], np.ndarray]
"""From a TPR to the least FPR at which a mechanism allows it, for one curve or for several side by side."""

_GUESSED_SHARES = (0.01, 0.03, 0.08, 0.2, 0.5)
_MUS = np.geomspace(0.01, 20, 600)


def refutes(canaries: int, guesses: int, right: int, least_fpr: LeastFpr, significance: float) -> np.ndarray:
    """Whether so many right guesses on fair coins are too unlikely under each curve. It is their Algorithm 3."""
    hits = np.array([significance * right / canaries])
    misses = np.array([significance * (guesses - right) / canaries])
    for count in range(right - 1, -1, -1):
        raised = np.maximum(misses, least_fpr(hits))
        hits = np.minimum(1, hits + count * (raised - misses) / (guesses - count))
        open_curves = (hits + raised <= guesses / canaries) & (raised > misses * (1 + 1e-12))
        misses = raised
        if not open_curves.any():
            break
    return hits + misses > guesses / canaries


def gaussian_delta(epsilon: float, mu: float) -> float:
    """Of the Gaussian mechanism whose sensitivity is `mu` deviations (Balle and Wang 2018)."""
    return float(ndtr(mu / 2 - epsilon / mu) - np.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)))


def gaussian_epsilon(mu: float, delta: float) -> float:
    if gaussian_delta(0, mu) <= delta:
        return 0.0
    return float(brentq(lambda epsilon: gaussian_delta(epsilon, mu) - delta, 0, mu * (mu + 40)))


def gaussian_tpr(fpr: float, mu: float) -> float:
    return float(ndtr(ndtri(fpr) + mu))


def gaussian_mu_at(fpr: float, tpr: float) -> float:
    """Of the Gaussian mechanism whose curve passes through that point."""
    return float(ndtri(tpr) - ndtri(fpr))


def bounded_range(mu: float) -> float:
    """The widest range of privacy loss with which a mechanism is always mu-GDP.

    A range of epsilon lets the log-odds of a test's TPR exceed those of its FPR by epsilon at most. That curve is
    furthest above guessing, in the Gaussian's measure, where TPR = 1 - FPR. This makes the two curves touch there.
    """
    return float(2 * (log_ndtr(mu / 2) - log_ndtr(-mu / 2)))


def refuted_epsilon(canaries: int, guesses: int, right: int, delta: float, significance: float) -> float:
    """The epsilon of the least private Gaussian mechanism that the guesses rule out."""
    ruled_out = _MUS[refutes(canaries, guesses, right, lambda tpr: ndtr(ndtri(tpr) - _MUS), significance) & (_MUS > 0)]
    mu = ruled_out.max(initial=0)
    return gaussian_epsilon(mu, delta) if mu else 0.0


def _tests(scores: np.ndarray, member: np.ndarray) -> Iterator[tuple[int, int, int]]:
    return ((len(member), *counts) for counts in guess_counts(scores, member, _GUESSED_SHARES))


def shown_epsilon(scores: np.ndarray, member: np.ndarray, delta: float, significance: float) -> float:
    """From a few fixed counts of guesses, which share the significance."""
    each = significance / len(_GUESSED_SHARES)
    return max(refuted_epsilon(*test, delta, each) for test in _tests(scores, member))


def refutes_curve(scores: np.ndarray, member: np.ndarray, least_fpr: LeastFpr, significance: float) -> bool:
    each = significance / len(_GUESSED_SHARES)
    return any(refutes(*test, least_fpr, each).any() for test in _tests(scores, member))


def trials_refute_curve(scores: np.ndarray, member: np.ndarray, least_fpr: LeastFpr, significance: float) -> bool:
    """The same for canaries that are independent trials, on which binomial bounds hold and see far smaller faults."""
    tail = significance / len(_GUESSED_SHARES) / 2
    inside, outside = scores[member], np.sort(scores[~member])[::-1]
    for share in _GUESSED_SHARES:
        alarms = int(share * len(outside))
        tpr, _ = clopper_pearson((inside > outside[alarms]).sum(), len(inside), tail)
        _, fpr = clopper_pearson(alarms, len(outside), tail)
        if fpr < least_fpr(np.array([tpr])).item():
            return True
    return False
