"""An empirical lower bound on epsilon from one training run (Steinke, Nasr and Jagielski 2023)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

_GUESSED_SHARES = (0.04, 0.15, 0.5, 1.0)


def p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """The chance of at least `right` correct guesses on fair coins, if training is (epsilon, delta)-DP."""
    correct = binom(guesses, expit(epsilon))
    below = np.arange(1, right + 1)
    near = (correct.pmf(right - below).cumsum() / below).max(initial=0)
    return float(min(1, correct.sf(right - 1) + 2 * canaries * delta * near))


def epsilon_lower_bound(canaries: int, guesses: int, right: int, delta: float, significance: float = 0.05) -> float:
    """The largest epsilon that the guesses refute. `guesses` must be fixed before looking at the truth."""

    def margin(epsilon: float) -> float:
        return p_value(canaries, guesses, right, epsilon, delta) - significance

    return 0.0 if margin(0) >= 0 else float(brentq(margin, 0, 40, xtol=1e-6))


def guess_counts(scores: np.ndarray, member: np.ndarray, shares: Sequence[float]) -> Iterator[tuple[int, int]]:
    """How many guesses are made, and how many are right: "member" for the highest scores, and not for the lowest."""
    ranked = member[np.argsort(scores, kind="stable")]
    for share in shares:
        if side := int(share * len(ranked) / 2):
            yield 2 * side, int((~ranked[:side]).sum() + ranked[-side:].sum())


def audit_epsilon(scores: np.ndarray, member: np.ndarray, delta: float, significance: float = 0.05) -> float:
    """From a few fixed counts of guesses, which share the significance.

    Each entry of `member` must be its own fair coin, and `scores` must not depend on the coins except
    through the trained model.
    """
    each = significance / len(_GUESSED_SHARES)
    counts = guess_counts(scores, member, _GUESSED_SHARES)
    return max((epsilon_lower_bound(len(member), *count, delta, each) for count in counts), default=0.0)
