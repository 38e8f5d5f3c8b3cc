"""Holding a differential privacy claim against what the attacks measured."""

from collections.abc import Mapping, Sequence

import numpy as np

from privguard.attacks.membership import References
from privguard.attacks.membership.lira import Lira
from privguard.report.schema import DP_CLAIM, Check, Guarantee, Leakage, fpr_key
from privguard.report.text import percent, rate
from privguard.stats.epsilon import audit_epsilon
from privguard.training.recipe import PrivacyPlan


def guarantee(plan: PrivacyPlan | None, fprs: Sequence[float]) -> Guarantee | None:
    if plan is None:
        return None
    from privguard.training.dp.accountant import tpr_ceilings  # Opacus is slow to import

    ceiling = dict(zip(map(fpr_key, fprs), tpr_ceilings(plan, fprs), strict=True))
    return Guarantee(epsilon=plan.epsilon, delta=plan.delta, unit="record", accountant=plan.accountant, ceiling=ceiling)


def empirical_epsilon(fleet: References, canaries: Mapping[str, np.ndarray], delta: float) -> float:
    """A 95% lower bound from the worst kind of canary. Each must have a coin of its own.

    The bound needs scores that know nothing of the coins being guessed. So half of the pairs serve as
    references alone. One model of each other pair is a target, and together those are one private run.
    """
    targets = np.unique(fleet.pair)[: len(fleet) // 4]
    references = fleet
    for pair in targets:
        references = references.without_pair(pair)
    scorer, firsts = Lira().calibrate(references), np.searchsorted(fleet.pair, targets)
    scores, member = np.stack([scorer(fleet.models[index]) for index in firsts]), fleet.member[firsts]
    return max(
        audit_epsilon(scores[:, own].ravel(), member[:, own].ravel(), delta, 0.05 / len(canaries))
        for own in canaries.values()
    )


def check_claim(claim: Guarantee, measured: Sequence[Leakage], epsilon: float | None) -> Check:
    """`measured` is on records that share their coin with no other, since twins may exceed the ceiling."""
    refuted = f"The claim of epsilon {claim.epsilon:.2f} is refuted: "
    if epsilon is not None and epsilon > claim.epsilon:
        return Check(name=DP_CLAIM, passed=False, detail=refuted + f"canaries show that it is at least {epsilon:.2f}.")
    for fpr, tpr in (figure for leakage in measured for figure in leakage.tpr.items()):
        if tpr and tpr.low > claim.ceiling[fpr]:
            detail = (
                f"TPR at {rate(float(fpr))} FPR is at least {percent(tpr.low)}, "
                f"and it allows {percent(claim.ceiling[fpr])}."
            )
            return Check(name=DP_CLAIM, passed=False, detail=refuted + detail)
    return Check(name=DP_CLAIM, passed=True, detail="No measurement exceeds the guarantee. That cannot confirm it.")
