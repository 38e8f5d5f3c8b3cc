"""Attacks on all candidates at once, through the sums that a model stores."""

from collections.abc import Collection, Sequence

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import Moments
from privguard.inspection.queries import Sums
from privguard.models import Learner
from privguard.queries import Replies
from privguard.stats.roc import Roc

_FEWEST_PAIRS = 3  # to calibrate on


class Joint(Attack):
    """The solved coin, as it is or against the references' own, whichever does better on the references."""

    name = "joint"
    summary = "Solves the sums that a model stores for all candidates at once. A linear model's answers give them."
    needs = ("records", "file")
    solves = True
    needs_in = needs_out = False
    min_pairs = 0
    reads_linear_answers = True

    @classmethod
    def is_called_for(cls, learner: Learner) -> bool:
        return cls is Joint and learner.is_linear()

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.solved.refined

    def _solution(self, answers: Answers) -> np.ndarray:
        solution = self.signal(answers)
        assert solution is not None
        return solution

    def calibrate(self, references: References) -> Scorer:
        read = references.with_sums()
        if len(np.unique(read.pair)) < _FEWEST_PAIRS:
            return self._solution
        plain = np.stack([self._solution(model) for model in read.models])
        calibrated = np.empty_like(plain)
        for pair in np.unique(read.pair):
            playing = read.pair == pair
            calibrated[playing] = _contrast(Moments.of(plain[~playing], read.member[~playing]), plain[playing])
        if _strength(plain, read) >= _strength(calibrated, read):
            return self._solution
        moments = Moments.of(plain, read.member)
        return lambda target: _contrast(moments, self._solution(target))


class JointGaussian(Joint):
    """The later rounds trust the candidates to include every member, and this one does not."""

    name = "joint-gaussian"
    summary = "The first round of joint alone, which bears members who are missing from the candidates."

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.solved.gaussian

    def why_idle(self, replies: Sequence[Replies], beside: Collection[Attack], holds_file: bool) -> str | None:
        first = Sums().reply(replies[0])
        is_same = (
            first.refined is not None and first.gaussian is not None and np.array_equal(first.refined, first.gaussian)
        )
        return "it is the same as joint for this model" if is_same and Joint() in beside else None


class JointFile(Joint):
    """For a linear model with other fitted parts, which its answers do not give away."""

    name = "joint-file"
    summary = "joint on all of a linear model's file, with the sums in a Pipeline's earlier steps."
    reads_linear_answers = False

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.solved.all_parts

    def why_idle(self, replies: Sequence[Replies], beside: Collection[Attack], holds_file: bool) -> str | None:
        has_parts = all(Sums().reply(one).all_parts is not None for one in replies if Sums() in one)
        return None if has_parts else "it is for a linear model with other fitted parts"


def _contrast(moments: Moments, values: np.ndarray) -> np.ndarray:
    """A likelihood ratio with one variance for both sides, since the references are few."""
    variance = (moments.sd_in**2 + moments.sd_out**2) / 2
    lift = np.maximum(moments.mean_in - moments.mean_out, np.sqrt(variance) / 2)
    return (values - (moments.mean_in + moments.mean_out) / 2) * lift / variance


def _strength(scores: np.ndarray, references: References) -> float:
    scored = ~references.population
    return Roc.of(scores[:, scored], references.member[:, scored]).tpr(0.02)
