"""AUC and TPR at low FPR with 95% intervals, for one attack and for the strongest of several."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import bdtr, ndtr, ndtri

from privguard.stats.estimate import TAIL, Estimate, non_members_needed
from privguard.stats.proportions import clopper_pearson, proportion, unseen_share
from privguard.stats.roc import Roc, area, height

_REPLICATES = 400
_BUCKETS = 1024
_GRID = np.unique(np.r_[np.geomspace(1e-6, 1, 280), np.linspace(0, 1, 129)])


def tpr_bracket(roc: Roc, fpr: float, tail: float) -> tuple[float, float]:
    """Distribution-free bounds on TPR at `fpr` from independent trials, each wrong with chance <= 2 * tail.

    The threshold is itself uncertain. Order statistics of the non-members' scores bracket it, and
    Clopper-Pearson bounds the TPR at each end.
    """
    n = roc.non_members
    most = min(n, int(n * fpr + 10 * np.sqrt(n * fpr) + 50))
    at_most = bdtr(np.arange(most + 1), n, fpr)  # P[k or fewer non-members pass the true threshold]
    strict = int(np.searchsorted(at_most, tail, side="right")) - 1
    lenient = int(np.searchsorted(at_most, 1 - tail))
    low = clopper_pearson(roc.tpr(max(strict, 0) / n) * roc.members, roc.members, tail)[0]
    if strict < 0:  # even the top threshold may exceed the FPR, so the attacker acts on only a share of its alarms
        low *= fpr / unseen_share(n, tail)
    high = clopper_pearson(roc.tpr(min(lenient / n, 1)) * roc.members, roc.members, tail)[1]
    return low, high


@lru_cache(maxsize=16)
def _draws(buckets: int) -> np.ndarray:
    """How often each replicate draws each bucket."""
    return np.random.default_rng(0).multinomial(buckets, np.full(buckets, 1 / buckets), _REPLICATES).astype(np.float32)


def _resample(roc: Roc, member: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cumulative false and true positives [replicate, point] of a bootstrap over units.

    Units are dealt into buckets and the curve is cut at a grid, so the cost does not grow with the data.
    """
    rng = np.random.default_rng(0)
    count = units.max() + 1
    buckets = min(count, _BUCKETS)
    bucket = np.broadcast_to((rng.permutation(count) % buckets)[units], member.shape).ravel()
    cell = np.searchsorted(_GRID, roc.false_positives[1:] / roc.non_members)
    cell += np.searchsorted(_GRID, roc.true_positives[1:] / roc.members)
    cell = np.unique(cell, return_inverse=True)[1] + 1
    cells = cell[-1] + 1
    slot = (member.ravel() * buckets + bucket) * cells + cell[roc.block]
    counts = np.bincount(slot, minlength=2 * buckets * cells).reshape(2, buckets, cells)
    false, true = (_draws(buckets) @ counts.astype(np.float32)).cumsum(axis=-1, dtype=np.float64)
    usable = (false[:, -1] > 0) & (true[:, -1] > 0)
    return false[usable], true[usable]


