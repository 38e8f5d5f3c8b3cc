"""The limits on what membership attacks find: one loop over the grid of access by population."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from privguard.report.schema import (
    CANARIES,
    DP_CLAIM,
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
from privguard.report.text import percents, rate
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate, non_members_needed
from privguard.verdict.bounds import held_to, severity, stated
from privguard.verdict.findings import Finding, Limit, TprOption
from privguard.verdict.guarantee import ceiling, ceiling_can_decide
from privguard.verdict.indirect import (
    FEWEST_REFERENCES,
    by_canaries,
    by_further_targets,
    by_guarantee,
    canary_bound,
    undiluted,
    unless_too_few_references,
)
from privguard.verdict.next_steps import next_steps
from privguard.verdict.remedies import More, Remedy, RunAgain

RESTS_ON_RECIPE = (
    "There is no random hold-out, or it is too small, so this rests on the recipe: the leakage is that of a stand-in, "
    "trained in the same way on most of the members."
)


def leakage_findings(report: MembershipReport, point: Point, policy: Policy) -> Iterator[Finding]:
    """A file that is in doubt can fail, and gets no pass."""
    doubt = doubt_on_file(report, point, policy)
    for view in () if point.broken else _views(report, point, policy):
        for finding in _limits(report, point, view, policy):
            if finding.outcome == "fail":
                assert finding.figure
                yield replace(finding, remedies=next_steps(report, point, view, finding.figure.limit, policy.fpr))
            elif not (doubt and needs_file(view)):
                yield finding
    if doubt:
        fails = report.stores_rows and policy.limits_leakage
        yield Finding("file", "fail" if fails else "undecided", doubt, ("queries-only",))


def _views(report: MembershipReport, point: Point, policy: Policy) -> Iterator[str]:
    """The cells of the grid that a pass takes, whether or not they were measured."""
    in_data = {TYPICAL: True, EXPOSED: True, CANARIES: report.kind == "compare", PERSONS: report.data.has_persons}
    for population, from_file in FROM_FILE.items():
        if population == CANARIES and report.kind == "audit":  # they only bound the most exposed records
            continue
        if in_data[population] or point.view(population) or point.view(from_file):
            yield population
            if is_shipped(report, policy):
                yield from_file


def is_shipped(report: MembershipReport, policy: Policy) -> bool:
    return report.has_file and not policy.queries_only


def coverage(report: MembershipReport, point: Point, policy: Policy) -> str:
    """What a verdict on this point is about."""
    if report.route == "recipe":
        return f"{_attack_surface(report, point, policy)} {RESTS_ON_RECIPE}"
    return _attack_surface(report, point, policy)


def _attack_surface(report: MembershipReport, point: Point, policy: Policy) -> str:
    if policy.max_gain and not policy.limits_membership:
        return "attribute inference alone, since the policy sets no limit on membership."
    if policy.max_extraction and not policy.limits_membership:
        return "extraction alone, since the policy sets no limit on membership."
    if not policy.limits_membership:
        return "no measured leakage, since the policy sets no limit on it."
    if not report.has_file:
        return "answers only, one record at a time. No model came with the predictions, so its file is not cleared."
    if policy.queries_only or doubt_on_file(report, point, policy):
        return "answers only. The file is not cleared, and must not be shared."
    return "the model's answers and its file, against an attacker who holds every candidate record."


def doubt_on_file(report: MembershipReport, point: Point, policy: Policy) -> str | None:
    """Why low figures would not clear the file of a model that is shipped."""
    if not is_shipped(report, policy):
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
    if not ceiling_can_decide(policy):
        return False
    views = filter(needs_file, _views(report, point, policy))
    limits = {view: min(_tpr_limits(view, policy).values(), default=1) for view in views}
    return all(ceiling(report, point, view, policy.fpr) <= limit for view, limit in limits.items())


def _tpr_limits(view: str, policy: Policy) -> dict[TprOption, float]:
    """Everyone together leaks no more than the worst part of them, so a limit on a part holds for the whole too."""
    options: list[TprOption] = ["max_tpr", "max_exposed_tpr"]
    if POPULATION[view] == TYPICAL:
        options.append("max_subgroup_tpr")
    elif POPULATION[view] in (EXPOSED, CANARIES) and policy.max_exposed_tpr:
        options.remove("max_tpr")
    return {option: limit for option in options if (limit := getattr(policy, option))}


def _limits(report: MembershipReport, point: Point, view: str, policy: Policy) -> Iterator[Finding]:
    if limits := _tpr_limits(view, policy):
        option = min(limits, key=lambda option: limits[option])
        finding = _tpr(report, point, view, option, limits[option], policy.fpr)
        finding = _with_indirect_evidence(finding, report, point, view, limits[option])
        yield by_guarantee(finding, ceiling(report, point, view, policy.fpr), limits[option])
    if policy.max_auc and POPULATION[view] != EXPOSED:  # those were picked for their AUC
        yield _with_indirect_evidence(_auc(report, point, view, policy.max_auc), report, point, view, policy.max_auc)
    if policy.max_subgroup_tpr and POPULATION[view] == TYPICAL:
        yield from _subgroups(report, point, view, policy.max_subgroup_tpr, policy.fpr)


def _beside_references(
    target: Estimate, references: Estimate | None, limit: float, about: Limit, more: More
) -> Finding:
    """A mistake in the user's files lowers the target's figure, and leaves that of its references."""
    finding = held_to(target, limit, about, more)
    if finding.outcome != "pass" or references is None or references.high <= limit:
        return finding
    found = f"{finding.found}, but references that were trained like it read {stated(references, about)}."
    remedy: Remedy = "mend-members" if target.high < references.low else "regularize"
    return Finding(about, "undecided", found, (remedy,), finding.figure)


def _with_indirect_evidence(
    finding: Finding, report: MembershipReport, point: Point, view: str, limit: float
) -> Finding:
    """In an audit, an open finding also says how more evidence can be had."""
    about, leakage = finding.about, point.view(view)
    assert isinstance(about, Limit)
    if report.kind != "audit":
        return finding
    if POPULATION[view] == EXPOSED and about.fpr:
        finding = _on_the_most_exposed(finding, report, point, view, limit, about.fpr)
    elif report.further_targets and leakage:
        finding = by_further_targets(finding, leakage, limit)
    if finding.outcome != "undecided" or leakage is None or report.config.get("predictions"):
        return finding
    if report.out_of_time and finding.remedies == ("more-references",):
        return replace(finding, remedies=("more-time",))
    if not all(isinstance(remedy, More) or remedy in ("regularize", "higher-fpr") for remedy in finding.remedies):
        return finding
    if report.out_of_time:
        return replace(finding, remedies=("more-time",))
    if report.further_targets:
        return replace(finding, remedies=("too-near",))
    if report.references <= FEWEST_REFERENCES:
        return replace(finding, remedies=(*finding.remedies, "more-references"))
    return replace(finding, remedies=(*finding.remedies, "gather"))


def _on_the_most_exposed(
    finding: Finding, report: MembershipReport, point: Point, view: str, limit: float, fpr: float
) -> Finding:
    if bound := canary_bound(point, view, fpr):
        return by_canaries(finding, bound, limit)
    finding = unless_too_few_references(finding, report)
    leakage = point.view(view)
    return undiluted(finding, leakage, limit, fpr) if leakage else finding


def is_proved(report: MembershipReport, point: Point, policy: Policy) -> bool:
    """Whether a guarantee that was tested meets every limit on leakage, so that a pass takes no further attacks."""
    if policy.max_gain or policy.max_extraction or not (policy.limits_leakage and ceiling_can_decide(policy)):
        return False
    if not any(check.name == DP_CLAIM and check.passed for check in point.checks):
        return False
    limits = {view: min(_tpr_limits(view, policy).values(), default=math.inf) for view in _views(report, point, policy)}
    return all(ceiling(report, point, view, policy.fpr) <= limit for view, limit in limits.items())


def is_bounded_by_canaries(report: MembershipReport, point: Point, policy: Policy) -> bool:
    """Whether canaries speak for every limit, so that a pass takes only one pair of references."""
    has_one_limit = (
        bool(policy.max_tpr) and not (policy.max_exposed_tpr or policy.max_gain) and ceiling_can_decide(policy)
    )
    views = [view for view in _views(report, point, policy) if POPULATION[view] == EXPOSED]
    has_bounds = report.kind == "audit" and all(canary_bound(point, view, policy.fpr) for view in views)
    return has_one_limit and has_bounds and not report.data.has_persons


def evidence_remarks(report: MembershipReport, point: Point) -> Iterator[str]:
    """On what the figures of an audit that was gathered in steps rest."""
    if report.further_targets:
        yield (
            f"The most exposed records were measured on {report.further_targets} further models that were trained like "
            "this one. So is any figure for which the hold-out is too small, where its line says so."
        )
    if report.kind == "audit" and point.canaries:
        yield (
            f"With {report.references} references, the most exposed records cannot be picked out well. For a pass, "
            "canaries that were planted in the references stand for them."
        )
    if report.look > 1:
        yield f"This is look {report.look} at the evidence, and its intervals are widened to pay for the earlier ones."


def subgroup_remarks(point: Point, policy: Policy) -> Iterator[str]:
    """On a subgroup that is over --max-tpr, where the policy sets no limit for subgroups."""
    exposed = point.most_exposed()
    if exposed and policy.max_tpr and not policy.max_subgroup_tpr and exposed.found.value > policy.max_tpr:
        found = f"Where {exposed.column} is {exposed.name}, {percents(exposed.found)} of members are found"
        if exposed.accused:
            found += f", and {_accused(exposed)}"
        yield f"{found}. --max-subgroup-tpr limits that."


def _tpr(report: MembershipReport, point: Point, view: str, option: TprOption, limit: float, fpr: float) -> Finding:
    about = Limit(option, "tpr", view, fpr)
    leakage = point.view(view)
    key = fpr_key(fpr)
    if leakage is None:
        return Finding(about, "undecided", "not measured.", (RunAgain(report.kind),))
    if key not in leakage.tpr:
        return Finding(about, "undecided", "not in the report.", (RunAgain(report.kind, fpr),))
    if tpr := _strongest(leakage.tpr[key], [attack.tpr.get(key) for attack in leakage.attacks.values()]):
        references = leakage.references.tpr.get(key) if leakage.references else None
        return _beside_references(tpr, references, limit, about, _more(report, view, leakage))
    needed = non_members_needed(fpr)
    lacking = max(needed - leakage.non_members, 1)
    remedy: Remedy = More("non-members")
    if report.kind == "compare" or POPULATION[view] == EXPOSED:
        remedy = More("trials")
    elif report.route == "recipe":
        remedy = "higher-fpr"
    found = f"too little data. This FPR takes {needed:,} non-members, {lacking:,} more."
    return Finding(about, "undecided", found, (remedy,))


def _auc(report: MembershipReport, point: Point, view: str, limit: float) -> Finding:
    about = Limit("max_auc", "auc", view)
    leakage = point.view(view)
    if leakage is None:
        return Finding(about, "undecided", "not measured.", (RunAgain(report.kind),))
    if auc := _strongest(leakage.auc, [attack.auc for attack in leakage.attacks.values()]):
        references = leakage.references.auc if leakage.references else None
        return _beside_references(auc, references, limit, about, _more(report, view, leakage))
    return Finding(about, "undecided", "not measured. It takes both members and non-members.", (More("records"),))


def _strongest(headline: Estimate | None, each: Sequence[Estimate | None]) -> Estimate | None:
    """The headline, which no single attack's upper bound may exceed."""
    known = [estimate for estimate in each if estimate]
    if headline is None or not known:
        return None
    value = max(estimate.value for estimate in (headline, *known))
    high = max(estimate.high for estimate in (headline, *known))
    return Estimate(value=value, low=headline.low, high=high)


