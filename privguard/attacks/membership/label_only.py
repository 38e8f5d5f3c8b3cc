"""Membership from predicted labels alone (after Choquette-Choo et al. 2021)."""

import numpy as np
from pydantic import Field

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import Moments
from privguard.queries import Boundary, Query


class LabelOnlyAttack(Attack):
    """LiRA's calibration, on how far a record can be moved before its predicted label changes."""

    name = "label-only"
    summary = "Needs only predicted labels, on perturbed queries. It runs by default where scores are masked."
    needs = ("answers", "records")
    task = "classification"
    adaptive = True

    # A defense is cleared by this attack, so it can be made stronger and not weaker.
    paths: int = Field(4, ge=4, le=256, description="directions in which each record is moved")
    halvings: int = Field(7, ge=7, le=20, description="steps of the search along each")

    def queries(self) -> list[Query]:
        return [Boundary(self.paths, self.halvings)]

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.distances[self.queries()[0]]

    def calibrate(self, references: References) -> Scorer:
        [query] = self.queries()
        moments = Moments.of(np.stack([model.distances[query] for model in references.models]), references.member)
        return lambda target: moments.log_likelihood_ratio(target.distances[query])
