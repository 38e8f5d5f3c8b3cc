"""Whether an audit is likely to pass a point, and how many held-out records it takes to show that."""

import math
from typing import Any

from privguard.attacks.membership.split_points import SplitPointAttack
from privguard.report.schema import MembershipReport, Point, fpr_key, needs_file
from privguard.settings.policy import Policy
from privguard.verdict.findings import Finding, Limit
from privguard.verdict.gate import judge

_DEVIATIONS = 2.7  # of an interval's upper end, with the luck of the strongest of several attacks
_HOPELESS = 0.4  # of the way from chance to the limit
_HOLDOUTS = (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)


def _tpr_limits(policy: Policy) -> list[float]:
    return [limit for limit in (policy.max_tpr, policy.max_exposed_tpr, policy.max_subgroup_tpr) if limit]


def leakage_findings(report: MembershipReport, point: Point, policy: Policy) -> list[Finding]:
    """A search's models have fewer records than the release, so their utility is not held to a limit.

    A model that a search picked has no guarantee, so none may speak for the point.
    """
    ignored: dict[str, Any] = dict.fromkeys(["min_accuracy", "min_utility", "baseline"])
    if not point.secrets:
        ignored["max_gain"] = {}
    alone = report.model_copy(update={"points": [point.model_copy(update={"guarantee": None})]})
    return list(judge(alone, policy.model_copy(update=ignored)).findings)


def share_of_limit(findings: list[Finding]) -> float:
    """The worst figure as a share of its limit, taken halfway up its interval."""
    shares = [0.0]
    for finding in findings:
        if figure := finding.figure:
            shares.append((figure.value + figure.high) / 2 / figure.limit)
        elif finding.outcome != "pass":
            shares.append(math.inf)
    return max(shares)


def is_hopeless(findings: list[Finding], policy: Policy) -> bool:
    """From LiRA on a few models. All attacks on all models find about twice as much.

    LiRA reads neither split points nor the file, so `remedies` would not lower what it finds.
    """
    for finding in findings:
        if figure := finding.figure:
            is_auc = isinstance(finding.about, Limit) and finding.about.measure == "auc"
            chance = 0.5 if is_auc else policy.fpr
            is_clear = figure.low > chance and figure.value - chance > _HOPELESS * (figure.limit - chance)
            if is_clear or figure.value > figure.limit:
                return True
    return False


def remedies(report: MembershipReport, policy: Policy, bar: float) -> list[str]:
    """What may bring the `share_of_limit` of a report's one point under `bar`.

    Stripping costs more than coarsening, so it is only for as much of the file's leak as coarsening would leave.
    """
    point = report.point()
    views = [view for name, view in point.views() if not (policy.queries_only and needs_file(name))]
    attacks = [view.attacks[SplitPointAttack.name] for view in views if SplitPointAttack.name in view.attacks]
    named = [tpr.value for one in attacks if (tpr := one.tpr.get(fpr_key(policy.fpr))) and tpr.low > policy.fpr]
    of_splits = max(named, default=0) / min(_tpr_limits(policy), default=1)
    of_answers = share_of_limit(leakage_findings(report, point, policy.model_copy(update={"queries_only": True})))
    of_file = share_of_limit(leakage_findings(report, point, policy))
    found = ["coarsen"] if named else []
    is_coarsened = "coarsen" in point.defense.split("+")
    needs_more = not named or is_coarsened or of_file - of_splits > bar
    return [*found, "strip"] if of_answers <= bar and of_answers < of_file and needs_more else found


def holdout_for(point: Point | None, records: int, policy: Policy) -> float:
    """The least share at which the upper ends of the point's intervals should come within the limits.

    A candidate with no point is taken to read chance.
    """
    return next((share for share in _HOLDOUTS if _can_decide(point, share * records, records, policy)), _HOLDOUTS[-1])


def _can_decide(point: Point | None, outside: float, records: int, policy: Policy) -> bool:
    views = [point.typical, *([point.file] if point.file and not policy.queries_only else [])] if point else []
    if limits := _tpr_limits(policy):
        found = max([policy.fpr, *(tpr.value for view in views if (tpr := view.tpr[fpr_key(policy.fpr)]))])
        alarms = policy.fpr * outside
        at_lenient_threshold = found * (1 + (_DEVIATIONS * math.sqrt(alarms) + 3) / alarms)
        high = at_lenient_threshold + _DEVIATIONS * math.sqrt(at_lenient_threshold / (records - outside))
        if alarms < 3.5 or high > (policy.max_tpr or min(limits)):  # three false alarms are the least, and coins vary
            return False
    auc = max((view.auc.value for view in views if view.auc), default=0.5)
    error = math.sqrt((1 / outside + 1 / (records - outside)) / 12)
    return not policy.max_auc or auc + _DEVIATIONS * error <= policy.max_auc
