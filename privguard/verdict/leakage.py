"""The limits on what membership attacks find: one loop over the grid of access by population."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from privguard.report.schema import (
    CANARIES,
    EXPOSED,
    FILE,
    FROM_FILE,
    PERSONS,
    POPULATION,
    TYPICAL,
    Exposure,
    Leakage,
    MembershipReport,
    Point,
    fpr_key,
    needs_file,
)
from privguard.report.text import decimals, percent, percents, rate
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate, non_members_needed
from privguard.verdict.bounds import Bound, Remedy, more
from privguard.verdict.ceiling import ceiling
from privguard.verdict.findings import Figure, Finding
from privguard.verdict.next_steps import next_step

RESTS_ON_RECIPE = (
    "There is no random hold-out, so this rests on the recipe: the leakage is that of a stand-in, trained in the "
    "same way on most of the members."
)


def leakage_findings(report: MembershipReport, point: Point, policy: Policy) -> Iterator[Finding]:
    """A file that is in doubt can fail, and gets no pass."""
    doubt = doubt_on_file(report, point, policy)
    for view in () if point.broken else _views(report, point, policy):
        for finding in _limits(report, point, view, policy):
            if finding.outcome == "fail":
                step = next_step(report, point, view, finding, policy.fpr)
                yield replace(finding, detail=f"{finding.detail}. {step}")
            elif not (doubt and needs_file(view)):
                yield finding
    if doubt:
        yield Finding("the model's file", "undecided", f"{doubt}. If it is never shared, add --queries-only.")


def _views(report: MembershipReport, point: Point, policy: Policy) -> Iterator[str]:
    """The cells of the grid that a pass takes, whether or not they were measured."""
    in_data = {TYPICAL: True, EXPOSED: True, CANARIES: report.kind == "compare", PERSONS: report.data.has_persons}
    for population, from_file in FROM_FILE.items():
        if in_data[population] or point.view(population) or point.view(from_file):
            yield population
            if _is_shipped(report, policy):
                yield from_file


def _is_shipped(report: MembershipReport, policy: Policy) -> bool:
    return report.has_file and not policy.queries_only


def coverage(report: MembershipReport, point: Point, policy: Policy) -> str:
    """What a verdict on this point is about."""
    if report.route == "recipe":
        return f"{_attack_surface(report, point, policy)} {RESTS_ON_RECIPE}"
    return _attack_surface(report, point, policy)


def _attack_surface(report: MembershipReport, point: Point, policy: Policy) -> str:
    if policy.max_gain and not policy.limits_membership:
        return "attribute inference alone, since the policy sets no limit on membership."
    if not policy.limits_membership:
        return "no measured leakage, since the policy sets no limit on it."
    if not report.has_file:
        return "answers only, one record at a time. No model came with the predictions, so its file is not cleared."
    if policy.queries_only or doubt_on_file(report, point, policy):
        return "answers only. The file is not cleared, and must not be shared."
    return "the model's answers and its file, against an attacker who holds every candidate record."


def doubt_on_file(report: MembershipReport, point: Point, policy: Policy) -> str | None:
    """Why low figures would not clear the file of a model that is shipped."""
    if not _is_shipped(report, policy):
        return None
    if report.beyond_queries:
        return report.beyond_queries
    if point.broken or not policy.limits_membership or _is_cleared_by_guarantee(report, point, policy):
        return None
    if point.file is None:
        return f"it was not attacked: {point.unread or 'the report is from an earlier privguard, so make it again'}"
    return point.unread


def _is_cleared_by_guarantee(report: MembershipReport, point: Point, policy: Policy) -> bool:
    """A ceiling speaks for a file that was not read, if every limit is one on TPR and the ceiling is within it."""
    if policy.max_auc or policy.baseline or policy.max_subgroup_tpr:
        return False
    views = filter(needs_file, _views(report, point, policy))
    return all(ceiling(point, view, policy.fpr) <= (_tpr_limit(view, policy) or 1) for view in views)


def _tpr_limit(view: str, policy: Policy) -> float | None:
    """Everyone together leaks no more than the worst part of them, so a limit on a part holds for the whole too."""
    population = POPULATION[view]
    if population in (EXPOSED, CANARIES):
        return policy.max_exposed_tpr or policy.max_tpr
    limits = [policy.max_tpr, policy.max_exposed_tpr, policy.max_subgroup_tpr if population == TYPICAL else None]
    return min(filter(None, limits), default=None)


def _limits(report: MembershipReport, point: Point, view: str, policy: Policy) -> Iterator[Finding]:
    leakage = point.view(view)
    unmeasured = f"not measured. Run {report.kind} again."
    if limit := _tpr_limit(view, policy):
        finding = Finding(_tpr_name(view, policy.fpr), "undecided", unmeasured)
        if leakage:
            finding = _tpr(report, view, leakage, policy.fpr, Bound(limit, _remedy(report, view, leakage)))
        yield _by_guarantee(finding, ceiling(point, view, policy.fpr), limit)
    if policy.max_auc and POPULATION[view] != EXPOSED:  # those were picked for their AUC
        if leakage:
            yield _auc(view, leakage, Bound(policy.max_auc, _remedy(report, view, leakage), in_percent=False))
        else:
            yield Finding(f"AUC, {view}", "undecided", unmeasured)
    if policy.max_subgroup_tpr and POPULATION[view] == TYPICAL:
        yield from _subgroups(report, point, view, policy.fpr, Bound(policy.max_subgroup_tpr, more("records")))


def _beside_references(finding: Finding, target: Estimate, references: Estimate | None, bound: Bound) -> Finding:
    """A mistake in the user's files lowers the target's figure, and leaves that of its references."""
    if finding.outcome != "pass" or references is None or references.high <= bound.limit:
        return finding
    theirs = percents(references) if bound.in_percent else decimals(references)
    cause = "They must be within the limit too, so regularize the model a little more."
    if target.high < references.low:
        cause = (
            "Usually the model trained on some of the non-members (validation rows, or a refit on all data), "
            "--members is not its training set, or the records lack a step that was done outside the model."
        )
    detail = f"{finding.detail}, but references that were trained like it read {theirs}. {cause}"
    return replace(finding, outcome="undecided", detail=detail)


def _by_guarantee(finding: Finding, most: float, limit: float) -> Finding:
    """The ceiling is an upper bound too, and takes no trials."""
    if finding.outcome != "undecided" or most > limit:
        return finding
    detail = f"at most {percent(most)} by the guarantee, against a limit of {rate(limit)}"
    return Finding(finding.name, "pass", detail, Figure(most, 0, most, limit))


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
        references = leakage.references.tpr.get(key) if leakage.references else None
        return _beside_references(bound.finding(name, tpr), tpr, references, bound)
    needed = non_members_needed(fpr)
    lacking = max(needed - leakage.non_members, 1)
    how = "For a bundle, raise train's --holdout."
    if report.kind == "compare" or POPULATION[view] == EXPOSED:
        how = "Raise --models."
    elif report.route == "recipe":
        how = "A stand-in holds out at most a third of the members, so gate at a higher --fpr."
    detail = f"too little data. This FPR takes {needed:,} non-members, {lacking:,} more. {how}"
    return Finding(name, "undecided", detail)


def _auc(view: str, leakage: Leakage, bound: Bound) -> Finding:
    name = f"AUC, {view}"
    if auc := _strongest(leakage.auc, [attack.auc for attack in leakage.attacks.values()]):
        references = leakage.references.auc if leakage.references else None
        return _beside_references(bound.finding(name, auc), auc, references, bound)
    return Finding(name, "undecided", "not measured. It takes both members and non-members.")


def _strongest(headline: Estimate | None, each: Sequence[Estimate | None]) -> Estimate | None:
    """The headline, which no single attack's upper bound may exceed."""
    known = [estimate for estimate in each if estimate]
    if headline is None or not known:
        return None
    value = max(estimate.value for estimate in (headline, *known))
    high = max(estimate.high for estimate in (headline, *known))
    return Estimate(value=value, low=headline.low, high=high)


