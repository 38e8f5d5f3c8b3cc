"""Steps of Newton's method under differential privacy: noisy sums of pulls, over noisy sums of curvatures."""

from typing import NamedTuple

import numpy as np

# A record that pulls hardest has no curvature, so this much of the curvature fits within the same bound.
CURVATURE_WEIGHT = 3.2


class NewtonSums(NamedTuple):
    """Both are [..., free score]. They hold one record's terms, or the sums of many."""

    pulls: np.ndarray
    curvatures: np.ndarray

    def bounded(self, weight: float = CURVATURE_WEIGHT) -> "NewtonSums":
        """Each record's terms, scaled so that `released` has a sensitivity of 1 whatever they were."""
        pulls, curvatures = (np.where(np.isfinite(part), part, 0) for part in self)
        squares = np.square(pulls) + np.square(weight * curvatures)
        lengths = np.sqrt(squares.sum(axis=1, keepdims=True)).clip(min=1)
        return NewtonSums(pulls / lengths, curvatures / lengths)

    def step(self, ridge: float) -> np.ndarray:
        return self.pulls / (self.curvatures.clip(min=0) + ridge)


def released(
    terms: NewtonSums,
    leaves: np.ndarray,
    count: int,
    sigma: float,
    rng: np.random.Generator,
    weight: float = CURVATURE_WEIGHT,
) -> NewtonSums:
    """One Gaussian mechanism: the sums [leaf, free score] over the records in each of `count` leaves.

    A curvature counts `weight` times in a record's bound, and so gets that much less noise.
    """
    pulls, curvatures = (
        np.column_stack([np.bincount(leaves, column, count) for column in part.T]) for part in terms.bounded(weight)
    )
    noise = rng.normal(0, sigma, (2, *pulls.shape))
    return NewtonSums(pulls + noise[0], curvatures + noise[1] / weight)
