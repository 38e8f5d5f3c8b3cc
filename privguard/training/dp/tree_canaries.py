"""Canaries for private trees: the worst records that each of their mechanisms can meet.

A tree has too few leaves and splits to give thousands of canaries one each. So the real trainer grows trees on made-up
records, and each release that it asks for is also made for every canary, by the same code and with the same budget.
"""

from collections.abc import Callable

import numpy as np

from privguard.tasks import Boostable, Classification
from privguard.training.dp.canaries import CanaryScores
from privguard.training.dp.newton import NewtonSums
from privguard.training.dp.trees import EDGES, Releases, Trees
from privguard.training.job import Advance
from privguard.training.recipe import PrivacyPlan, TreePlan

_CANARIES = 6000
_PILOTS = 1200  # of those, which weigh the three kinds of release and are not tested
_IN_ONE_HISTOGRAM = 50
_SIZE = 100  # of a canary's pull, in bounds

Grower = Callable[[np.ndarray, np.ndarray, Boostable, TreePlan, Releases, Advance], Trees]


class _WithCanaries(Releases):
    """It adds up each canary's answers [kind of release, canary], weighted by how much the budget lets each show."""

    def __init__(self, privacy: PrivacyPlan, rng: np.random.Generator) -> None:
        super().__init__(privacy, rng)
        self.member = rng.random(_CANARIES) < 0.5
        self.scores = np.zeros((3, _CANARIES))

    def histogram(self, inputs: np.ndarray, steps: float) -> np.ndarray:
        """A canary has a column of its own."""
        lone = np.eye(_IN_ONE_HISTOGRAM, dtype=np.float32)
        for own in np.arange(_CANARIES).reshape(-1, _IN_ONE_HISTOGRAM):
            counts = super().histogram(lone[self.member[own]], steps)[:-1, np.searchsorted(EDGES, 1)]
            self.scores[0, own] += steps * counts
        return super().histogram(inputs, steps)

    def sums(self, terms: NewtonSums, leaves: np.ndarray, count: int, steps: float, weight: float) -> NewtonSums:
        """A canary has a leaf of its own."""
        members = np.flatnonzero(self.member)
        far = NewtonSums(np.full((len(members), 1), _SIZE), np.zeros((len(members), 1)))
        self.scores[1] += steps * super().sums(far, members, _CANARIES, steps, weight).pulls[:, 0]
        return super().sums(terms, leaves, count, steps, weight)

    def choice(self, scores: np.ndarray, chances: np.ndarray, steps: float) -> np.ndarray:
        """A canary has two equal candidates of its own. It lowers the score of one, and raises that of the other."""
        chosen = super().choice(np.outer(self.member, [-1, 1]), np.ones(2), steps)
        self.scores[2] += np.sqrt(steps) * chosen
        return super().choice(scores, chances, steps)


def run_tree_canaries(plan: TreePlan, privacy: PrivacyPlan, seed: int, grow: Grower) -> CanaryScores:
    releases = _WithCanaries(privacy, np.random.default_rng([seed, 5]))
    grow(np.eye(2, dtype=np.float32), np.arange(2), Classification(("0", "1")), plan, releases, lambda _: None)
    pilots, tested = np.split(releases.scores, [_PILOTS], axis=1)
    inside, outside = pilots[:, releases.member[:_PILOTS]], pilots[:, ~releases.member[:_PILOTS]]
    # Fisher's discriminant, so that a release with too little noise counts the more, however small its share.
    weights = (inside.mean(axis=1) - outside.mean(axis=1)) / (inside.var(axis=1) + outside.var(axis=1) + 1e-12)
    return CanaryScores(weights @ tested, releases.member[_PILOTS:], are_independent=True)
