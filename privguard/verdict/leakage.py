"""The limits on what membership attacks find."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from privguard.report.schema import (
    CANARIES,
    EXPOSED,
    FILE,
    PERSONS,
    Exposure,
    Leakage,
    MembershipReport,
    Point,
    fpr_key,
)
from privguard.report.text import decimals, percent, percents, rate
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate, non_members_needed
from privguard.verdict.bounds import Bound, Remedy, more
from privguard.verdict.findings import Figure, Finding

RESTS_ON_RECIPE = (
    "There is no random hold-out, so this rests on the recipe: the leakage is that of a stand-in, trained in the "
    "same way on most of the members."
)
_STEPS_FOR_FILE = (
    "Serve it without sharing the file (--queries-only), strip it if it is trees, or train it with dp-sgd."
)
_STEPS_FOR_ANSWERS = "Its answers give that away. Regularize it or train it with dp-sgd; compare shows what each costs."


def leakage_findings(report: MembershipReport, point: Point, policy: Policy) -> Iterator[Finding]:
    if not point.broken:
        for view, leakage in point.views():
            if view != FILE or not policy.queries_only:
                yield from (
                    _with_next_step(found, view, point) for found in _limits(report, point, view, leakage, policy)
                )
        if point.exposed is None and (limit := _tpr_limit(EXPOSED, policy)):
            unmeasured = Finding(_tpr_name(EXPOSED, policy.fpr), "undecided", f"not measured. Run {report.kind} again.")
            yield _by_guarantee(unmeasured, point, EXPOSED, policy.fpr, limit)
        if policy.max_subgroup_tpr:
            yield from _subgroups(report, point, policy.fpr, Bound(policy.max_subgroup_tpr, more("records")))
    if report.has_file and not policy.queries_only and (doubt := _doubt_on_file(report, point, policy)):
        yield Finding("the model's file", "undecided", f"{doubt}. If it is never shared, add --queries-only.")


def coverage(report: MembershipReport, policy: Policy) -> str:
    """What a verdict on this report is about."""
    if report.route == "recipe":
        return f"{_attack_surface(report, policy)} {RESTS_ON_RECIPE}"
    return _attack_surface(report, policy)


def _attack_surface(report: MembershipReport, policy: Policy) -> str:
    if policy.max_gain and not policy.limits_membership:
        return "attribute inference alone, since the policy sets no limit on membership."
    if not policy.limits_membership:
        return "no measured leakage, since the policy sets no limit on it."
    if not report.has_file:
        return "answers only, one record at a time. No model came with the predictions, so its file is not cleared."
    if policy.queries_only:
        return "answers only. The file is not cleared, and must not be shared."
    return "the model's answers and its file, against an attacker who holds every candidate record."


def _doubt_on_file(report: MembershipReport, point: Point, policy: Policy) -> str | None:
    if report.beyond_queries:
        return report.beyond_queries
    if point.broken or _is_cleared(point, policy) or not policy.limits_membership:
        return None
    if point.file is None:
        return f"it was not attacked: {point.unread or 'the report is from an earlier privguard, so make it again'}"
    return point.unread


def _is_cleared(point: Point, policy: Policy) -> bool:
    """A guarantee speaks for a file that was not read, if the policy accepts its epsilon or its ceiling."""
    if point.guarantee is None:
        return False
    ceiling = point.guarantee.ceiling.get(fpr_key(policy.fpr), 1)
    return bool(policy.max_epsilon) or ceiling <= (_tpr_limit(FILE, policy) or 0)


def _tpr_limit(view: str, policy: Policy) -> float | None:
    if view in (EXPOSED, CANARIES):
        return policy.max_exposed_tpr or policy.max_tpr
    if view == FILE:  # it has no breakdown, and a figure over all records cannot exceed that of the worst part
        return policy.max_tpr or policy.max_subgroup_tpr or policy.max_exposed_tpr
    return policy.max_tpr


def _limits(report: MembershipReport, point: Point, view: str, leakage: Leakage, policy: Policy) -> Iterator[Finding]:
    remedy = _remedy(report, view, leakage)
    references = leakage.references
    if limit := _tpr_limit(view, policy):
        bound = Bound(limit, remedy)
        key = fpr_key(policy.fpr)
        finding = _tpr(report, view, leakage, policy.fpr, bound)
        finding = _beside_references(
            finding, leakage.tpr.get(key), references.tpr.get(key) if references else None, bound
        )
        yield _by_guarantee(finding, point, view, policy.fpr, limit)
    if policy.max_auc and view != EXPOSED:  # those were picked for their AUC
        bound = Bound(policy.max_auc, remedy, in_percent=False)
        yield _beside_references(_auc(view, leakage, bound), leakage.auc, references.auc if references else None, bound)


def _beside_references(finding: Finding, target: Estimate | None, references: Estimate | None, bound: Bound) -> Finding:
    """A mistake in the user's files lowers the target's figure, and leaves that of its references."""
    if finding.outcome != "pass" or not (target and references):
        return finding
    if target.high >= references.low or references.high <= bound.limit:
        return finding
    theirs = percents(references) if bound.in_percent else decimals(references)
    detail = (
        f"{finding.detail}, but references that were trained like it read {theirs}. Usually the model trained on "
        "some of the non-members (validation rows, or a refit on all data), --members is not its training set, or "
        "the records lack a step that was done outside the model."
    )
    return replace(finding, outcome="undecided", detail=detail)


def _by_guarantee(finding: Finding, point: Point, view: str, fpr: float, limit: float) -> Finding:
    """The ceiling is an upper bound too, and takes no trials."""
    claim = point.guarantee
    if finding.outcome != "undecided" or claim is None or (view == PERSONS and claim.unit == "record"):
        return finding
    ceiling = claim.ceiling.get(fpr_key(fpr), 1)
    if ceiling > limit:
        return finding
    detail = f"at most {percent(ceiling)} by the guarantee, against a limit of {rate(limit)}"
    return Finding(finding.name, "pass", detail, Figure(ceiling, 0, ceiling, limit))


def _with_next_step(finding: Finding, view: str, point: Point) -> Finding:
    if finding.outcome != "fail":
        return finding
    step = _STEPS_FOR_FILE if view == FILE else _STEPS_FOR_ANSWERS
    return replace(finding, detail=f"{finding.detail}. {'Lower its epsilon.' if point.guarantee else step}")


def _tpr_name(view: str, fpr: float) -> str:
    return f"TPR at {rate(fpr)} FPR, {view}"


def subgroup_remarks(point: Point, policy: Policy) -> Iterator[str]:
    """On a subgroup that is over --max-tpr, where the policy sets no limit for subgroups."""
    exposed = point.most_exposed()
    if exposed and policy.max_tpr and not policy.max_subgroup_tpr and exposed.found.value > policy.max_tpr:
        found = f"Where {exposed.column} is {exposed.name}, {percents(exposed.found)} of members are found"
        if exposed.accused:
            found += f", and {_accused(exposed)}"
        yield f"{found}. --max-subgroup-tpr limits that."


def _tpr(report: MembershipReport, view: str, leakage: Leakage, fpr: float, bound: Bound) -> Finding:
    name = _tpr_name(view, fpr)
    key = fpr_key(fpr)
    if key not in leakage.tpr:
        return Finding(name, "undecided", f"not in the report. Run {report.kind} again with --fpr {rate(fpr)}.")
    if tpr := _strongest(leakage.tpr[key], [attack.tpr.get(key) for attack in leakage.attacks.values()]):
        return bound.finding(name, tpr)
    needed = non_members_needed(fpr)
    lacking = max(needed - leakage.non_members, 1)
    how = "For a bundle, raise train's --holdout."
    if report.kind == "compare" or view == EXPOSED:
        how = "Raise --models."
    elif report.route == "recipe":
        how = "A stand-in holds out at most a third of the members, so gate at a higher --fpr."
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
    if view == EXPOSED:
        return more("trials (--models, or more records)")
    if report.kind == "compare" or report.route == "recipe":
        return more("canary trials (--models, or more records)" if view == CANARIES else "records")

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
