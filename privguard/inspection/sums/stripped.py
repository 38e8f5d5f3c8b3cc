"""A stripped leaf's rounded value still balances its members' gradients, and its cover is near theirs."""

from collections.abc import Sequence

import numpy as np

from privguard.inspection.equations.systems import Equations, LeafSums, leaf_equations

_LEAST_NOISE = 1e-4


def rounding_error(values: np.ndarray, coarsest: float = np.inf) -> float:
    """Its standard deviation, from the grid that the leaves' `values` lie on."""
    gaps = np.diff(np.unique(values))
    return float(np.nan_to_num(gaps[gaps > 0].min(initial=coarsest), posinf=0) / np.sqrt(12))


def stripped_equations(
    covers: Sequence[LeafSums], balances: Sequence[LeafSums], cover_noise: float, sampling: float, share: float
) -> Equations:
    """All are scaled to be equally noisy. A balance's `least_size` is the standard deviation of its rounding error.

    `sampling` is the noise from each tree's draw of the members. With none, the sums hold up to rounding.
    """
    stored = sum(part.stored[part.reached].sum() for part in covers)
    expected = share * sum(part.terms.sum() for part in covers)
    scale = stored / expected if stored else 1  # members may be held out, missing or weighted
    if not sampling and scale < 1:
        share, scale = share * scale, 1
    noise = _LEAST_NOISE + sampling

    def weighed(part: LeafSums, variance: np.ndarray | float) -> LeafSums:
        return part._replace(least_size=np.sqrt((variance + sampling * part.terms.power(2).sum(axis=1)) / noise))

    parts = [weighed(part, part.least_size**2) for part in balances]
    for part in covers:
        variance = cover_noise * (share * part.terms.sum(axis=1)) / scale
        parts.append(weighed(part._replace(stored=part.stored / scale), variance))
    terms, sums = leaf_equations(parts)
    noise *= len(sums) / (terms.squared_norms().sum() or 1)
    return Equations(terms, sums, "noisy" if sampling else "exact", noise, share)
