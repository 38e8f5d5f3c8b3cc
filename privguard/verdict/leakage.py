"""The limits on what membership attacks find."""

from collections.abc import Iterator, Sequence

from privguard.report.schema import Exposure, Leakage, MembershipReport, Point, fpr_key
from privguard.report.text import percents, rate
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate, non_members_needed
from privguard.verdict.bounds import Bound, Remedy, more
from privguard.verdict.findings import Finding


def leakage_findings(report: MembershipReport, point: Point, policy: Policy) -> Iterator[Finding]:
    if not point.broken:
        for view, leakage in point.views():
            remedy = _remedy(report, view, leakage)
            if policy.max_tpr:
                yield _tpr(report, view, leakage, policy.fpr, Bound(policy.max_tpr, remedy))
            if policy.max_auc:
                yield _auc(view, leakage, Bound(policy.max_auc, remedy, in_percent=False))
        if policy.max_subgroup_tpr:
            yield from _subgroups(report, point, policy.fpr, Bound(policy.max_subgroup_tpr, more("records")))
    if report.beyond_queries and not policy.queries_only:
        advice = "If its files are never shared, add --queries-only."
        detail = f"{report.beyond_queries}, and only queries were attacked. {advice}"
        yield Finding("the model's files", "undecided", detail)


def subgroup_remarks(point: Point, policy: Policy) -> Iterator[str]:
    """On a subgroup that is over --max-tpr, where the policy sets no limit for subgroups."""
    exposed = point.most_exposed()
    if exposed and policy.max_tpr and not policy.max_subgroup_tpr and exposed.found.value > policy.max_tpr:
        found = f"Where {exposed.column} is {exposed.name}, {percents(exposed.found)} of members are found"
        if exposed.accused:
            found += f", and {_accused(exposed)}"
        yield f"{found}. --max-subgroup-tpr limits that."


def _tpr(report: MembershipReport, view: str, leakage: Leakage, fpr: float, bound: Bound) -> Finding:
    name = f"TPR at {rate(fpr)} FPR, {view}"
    key = fpr_key(fpr)
    if key not in leakage.tpr:
        return Finding(name, "undecided", f"not in the report. Run {report.kind} again with --fpr {rate(fpr)}.")
    if tpr := _strongest(leakage.tpr[key], [attack.tpr.get(key) for attack in leakage.attacks.values()]):
        return bound.finding(name, tpr)
    needed = non_members_needed(fpr)
    lacking = max(needed - leakage.non_members, 1)
    how = "Raise --models." if report.kind == "compare" else "For a bundle, raise train's --holdout."
    detail = f"too little data. This FPR takes {needed:,} non-members, {lacking:,} more. {how}"
    return Finding(name, "undecided", detail)


def _auc(view: str, leakage: Leakage, bound: Bound) -> Finding:
    name = f"AUC, {view}"
    if auc := _strongest(leakage.auc, [attack.auc for attack in leakage.attacks.values()]):
        return bound.finding(name, auc)
    return Finding(name, "undecided", "not measured. It takes both members and non-members.")


def _strongest(headline: Estimate | None, each: Sequence[Estimate | None]) -> Estimate | None:
    """The headline, which no single attack's upper bound may exceed."""
    known = [estimate for estimate in each if estimate]
    if headline is None or not known:
        return None
    value = max(estimate.value for estimate in (headline, *known))
    high = max(estimate.high for estimate in (headline, *known))
    return Estimate(value=value, low=headline.low, high=high)


def _subgroups(report: MembershipReport, point: Point, fpr: float, bound: Bound) -> Iterator[Finding]:
    exposures = point.exposures()
    if not exposures or fpr != report.fpr:
        detail = f"not measured at {rate(fpr)} FPR. It must be the first --fpr of a run with enough non-members."
        yield Finding("TPR by subgroup", "undecided", detail)
        return
    worst = max(exposures, key=lambda exposure: bound.severity(exposure.found))
    context = f"while {_accused(worst)}" if worst.accused else ""
    yield bound.finding(f"TPR at {rate(fpr)} FPR, {worst.column} {worst.name}", worst.found, context)
    if withheld := sum(breakdown.withheld for breakdown in point.breakdowns):
        detail = f"subgroups too small to report: {withheld:,}. Merge them, or add records."
        yield Finding("TPR by subgroup", "undecided", detail)


def _accused(exposure: Exposure) -> str:
    return f"{percents(exposure.accused)} of its non-members are wrongly accused"


def _remedy(report: MembershipReport, view: str, leakage: Leakage) -> Remedy:
    if report.kind == "compare":
        return more("canary trials (--models, or more records)" if view == "canaries" else "records")

    def more_non_members(growth: float) -> str:
        needed = f"{_rounded(leakage.non_members * (growth - 1))} more non-members"
        if leakage.members < leakage.non_members:
            needed += f", and {_rounded(leakage.members * (growth - 1))} more members,"
        return f"About {needed} would decide it."

    return more_non_members


def _rounded(count: float) -> str:
    """To two significant digits."""
    digits = f"{max(count, 1):.2g}"
    return f"{float(digits):,.0f}"