class Trials:
    """One attack's scores and the truth, both [target, record]. `units` [record] are independent.

    The trials of several targets on different records come as one row, and are `pooled`. The bootstrap draws
    `clusters` [record] in place of the units, if there are any.
    """

    def __init__(
        self,
        scores: np.ndarray,
        member: np.ndarray,
        units: np.ndarray,
        pooled: bool = False,
        clusters: np.ndarray | None = None,
    ) -> None:
        units = np.unique(units, return_inverse=True)[1]
        self.roc = Roc.of(scores, member)
        self._one_target = len(scores) == 1 and not pooled
        self._member_units = len(np.unique(units[member.any(axis=0)]))
        self._non_member_units = len(np.unique(units[~member.all(axis=0)]))
        self._false, self._true = _resample(self.roc, member, units if clusters is None else clusters)

    @cached_property
    def _areas(self) -> np.ndarray:
        return area(self._false, self._true)

    def auc(self, tail: float = TAIL) -> Estimate:
        units = min(self._member_units, self._non_member_units)
        return _bootstrap_interval(self.roc.auc, self._areas, units, tail)

    def tpr(self, fpr: float, tail: float = TAIL) -> Estimate | None:
        """None where there are too few non-members to show that FPR."""
        if self.roc.non_members < non_members_needed(fpr):
            return None
        replicates = height(self._false, self._true, fpr)
        resampled = _bootstrap_interval(self.roc.tpr(fpr), replicates, self._member_units, tail)
        # A release is decided on one target, so there the bracket's two errors share the tail exactly.
        # With many targets it only backs the bootstrap up, and the two errors add in quadrature.
        step = tail / 2 if self._one_target else float(ndtr(ndtri(tail) / np.sqrt(2)))
        low, high = tpr_bracket(self.roc, fpr, step)
        return Estimate.around(resampled.value, min(low, resampled.low), max(high, resampled.high))


def _bootstrap_interval(value: float, replicates: np.ndarray, units: int, tail: float) -> Estimate:
    """Widened for records of a kind that the sample missed, so that it never has zero width."""
    # The percentiles follow a skew. The deviation is steadier, and keeps a lucky percentile from narrowing it.
    below, middle, above = np.quantile(replicates, [TAIL, 0.5, 1 - TAIL])
    stretch, unseen, normal = (ndtri(tail) / ndtri(TAIL), unseen_share(units, tail), -ndtri(tail) * replicates.std())
    low = value - max(stretch * (max(value, middle) - below), normal, value * unseen)
    high = value + max(stretch * (above - min(value, middle)), normal, (1 - value) * unseen)
    return Estimate.around(value, max(low, 0), min(high, 1))


def thresholds(outside: np.ndarray, fpr: float) -> tuple[float, float, float] | None:
    """Non-members' scores that bracket the threshold for `fpr`: a strict one, the estimate, and a lenient one."""
    if len(outside) < non_members_needed(fpr):
        return None
    expected, ranked = fpr * len(outside), np.sort(outside)[::-1]
    ranks = np.clip(expected + np.array([-2, 0, 2]) * np.sqrt(expected) + [0, 0, 1], 0, len(ranked) - 1)
    strict, middle, lenient = ranked[ranks.astype(int)]
    return strict, middle, lenient


def share_found(
    scores: np.ndarray, member: np.ndarray, units: np.ndarray, cuts: tuple[float, float, float]
) -> Estimate | None:
    """The share of members [target, record] above a threshold that was set on other records too."""
    strict, middle, lenient = cuts
    low, value, high = (
        proportion(hits, member, units) for hits in (scores > strict, scores > middle, scores >= lenient)
    )
    return Estimate.around(value.value, low.low, high.high) if low and value and high else None


@dataclass(frozen=True)
class Bounds:
    """One figure of one attack. `picked_low` is its lower bound if it is picked as the best of several."""

    estimate: Estimate
    picked_low: float


def measure(trials: Trials, fprs: Iterable[float], attacks: int) -> dict[float | None, Bounds | None]:
    """TPR under each FPR, and AUC under None, for one of `attacks` attacks (Bonferroni)."""
    figures: dict[float | None, Bounds | None] = {None: Bounds(trials.auc(), trials.auc(TAIL / attacks).low)}
    for fpr in fprs:
        plain, picked = trials.tpr(fpr), trials.tpr(fpr, TAIL / attacks)
        figures[fpr] = Bounds(plain, picked.low) if plain and picked else None
    return figures


def strongest(figures: Sequence[Bounds | None]) -> Estimate | None:
    """The largest of several attacks' figures, with a lower bound that pays for having picked it."""
    known = [figure for figure in figures if figure]
    if not known or len(known) < len(figures):
        return None
    if len(known) == 1:
        return known[0].estimate
    return Estimate.around(
        max(figure.estimate.value for figure in known),
        max(figure.picked_low for figure in known),
        max(figure.estimate.high for figure in known),
    )
