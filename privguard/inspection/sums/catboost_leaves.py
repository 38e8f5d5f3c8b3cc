"""A CatBoost leaf takes Newton steps on its members' loss. Each step balances a sum of their gradients and hessians.

All the members take part, since sampling and ordered boosting only choose the splits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from privguard.inspection.sums.boosting import residuals
from privguard.inspection.sums.records import FittedCandidates


class Balance(NamedTuple):
    """One output's equations for one tree."""

    terms: np.ndarray  # [record]
    stored: np.ndarray  # [node], as are the rest
    by_move: np.ndarray  # how far the equation is off for each unit of error in the leaf's move
    by_margin: np.ndarray  # and for each unit of error in its members' margins
    error: np.ndarray | float = 0  # its standard deviation, where the equation is not exact


@dataclass(frozen=True, eq=False)
class Leaves:
    """Those of one tree, and the candidates as that tree met them."""

    records: FittedCandidates
    weights: np.ndarray  # [record]
    margins: np.ndarray  # [record, output]
    reached: np.ndarray  # [record]
    moves: np.ndarray  # [node, output]: the values over the learning rate
    shares: np.ndarray  # [node]: of its candidates, those that are members
    l2: float

    def sum(self, values: np.ndarray) -> np.ndarray:
        """[node]: to be expected over the members."""
        return np.asarray(self.shares * np.bincount(self.reached, self.weights * values, len(self.moves)))

    def after_one_step(self) -> list[Balance]:
        """With several classes, the step takes the whole Hessian of the softmax."""
        gradients, diagonal = residuals(self.margins, self.records)
        moves = self.moves[self.reached]
        bent = diagonal * moves
        if moves.shape[1] > 1:
            chances = self.records.one_hot - gradients
            bent = chances * (moves - (chances * moves).sum(axis=1, keepdims=True))
        by_output = zip((gradients - bent).T, self.moves.T, map(self.sum, diagonal.T), strict=True)
        return [
            Balance(self.weights * terms, self.l2 * move, curvature + self.l2, curvature)
            for terms, move, curvature in by_output
        ]

    def after_steps(self, count: int) -> list[Balance]:
        """For one output. The file shows only where the steps ended, so their lengths are guessed.

        The steps' equations are added up with the factors at which a wrong guess cancels, to first order.
        """
        move = self.moves[:, 0]
        _, middle = self._derivatives(move / 2)
        curvature = self.sum(middle)
        lengths = (self.l2 / (curvature + self.l2)) ** np.arange(count)[:, None]
        lengths /= lengths.sum(axis=0)
        starts = lengths.cumsum(axis=0) - lengths
        terms, factor = np.zeros(len(self.records)), np.ones(len(move))
        stored, by_margin, ahead, pull = np.zeros((4, len(move)))
        for step in reversed(range(count)):
            gradients, hessians = self._derivatives(starts[step] * move)
            curvature = self.sum(hessians)
            if step == count - 1:
                by_move = curvature + self.l2
            else:
                factor = factor * pull / (curvature + self.l2)
                ahead += np.abs(factor) * (1 - starts[step + 1])
            length = lengths[step] * move
            terms += factor[self.reached] * (gradients - length[self.reached] * hessians)
            stored += factor * self.l2 * length
            by_margin += np.abs(factor) * curvature
            pull = self.l2 - length * self.sum(self._skew(gradients, hessians))
        spread = np.sqrt(self.sum(self.weights * middle**2))  # of the sum of the members' hessians
        doubt = np.abs(move) * ahead * spread * (spread + np.abs(move) * curvature) / (curvature + self.l2)
        return [Balance(self.weights * terms, stored, by_move, by_margin, doubt)]

    def _derivatives(self, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradients, hessians = residuals(self.margins + moved[self.reached, None], self.records)
        return gradients[:, 0], hessians[:, 0]

    def _skew(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        """The hessians' own derivatives."""
        if self.records.numbers is not None:
            return np.zeros_like(hessians)
        return np.asarray(hessians * (1 - 2 * (self.records.one_hot[:, -1] - gradients)))
