"""Paying for several looks at one question, by spending half of the remaining chance of error on each."""

import math

from scipy.special import ndtri

from privguard.stats.estimate import TAIL, Estimate


def widened(estimate: Estimate, look: int, is_share: bool) -> Estimate:
    """For the `look`th look, from 1. Each end errs half as often as at the look before, so all err at most 5%.

    An interval of a small share is skewed, and is stretched as its square root's would be where that gives more.
    """
    stretch = ndtri(TAIL / 2 ** (look - 1)) / ndtri(TAIL)
    value = estimate.value
    low, high = (value + stretch * (end - value) for end in (estimate.low, estimate.high))
    if is_share:
        skewed = (math.sqrt(value) + stretch * (math.sqrt(estimate.high) - math.sqrt(value))) ** 2
        low, high = max(low, 0), min(max(high, skewed), 1)
    return Estimate.around(value, low, high)