def _subgroups(report: MembershipReport, point: Point, view: str, fpr: float, bound: Bound) -> Iterator[Finding]:
    source = " from the file" if view == FILE else ""
    exposures = point.exposures(from_file=view == FILE)
    if not exposures or fpr != report.fpr:
        detail = f"not measured at {rate(fpr)} FPR. It must be the first --fpr of a run with enough non-members."
        yield Finding(f"TPR by subgroup{source}", "undecided", detail)
        return
    worst = max(exposures, key=lambda exposure: bound.severity(exposure.found))
    context = f"while {_accused(worst)}" if worst.accused else ""
    yield bound.finding(f"TPR at {rate(fpr)} FPR, {worst.column} {worst.name}{source}", worst.found, context)
    if view == TYPICAL and (withheld := sum(breakdown.withheld for breakdown in point.breakdowns)):
        detail = f"subgroups too small to report: {withheld:,}. Merge them, or add records."
        yield Finding("TPR by subgroup", "undecided", detail)


def _accused(exposure: Exposure) -> str:
    return f"{percents(exposure.accused)} of its non-members are wrongly accused"


def _remedy(report: MembershipReport, view: str, leakage: Leakage) -> Remedy:
    if POPULATION[view] == EXPOSED:
        return more("trials (--models, or more records)")
    if report.kind == "compare" or report.route == "recipe":
        return more("canary trials (--models, or more records)" if POPULATION[view] == CANARIES else "records")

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
