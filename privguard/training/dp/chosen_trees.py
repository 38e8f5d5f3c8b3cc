"""Boosted trees whose splits are chosen by the exponential mechanism, and whose leaves hold noisy sums.

Most trees are oblivious: all the nodes of a level share one split, so every record has a say in each choice. A few cut
one column into many bins, under less noise, and so find the narrow ranges that no single split would be chosen for.

A score is a sum of lengths, one for each leaf. A record is in one leaf, and its pull has a length of 1 at most. So it
moves each score by at most 1, which is what `Releases.choice` needs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from privguard.tasks import Boostable
from privguard.training.dp.newton import NewtonSums
from privguard.training.dp.trees import EDGES, Releases, Trees, blind_chances, ridge, shown_chances
from privguard.training.job import Advance
from privguard.training.recipe import TreePlan

CURVATURE_WEIGHT = 1
# Shares of the privacy plan's steps. They add up to 1.
_BINS_SHARE = 0.05
_SPLITS_SHARE = 0.35
_LEAVES_SHARE = 0.35
_COLUMNS_SHARE = 0.025
_COLUMN_LEAVES_SHARE = 0.225

_FINER = 8  # candidates in each cell of the grid, for a column that fills more than a few
_FEW_CELLS = 3
_ONE_COLUMN_EVERY = 8  # trees
_ONE_COLUMN_SPAN = (0.2, 0.7)  # of the run
_ONE_COLUMN_CAUTION = 3


@dataclass(frozen=True, eq=False)
class Candidates:
    """The splits to choose from, by column and then by threshold. Each field is [candidate]."""

    columns: np.ndarray
    thresholds: np.ndarray
    chances: np.ndarray  # before any record has a say

    @classmethod
    def of(cls, histogram: np.ndarray, sigma: float, blind: float) -> Self:
        """Every column has some, and most are where the noisy counts show records."""
        shown = shown_chances(histogram, sigma)
        parts = np.where(np.count_nonzero(shown, axis=1) > _FEW_CELLS, _FINER, 1)[:, None, None]
        chances = shown[:, :, None] / parts * (np.arange(_FINER) < parts)
        chances[:, :, 0] += blind_chances(shown, blind)
        columns, edges, finer = np.nonzero(chances)
        thresholds = np.interp(edges + finer / _FINER, np.arange(len(EDGES)), EDGES).astype(np.float32)
        return cls(columns, thresholds, chances[columns, edges, finer])

    def by_column(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self.columns)), np.flatnonzero(np.diff(self.columns)) + 1)

    def drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """[column, count]: candidates of each column, in order. One that has too few repeats them."""
        luck = rng.exponential(1 / self.chances)
        return np.sort([np.resize(own[np.argsort(luck[own])], count) for own in self.by_column()])


class Scorer:
    """How well splits part the records' pulls, from one sum for each bin between two candidates.

    A bin is named by the candidate that is next to it on the side of 0. The bin that holds 0 is not summed, so that
    one-hot columns cost little.
    """

    def __init__(self, inputs: np.ndarray, candidates: Candidates) -> None:
        self._is_negative = candidates.thresholds < 0
        self._outermost = np.zeros(len(candidates.columns), int)  # [candidate], where its side's bins end
        records, bins = [], []
        for values, own in zip(inputs.T, candidates.by_column(), strict=True):
            places, zero = np.searchsorted(candidates.thresholds[own], values), self._is_negative[own].sum()
            summed = np.flatnonzero(places != zero)
            records.append(summed.astype(np.int32))
            bins.append(own[places[summed] - (places[summed] > zero)].astype(np.int32))
            self._outermost[own] = np.where(self._is_negative[own], own[0], own[-1] + 1)
        cells = np.concatenate(records), np.concatenate(bins)
        self._bins = sparse.csr_array((np.ones(len(cells[0])), cells), shape=(len(inputs), len(self._outermost)))

    def _above(self, pulls: np.ndarray, nodes: np.ndarray, count: int) -> np.ndarray:
        """[node, candidate]: the sum of one free score's pulls, over the node's records that are above the split."""
        starts = np.arange(len(nodes) + 1, dtype=np.int32)
        by_node = sparse.csc_array((pulls, nodes.astype(np.int32), starts), shape=(count, len(nodes)))
        before = np.pad((by_node.tocsr() @ self._bins).toarray().cumsum(axis=1), [(0, 0), (1, 0)])
        from_negative = np.bincount(nodes, pulls, count)[:, None] - before[:, 1:]
        return before[:, self._outermost] + np.where(self._is_negative, from_negative, -before[:, :-1])

    def of_level(self, pulls: np.ndarray, nodes: np.ndarray, count: int) -> np.ndarray:
        """[candidate]: the lengths of the leaves' sums, added up, if it splits each of `count` nodes."""
        squares = np.zeros((2, count, len(self._outermost)))
        for own in pulls.T:
            above = self._above(own, nodes, count)
            squares[0] += np.square(above)
            squares[1] += np.square(np.bincount(nodes, own, count)[:, None] - above)
        return np.sqrt(squares).sum(axis=(0, 1))

    def of_columns(self, pulls: np.ndarray, drawn: np.ndarray, sigma: float) -> np.ndarray:
        """[column]: the same for the bins between its `drawn` candidates, less what noise would hide of each."""
        squares = np.zeros((len(drawn), drawn.shape[1] + 1))
        for own in pulls.T:
            [above] = self._above(own, np.zeros(len(own), int), 1)
            squares += np.square(np.diff(above[drawn], prepend=own.sum(), append=0))
        return (np.sqrt(squares) - sigma).clip(min=0).sum(axis=1)


