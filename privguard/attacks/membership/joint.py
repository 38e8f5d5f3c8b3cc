"""Attacks on all candidates at once, through the sums that a model stores."""

from typing import ClassVar

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import Moments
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
    solution: ClassVar[str] = "refined"

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.solved.get(self.solution)

    def calibrate(self, references: References) -> Scorer:
        read = references.with_sums()
        if len(np.unique(read.pair)) < _FEWEST_PAIRS:
            return lambda target: target.solved[self.solution]
        plain = np.stack([model.solved[self.solution] for model in read.models])
        calibrated = np.empty_like(plain)
        for pair in np.unique(read.pair):
            playing = read.pair == pair
            calibrated[playing] = _contrast(Moments.of(plain[~playing], read.member[~playing]), plain[playing])
        if _strength(plain, read) >= _strength(calibrated, read):
            return lambda target: target.solved[self.solution]
        moments = Moments.of(plain, read.member)
        return lambda target: _contrast(moments, target.solved[self.solution])


class JointGaussian(Joint):
    """The later rounds trust the candidates to include every member, and this one does not."""

    name = "joint-gaussian"
    summary = "The first round of joint alone, which bears members who are missing from the candidates."
    solution = "gaussian"


class JointFile(Joint):
    """For a linear model with other fitted parts, which its answers do not give away."""

    name = "joint-file"
    summary = "joint on all of a linear model's file, with the sums in a Pipeline's earlier steps."
    solution = "all_parts"


def _contrast(moments: Moments, values: np.ndarray) -> np.ndarray:
    """A likelihood ratio with one variance for both sides, since the references are few."""
    variance = (moments.sd_in**2 + moments.sd_out**2) / 2
    lift = np.maximum(moments.mean_in - moments.mean_out, np.sqrt(variance) / 2)
    return (values - (moments.mean_in + moments.mean_out) / 2) * lift / variance


def _strength(scores: np.ndarray, references: References) -> float:
    scored = ~references.population
    return Roc.of(scores[:, scored], references.member[:, scored]).tpr(0.02)
