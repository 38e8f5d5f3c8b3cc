"""Intervals for averages over updates that may share records, and for an attack's gain over its baselines."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from privguard.stats.estimate import TAIL, Estimate
from privguard.stats.proportions import proportion, unseen_share

_RESOLUTION = 1e-4  # of a mean error: float32 rounding must not pass for a finding


class Updates:
    """The independent units [update, size] that each update's records belong to."""

    def __init__(self, units: np.ndarray) -> None:
        count, size = units.shape
        self._size = size
        self._units = np.unique(units, return_inverse=True)[1].reshape(units.shape)
        places = np.repeat(np.arange(count), size), self._units.ravel()
        self._holds = csr_array((np.ones(units.size), places))  # [update, unit]
        self._own_overlap = self._holds.multiply(self._holds).sum(axis=1)
        shared = np.square(self._holds.sum(axis=0)).sum() - self._own_overlap.sum()
        self._mean_overlap = shared / max(count * (count - 1), 1)
        # Two updates that share m of their records correlate by at most m / size (Hoeffding 1948).
        self._most_inflation = 1 + shared / (count * size)
        self._independent = min(count, self._holds.shape[1])

    def _margin(self, values: np.ndarray, tail: float) -> float:
        """Half the width of an interval on the mean of `values` [update]."""
        residual = values - values.mean()
        independent = residual @ residual
        shared = np.square(residual @ self._holds).sum() - self._own_overlap @ residual**2
        shared += self._mean_overlap * independent  # centring took this much away
        variance = np.clip(independent + shared, independent, independent * self._most_inflation)
        if self._size > 1:  # with few records, the estimate of what is shared is itself noisy
            variance = min(variance + independent * np.sqrt(2 * self._mean_overlap), independent * self._most_inflation)
        return float(-stdtrit(max(self._independent - 1, 1), tail) * np.sqrt(variance) / len(values))

    def _least_margin(self, errors: np.ndarray, scale: float, tail: float) -> float:
        right_or_wrong = np.isin(errors, (0, 1)).all()
        return unseen_share(self._independent, tail) if right_or_wrong else _RESOLUTION * scale

    def mean(self, errors: np.ndarray) -> Estimate:
        value = errors.mean()
        margin = max(self._margin(errors, TAIL), self._least_margin(errors, value, TAIL))
        return Estimate.around(value, max(value - margin, 0), value + margin)

    def share(self, shares: np.ndarray) -> Estimate:
        """Of the records, from each update's own."""
        if self._size == 1 and (exact := self.accuracy(1 - shares)):
            return exact
        value = shares.mean()
        margin = max(self._margin(shares, TAIL), unseen_share(self._holds.shape[1]))
        return Estimate.around(value, max(value - margin, 0), min(value + margin, 1))

    def accuracy(self, errors: np.ndarray) -> Estimate | None:
        """For updates of one record, each guessed right (0) or wrong (1)."""
        return proportion(errors[None] == 0, np.ones((1, len(errors)), bool), self._units[:, 0])

    def difference(self, errors: np.ndarray, baseline: np.ndarray) -> Estimate:
        """The baseline's error minus the attack's, paired by update."""
        value = (baseline - errors).mean()
        margin = max(self._margin(baseline - errors, TAIL), self._least_margin(errors, baseline.mean(), TAIL))
        return Estimate.around(value, value - margin, value + margin)

    def gain(self, errors: np.ndarray, baseline: np.ndarray, tail: float = TAIL) -> Estimate | None:
        """The share of the baseline's error that the attack removes; None if the baseline makes none."""
        scale = baseline.mean()
        if scale <= 1e-12:
            return None
        left = errors.mean() / scale
        margin = max(self._margin(errors - left * baseline, tail), self._least_margin(errors, scale, tail)) / scale
        return Estimate.around(1 - left, 1 - left - margin, min(1 - left + margin, 1))

    def least_gain(self, errors: np.ndarray, baselines: Sequence[np.ndarray], tail: float = TAIL) -> Estimate | None:
        """The gain over the strongest baseline. It must beat each one; the upper end pays for picking."""
        plain = [gain for baseline in baselines if (gain := self.gain(errors, baseline, tail))]
        picked = [gain for baseline in baselines if (gain := self.gain(errors, baseline, tail / len(baselines)))]
        if len(plain) < len(baselines):
            return None
        return Estimate.around(
            min(gain.value for gain in plain), min(gain.low for gain in plain), min(gain.high for gain in picked)
        )