def stretched_terms(task: Boostable, margins: np.ndarray, labels: np.ndarray) -> NewtonSums:
    """Each record's terms, as long as the bound allows whatever its label. So they bias no prediction."""
    scores = task.from_margins(margins)
    pulls, curvatures = task.newton_terms(scores, labels)
    squares = np.square(task.longest_pull(scores)) + np.square(CURVATURE_WEIGHT * curvatures).sum(axis=1)
    lengths = np.sqrt(squares)[:, None]
    return NewtonSums(pulls / lengths, curvatures / lengths).bounded(CURVATURE_WEIGHT)


def _as_search_tree(ordered: np.ndarray) -> np.ndarray:
    """[node] of a full tree, from splits in the order of their thresholds."""
    strides = 2 ** np.arange(len(ordered).bit_length(), 0, -1)
    return np.concatenate([ordered[stride // 2 - 1 :: stride] for stride in strides])


def grow(
    inputs: np.ndarray, labels: np.ndarray, task: Boostable, plan: TreePlan, releases: Releases, advance: Advance
) -> Trees:
    steps = _BINS_SHARE * releases.steps
    candidates = Candidates.of(releases.histogram(inputs, steps), releases.sigma(steps), plan.blind)
    scorer = Scorer(inputs, candidates)
    by_column = np.ascontiguousarray(inputs.T)
    places = np.linspace(*_ONE_COLUMN_SPAN, plan.count // _ONE_COLUMN_EVERY)
    on_one_column = set((places * plan.count).astype(int))
    leaves_each = 2**plan.depth

    def oblivious(pulls: np.ndarray, steps: float) -> tuple[np.ndarray, np.ndarray]:
        splits, nodes = [], np.zeros(len(labels), int)
        for level in range(plan.depth):
            chosen = releases.choice(scorer.of_level(pulls, nodes, 2**level), candidates.chances, steps / plan.depth)
            nodes = 2 * nodes + (by_column[candidates.columns[chosen]] > candidates.thresholds[chosen])
            splits += [chosen] * 2**level
        return np.array(splits), nodes

    def one_column(pulls: np.ndarray, steps: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        drawn = candidates.drawn(leaves_each - 1, releases.rng)
        column = releases.choice(scorer.of_columns(pulls, drawn, sigma), np.ones(len(drawn)), steps)
        return _as_search_tree(drawn[column]), np.searchsorted(candidates.thresholds[drawn[column]], by_column[column])

    splits = np.zeros((plan.count, leaves_each - 1), int)
    values = np.zeros((plan.count, leaves_each, task.free_scores))
    settings = np.zeros((plan.count, 3))
    margins = np.zeros((len(labels), task.free_scores))
    for tree in range(plan.count):
        terms = stretched_terms(task, margins, labels)
        if tree in on_one_column:
            each = releases.steps / len(on_one_column)
            steps = _COLUMN_LEAVES_SHARE * each
            sigma = releases.sigma(steps)
            splits[tree], leaves = one_column(terms.pulls, _COLUMNS_SHARE * each, sigma)
            rate, caution = 1.0, ridge(sigma, _ONE_COLUMN_CAUTION)
        else:
            each = releases.steps / (plan.count - len(on_one_column))
            steps = _LEAVES_SHARE * each
            sigma = releases.sigma(steps)
            splits[tree], leaves = oblivious(terms.pulls, _SPLITS_SHARE * each)
            rate, caution = plan.lr, ridge(sigma)
        values[tree] = rate * releases.sums(terms, leaves, leaves_each, steps, CURVATURE_WEIGHT).step(caution)
        settings[tree] = rate, sigma, caution
        margins += values[tree].take(leaves, axis=0)
        advance(1 / plan.count)
    return Trees(candidates.columns[splits], candidates.thresholds[splits], values, settings)
