"""The likelihood ratio attack (Carlini et al. 2022)."""

from collections.abc import Callable

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import Moments, masked_mean


def _signals(answers: Answers) -> list[np.ndarray]:
    return [part for query in answers.queries for part in query.parts]


class Lira(Attack):
    """With augmented queries or several labels, the score is the mean of each one's."""

    name = "lira"
    summary = "Likelihood ratio of two Gaussians per record, from references trained with and without it."

    def calibrate(self, references: References) -> Scorer:
        by_part = zip(*map(_signals, references.models), strict=True)
        tests = [self._test(np.stack(signals), references.member) for signals in by_part]
        return lambda target: np.mean([test(phi) for test, phi in zip(tests, _signals(target), strict=True)], axis=0)

    def _test(self, phi: np.ndarray, member: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return Moments.of(phi, member).log_likelihood_ratio


class LiraOffline(Lira):
    name = "lira-offline"
    summary = "One-sided test against the references that were trained without the record."
    needs_in = False

    def _test(self, phi: np.ndarray, member: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        out = ~member
        # IN answers are blanked, so that they reach neither the fallback mean nor the variance floor.
        blank = masked_mean(phi, out, phi[out].mean())
        return Moments.of(np.where(out, phi, blank), member).above_out
