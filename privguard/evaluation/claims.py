"""Holding a differential privacy claim against what the attacks measured."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from privguard.attacks.membership import References
from privguard.attacks.membership.lira import Lira
from privguard.models import Learner
from privguard.models.learners.networks import NetworkLearner
from privguard.models.learners.random_trees import TreesLearner
from privguard.report.schema import DP_CLAIM, Check, Guarantee, Leakage, fpr_key
from privguard.report.text import percent, rate
from privguard.stats.epsilon import audit_epsilon
from privguard.stats.estimate import TAIL
from privguard.stats.f_dp import refutes_curve, shown_epsilon, trials_refute_curve
from privguard.training.dp.canaries import CanaryScores
from privguard.training.job import Corpus
from privguard.training.recipe import PrivacyPlan, Recipe

_REFUTING = 0.001  # the chance that gradient canaries refute a true claim


@dataclass(frozen=True)
class GradientEvidence:
    """What gradient canaries show of the trainer."""

    epsilon: float  # a 97.5% lower bound, for a Gaussian mechanism
    refutes: bool  # the accountant's own curve

    @classmethod
    def of(cls, plan: PrivacyPlan, canaries: CanaryScores) -> "GradientEvidence":
        from privguard.training.dp.accountant import least_fpr  # Opacus is slow to import

        refutes = trials_refute_curve if canaries.are_independent else refutes_curve
        return cls(
            epsilon=shown_epsilon(canaries.scores, canaries.member, plan.delta, TAIL),
            refutes=refutes(canaries.scores, canaries.member, least_fpr(plan), _REFUTING),
        )


@dataclass(frozen=True)
class DpBound:
    """The lower end of a measured figure, and the most that a guarantee allows of it."""

    figure: str
    least: float
    allowed: float
    show: Callable[[float], str] = "{:.2f}".format


def guarantee(plan: PrivacyPlan | None, fprs: Sequence[float]) -> Guarantee | None:
    if plan is None:
        return None
    from privguard.training.dp.accountant import tpr_ceilings  # Opacus is slow to import

    ceiling = dict(zip(map(fpr_key, fprs), tpr_ceilings(plan, fprs), strict=True))
    return Guarantee(
        epsilon=plan.epsilon, delta=plan.delta, unit=plan.unit, accountant=plan.accountant, ceiling=ceiling
    )


def gradient_evidence(
    learner: Learner, corpus: Corpus, recipe: Recipe, seed: int, released: bool
) -> GradientEvidence | None:
    """`released` puts the canaries through the trainer of a bundle, and not that of a sweep."""
    if recipe.privacy is None or not isinstance(learner, NetworkLearner | TreesLearner):
        return None
    return GradientEvidence.of(recipe.privacy, learner.gradient_canaries(corpus, cast(Any, recipe), seed, released))


def empirical_epsilon(models: References, canaries: Mapping[str, np.ndarray], delta: float) -> float:
    """A 97.5% lower bound from the worst kind of canary. Each must have a coin of its own.

    The bound needs scores that know nothing of the coins being guessed. So half of the pairs serve as
    references alone. One model of each other pair is a target, and together those are one private run.
    """
    targets = np.unique(models.pair)[: len(models) // 4]
    references = models
    for pair in targets:
        references = references.without_pair(pair)
    scorer = Lira().calibrate(references)
    firsts = np.searchsorted(models.pair, targets)
    scores = np.stack([scorer(models.models[index]) for index in firsts])
    member = models.member[firsts]
    return max(
        audit_epsilon(scores[:, kind].ravel(), member[:, kind].ravel(), delta, TAIL / len(canaries))
        for kind in canaries.values()
    )


def tpr_bounds(claim: Guarantee, measured: Sequence[Leakage]) -> list[DpBound]:
    """`measured` is on records that share their coin with no other, since twins may exceed the ceiling."""
    return [
        DpBound(f"TPR at {rate(float(fpr))} FPR", tpr.low, claim.ceiling[fpr], percent)
        for leakage in measured
        for fpr, tpr in leakage.tpr.items()
        if tpr
    ]


def check_claim(epsilon: float, bounds: Iterable[DpBound], gradients: GradientEvidence | None = None) -> Check:
    if gradients and gradients.refutes:
        detail = (
            f"The claim of epsilon {epsilon:.2f} is refuted: gradient canaries are found more often than it allows, "
            f"and show an epsilon of {gradients.epsilon:.2f}."
        )
        return Check(name=DP_CLAIM, passed=False, detail=detail)
    for bound in bounds:
        if bound.least > bound.allowed:
            detail = (
                f"The claim of epsilon {epsilon:.2f} is refuted: {bound.figure} is at least {bound.show(bound.least)}, "
                f"and it allows {bound.show(bound.allowed)}."
            )
            return Check(name=DP_CLAIM, passed=False, detail=detail)
    return Check(name=DP_CLAIM, passed=True, detail="No measurement exceeds the guarantee. That cannot confirm it.")
