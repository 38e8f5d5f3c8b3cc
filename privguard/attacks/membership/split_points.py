"""The attack on the values at which trees split."""

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.inspection.queries import Splits
from privguard.queries import Query


class SplitPointAttack(Attack):
    """A tree's answers jump at its thresholds, so queries find them. Its file adds unused bin edges and ranges."""

    name = "split-points"
    summary = "Names the members behind a tree model's thresholds and bin edges. Needs no references."
    needs = ("answers", "records")
    needs_in = needs_out = False
    min_pairs = 0
    gains_from_file = True

    def queries(self) -> list[Query]:
        return [Splits()]

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.split_points

    def calibrate(self, references: References) -> Scorer:
        def score(target: Answers) -> np.ndarray:
            assert target.split_points is not None
            return target.split_points

        return score