def _subgroups(report: MembershipReport, point: Point, view: str, limit: float, fpr: float) -> Iterator[Finding]:
    about = Limit("max_subgroup_tpr", "subgroup_tpr", view, fpr)
    exposures = point.exposures(from_file=view == FILE)
    if not exposures or fpr != report.fpr:
        yield Finding(about, "undecided", f"not measured at {rate(fpr)} FPR.", ("first-fpr",))
        return
    worst = max(exposures, key=lambda exposure: severity(exposure.found, limit))
    context = f"while {_accused(worst)}" if worst.accused else ""
    of_worst = replace(about, column=worst.column, subgroup=worst.name)
    yield held_to(worst.found, limit, of_worst, More("records"), context)
    if view == TYPICAL and (withheld := sum(breakdown.withheld for breakdown in point.breakdowns)):
        yield Finding(about, "undecided", f"subgroups too small to report: {withheld:,}.", ("merge-subgroups",))


def _accused(exposure: Exposure) -> str:
    return f"{percents(exposure.accused)} of its non-members are wrongly accused"


def _more(report: MembershipReport, view: str, leakage: Leakage) -> More:
    """What would narrow the intervals of that cell."""
    if POPULATION[view] == EXPOSED:
        return More("trials")
    if report.kind == "compare" or report.route == "recipe":
        return More("canaries" if POPULATION[view] == CANARIES else "records")
    return More("non-members", members=leakage.members, non_members=leakage.non_members)
