"""Whether an audit is likely to pass a point, and how many held-out records it takes to show that."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from privguard.attacks.membership.split_points import SplitPointAttack
from privguard.game.game import Game
from privguard.queries import Plain, Replies
from privguard.report.schema import MembershipReport, Point, fpr_key, needs_file
from privguard.settings.policy import Policy
from privguard.verdict.findings import Finding, Limit
from privguard.verdict.gate import judge

_DEVIATIONS = 2.7  # of an interval's upper end, with the luck of the strongest of several attacks
_UTILITY_ROOM = 1.5  # half-widths of an interval: one for it, and the rest for the luck of the split
_HOPELESS = 0.4  # of the way from chance to the limit
_HARDEST = 0.05  # of the records
_FEWEST_HARDEST = 200
_HOLDOUTS = (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)


def _tpr_limits(policy: Policy) -> list[float]:
    return [limit for limit in (policy.max_tpr, policy.max_exposed_tpr, policy.max_subgroup_tpr) if limit]


def leakage_findings(report: MembershipReport, point: Point, policy: Policy) -> list[Finding]:
    """A search's models have fewer records than the release, so their utility is not held to a limit.

    A model that a search picked has no guarantee, so none may speak for the point.
    """
    ignored: dict[str, Any] = dict.fromkeys(["min_accuracy", "min_utility"])
    if not point.secrets:
        ignored["max_gain"] = {}
    alone = report.model_copy(update={"points": [point.model_copy(update={"guarantee": None})]})
    findings = judge(alone, policy.model_copy(update=ignored)).findings
    return [finding for finding in findings if not _is_on_baseline(finding) or _is_over(finding)]


def _is_on_baseline(finding: Finding) -> bool:
    return finding.about == "baseline" or (isinstance(finding.about, Limit) and finding.about.option == "baseline")


def _is_over(finding: Finding) -> bool:
    """Only a clear rise fails against a baseline, so a figure within the earlier interval needs no room."""
    return finding.figure is not None and finding.figure.value > finding.figure.limit


def generalization_gap(game: Game, replies: Sequence[Replies]) -> float:
    """Of a pair of models: how much higher a record's signal is in the one that has it, on the hardest records."""
    first, second = (game.task.signal(reply[Plain()]["scores"], game.dataset.labels) for reply in replies)
    rows = np.flatnonzero(game.typical & (game.member[0] != game.member[1]))
    hardest = rows[np.argsort((first + second)[rows])[: max(round(_HARDEST * len(rows)), _FEWEST_HARDEST)]]
    return float(np.where(game.member[0], first - second, second - first)[hardest].mean())


def of_answers_and_file(report: MembershipReport, policy: Policy) -> tuple[float, float]:
    """How far a report's one point is on the way from chance to its limits, for an attacker who holds each."""
    findings = leakage_findings(report, report.point(), policy)
    shares = [(one.about.access, _way_to_limit(one, policy)) for one in findings if isinstance(one.about, Limit)]
    of_answers = max((share for access, share in shares if access != "file"), default=0)
    return of_answers, max([of_answers, *(share for _, share in shares)])


def _chance(finding: Finding, policy: Policy) -> float:
    measure = finding.about.measure if isinstance(finding.about, Limit) else None
    return 0.5 if measure == "auc" else policy.fpr if measure in ("tpr", "subgroup_tpr") else 0


def _way_to_limit(finding: Finding, policy: Policy) -> float:
    figure, chance = finding.figure, _chance(finding, policy)
    return (figure.value - chance) / max(figure.limit - chance, 1e-9) if figure else 0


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
            chance = _chance(finding, policy)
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


def holdout_for(point: Point | None, records: int, policy: Policy, metric: str) -> float:
    """The least share at which the point's intervals should come within the limits, on utility too.

    A candidate with no point is taken to read chance.
    """
    enough = [share for share in _HOLDOUTS if _can_decide(point, share * records, records, policy)] or _HOLDOUTS[-1:]
    return next((share for share in enough if _shows_utility(point, share, policy, metric)), enough[-1])


def _shows_utility(point: Point | None, share: float, policy: Policy, metric: str) -> bool:
    """The point was measured on all the records, so its interval widens by the root of the share."""
    limits = [(metric, policy.min_utility), ("accuracy", policy.min_accuracy)]
    return all(
        utility.value - _UTILITY_ROOM * (utility.value - utility.low) / math.sqrt(share) >= limit
        for name, limit in limits
        if point and limit is not None and (utility := point.utility.get(name))
    )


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
