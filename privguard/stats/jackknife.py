"""The delete-a-group jackknife (Kott 2001): intervals for any smooth function of sums over units."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from privguard.stats.estimate import TAIL, Estimate

GROUPS = 40


@dataclass(frozen=True, eq=False)
class Jackknife:
    """A *replicated* value has a first axis of 1 + GROUPS: on all records, and then without each group."""

    groups: np.ndarray  # [record]

    @classmethod
    def of(cls, units: np.ndarray) -> "Jackknife":
        """The records of a unit share a group. A file may be sorted, so the units are dealt out at random."""
        distinct, unit = np.unique(units, return_inverse=True)
        return cls(np.random.default_rng(0).permutation(len(distinct))[unit] % GROUPS)

    def take(self, rows: np.ndarray) -> "Jackknife":
        return Jackknife(self.groups[rows])

    def sums(self, cells: np.ndarray, count: int, values: np.ndarray | None = None) -> np.ndarray:
        """Replicated [cell]: the sum of the records' `values`, or their number, in each of `count` cells."""
        each = np.bincount(self.groups * count + cells, values, GROUPS * count).reshape(GROUPS, count)
        total = each.sum(axis=0, dtype=np.float64)
        return np.vstack([total, total - each])

    def mean(self, values: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
        """Replicated, over the records of the mask `counted`. NaN where there is none."""
        cells = np.ones(len(values), int) if counted is None else counted.astype(int)
        return ratio(self.sums(cells, 2, values)[:, 1], self.sums(cells, 2)[:, 1])

    def masks(self) -> np.ndarray:
        """Replicated [record]: those that count."""
        return self.groups != np.arange(-1, GROUPS)[:, None]


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where it is not defined."""
    return above / np.where(below > 0, below, np.nan)


def variance(replicated: np.ndarray) -> float:
    return float((GROUPS - 1) * replicated[1:].var())


def jackknife_estimate(replicated: np.ndarray) -> Estimate | None:
    """None if the value is not defined without one of the groups."""
    if not np.isfinite(replicated).all():
        return None
    value = replicated[0]
    margin = -stdtrit(GROUPS - 1, TAIL) * np.sqrt(variance(replicated))
    return Estimate.around(value, value - margin, value + margin)
