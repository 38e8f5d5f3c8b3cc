"""Private boosted trees, the mechanisms through which they read records, and how they grow with random splits.

Random splits (Maddock et al. 2022) leave the whole budget to the leaves, which suits a small table.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from privguard.stats.f_dp import bounded_range
from privguard.tasks import Boostable
from privguard.training.dp.newton import CURVATURE_WEIGHT, NewtonSums, released
from privguard.training.job import Advance
from privguard.training.recipe import PrivacyPlan, TreePlan

# Encoded columns are in deviations, or 0 and 1. The grid owes nothing to the data, and is finest near 0.
# Past 20 they are on a log scale, where a column lies if the noise hid its deviation.
_UPPER_EDGES = np.r_[np.sinh(np.linspace(0.05, 3.65, 37)), np.arange(21, 35, 0.7)]
EDGES = np.r_[-_UPPER_EDGES[::-1], _UPPER_EDGES].astype(np.float32)
_ZERO = len(_UPPER_EDGES)  # the cell that holds 0
_CLEARLY = 3  # deviations of noise that are taken off each count
_COMMON = 0.01  # of the records; a fuller cell is no likelier, so that a long tail gets its splits too
_CAUTION = 5  # deviations of noise that are added to a leaf's curvature


@dataclass(frozen=True, eq=False)
class Trees:
    """Node n has the children 2n + 1 and 2n + 2, and a record goes to the second if it is above the threshold."""

    columns: np.ndarray  # [tree, node]
    thresholds: np.ndarray  # [tree, node]
    values: np.ndarray  # [tree, leaf, free score], added to the margins
    settings: np.ndarray  # the learning rate and the noise's deviation; with chosen splits, [tree] these and the ridge

    @property
    def has_chosen_splits(self) -> bool:
        return self.settings.ndim == 2

    def leaves(self, inputs: np.ndarray) -> Iterator[np.ndarray]:
        """For each tree, the leaf that each record reaches."""
        by_column = np.ascontiguousarray(inputs.T)
        for columns, thresholds in zip(self.columns, self.thresholds, strict=True):
            above = by_column[columns] > thresholds[:, None]
            node, records = np.zeros(len(inputs), np.intp), np.arange(len(inputs))
            for _ in range(len(columns).bit_length()):
                node = 2 * node + 1 + above.ravel()[node * len(inputs) + records]
            yield node - len(columns)

    def margins(self, inputs: np.ndarray) -> np.ndarray:
        margins = np.zeros((len(inputs), self.values.shape[2]))
        for values, leaves in zip(self.values, self.leaves(inputs), strict=True):
            margins += values.take(leaves, axis=0)
        return margins


def ridge(sigma: float, caution: float = _CAUTION) -> float:
    return 1 + caution * sigma


def noisy_histogram(inputs: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """[column + 1, cell]. Zeros are not counted, so one-hot columns cost little. The last row counts every record.

    A record's cells share one unit of length.
    """
    cells = np.searchsorted(EDGES, np.column_stack([inputs, np.ones(len(inputs), inputs.dtype)]))
    counted = cells != _ZERO
    weights = counted / np.sqrt(counted.sum(axis=1, keepdims=True))
    counts = np.stack([np.bincount(*pair, len(EDGES) + 1) for pair in zip(cells.T, weights.T, strict=True)])
    return counts + rng.normal(0, sigma, counts.shape)


class Releases:
    """All that trees learn of the records. Each call is given a number of the plan's steps, which need not be whole.

    A call with s steps is mu-GDP for mu squared = s / noise squared. So calls whose steps add up to the plan's are
    together the plan's Gaussian mechanism, however each depends on earlier answers.
    """

    def __init__(self, privacy: PrivacyPlan | None, rng: np.random.Generator) -> None:
        self._noise = privacy.noise_multiplier if privacy else 0
        self.steps = privacy.steps if privacy else math.inf
        self.rng = rng

    def sigma(self, steps: float) -> float:
        return self._noise / math.sqrt(steps)

    def histogram(self, inputs: np.ndarray, steps: float) -> np.ndarray:
        return noisy_histogram(inputs, self.sigma(steps), self.rng)

    def sums(self, terms: NewtonSums, leaves: np.ndarray, count: int, steps: float, weight: float) -> NewtonSums:
        return released(terms, leaves, count, self.sigma(steps), self.rng, weight)

    def choice(self, scores: np.ndarray, chances: np.ndarray, steps: float) -> np.ndarray:
        """The exponential mechanism, on scores [..., candidate] that one record moves by at most 1 either way."""
        epsilon = bounded_range(1 / self.sigma(steps))
        return np.argmax(np.log(chances) + epsilon / 2 * scores + self.rng.gumbel(size=scores.shape), axis=-1)


def shown_chances(histogram: np.ndarray, sigma: float) -> np.ndarray:
    """[column, edge]. An edge is likely if it has records below it, and a cell of records just above."""
    counts = (histogram - _CLEARLY * sigma).clip(min=0)
    total = max(counts[-1].sum(), 1)
    shares = counts[:-1] / total
    shares[:, _ZERO] = (1 - np.delete(shares, _ZERO, axis=1).sum(axis=1)).clip(min=0)
    shares /= shares.sum(axis=1, keepdims=True)
    parts_them = (shares.cumsum(axis=1)[:, :-1] > 0) & (shares[:, 1:] > 0)
    return parts_them * np.minimum(shares[:, 1:], _COMMON) ** 0.3


def blind_chances(shown: np.ndarray, weight: float) -> np.ndarray:
    """[edge], for every column: those near 0, where noise may have hidden its records."""
    return weight * (np.abs(EDGES) < 1) * (shown.sum() or 1) / shown.size


def grow(
    inputs: np.ndarray, labels: np.ndarray, task: Boostable, plan: TreePlan, releases: Releases, advance: Advance
) -> Trees:
    """Each tree takes one step, and the bins take the rest."""
    sigma, steps_of_bins = releases.sigma(1), releases.steps - plan.count
    chances = shown_chances(releases.histogram(inputs, steps_of_bins), releases.sigma(steps_of_bins))
    chances += blind_chances(chances, plan.blind)
    chances /= chances.sum()
    leaves_each = 2**plan.depth
    drawn = releases.rng.choice(chances.size, (plan.count, leaves_each - 1), p=chances.ravel())
    columns, edges = np.divmod(drawn, len(EDGES))
    values = np.zeros((plan.count, leaves_each, task.free_scores))
    trees = Trees(columns, EDGES[edges], values, np.array([plan.lr, sigma]))
    margins = np.zeros((len(labels), task.free_scores))
    for own, leaves in zip(values, trees.leaves(inputs), strict=True):
        terms = NewtonSums(*task.newton_terms(task.from_margins(margins), labels))
        own[:] = plan.lr * releases.sums(terms, leaves, leaves_each, 1, CURVATURE_WEIGHT).step(ridge(sigma))
        margins += own.take(leaves, axis=0)
        advance(1 / plan.count)
    return trees
