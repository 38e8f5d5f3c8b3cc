"""The attack on the values at which trees split."""

from collections.abc import Collection, Sequence

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.inspection.queries import Splits
from privguard.models import Learner
from privguard.queries import Query, Replies


class SplitPointAttack(Attack):
    """A tree's answers jump at its thresholds, so queries find them. Its file adds unused bin edges and ranges."""

    name = "split-points"
    summary = "Names the members behind a tree model's thresholds and bin edges. Needs no references."
    needs = ("answers", "records")
    needs_in = needs_out = False
    min_pairs = 0
    gains_from_file = True

    @classmethod
    def is_called_for(cls, learner: Learner) -> bool:
        return learner.has_trees()

    def why_idle(self, replies: Sequence[Replies], beside: Collection[Attack], holds_file: bool) -> str | None:
        has_points = any(Splits().reply(one).seen(holds_file) is not None for one in replies)
        return None if has_points else "the model has no split points"

    def queries(self) -> list[Query]:
        return [Splits()]

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.split_points

    def calibrate(self, references: References) -> Scorer:
        def score(target: Answers) -> np.ndarray:
            assert target.split_points is not None
            return target.split_points

        return score
