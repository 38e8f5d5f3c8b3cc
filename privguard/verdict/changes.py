"""The limits on what a release and the one before it give away together: who was added, and who was removed."""

import math
from collections.abc import Iterator
from dataclasses import replace

from privguard.report.schema import ChangeLeakage, Changes, Figures, Leakage, MembershipReport, fpr_key, needs_file
from privguard.report.text import percent, rate
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate
from privguard.verdict.bounds import held_to, stated
from privguard.verdict.findings import Finding, Limit
from privguard.verdict.guarantee import ceiling_can_decide
from privguard.verdict.indirect import FEWEST_PAIRS, by_guarantee
from privguard.verdict.leakage import is_shipped
from privguard.verdict.remedies import More, Remedy, RunAgain, SaveUp

_MORE = More("trials")
_BY_CHANCE = 0.01


def change_limit(policy: Policy) -> float | None:
    """On their TPR. Everyone together leaks no more than the most exposed may."""
    return min(filter(None, [policy.max_tpr, policy.max_exposed_tpr]), default=None)


def change_findings(report: MembershipReport, policy: Policy) -> Iterator[Finding]:
    changes, limit = report.changes, change_limit(policy)
    if changes is None:
        if report.series and (limit or policy.max_auc) and not _ceiling_decides(report, policy):
            yield Finding("previous", "undecided", "it was not attacked together with this one.", ("give-previous",))
        return
    if changes.unread and (limit or policy.max_auc) and is_shipped(report, policy):
        yield Finding("file", "undecided", f"{changes.unread}.", ("queries-only", "fixed-steps"))
    for view, _, cell in changes.views():
        if needs_file(view) and not is_shipped(report, policy):
            continue
        if limit:
            about = Limit("max_tpr" if limit == policy.max_tpr else "max_exposed_tpr", "tpr", view, policy.fpr)
            yield by_guarantee(_held(changes, cell, about, limit), _ceiling(report, cell, policy.fpr), limit)
        if policy.max_auc:
            yield _held(changes, cell, Limit("max_auc", "auc", view), policy.max_auc)


def is_proved_for_changes(report: MembershipReport, policy: Policy) -> bool:
    """Whether no limit needs references: a guarantee meets it, or there is none that they could speak for."""
    if not (change_limit(policy) or policy.max_auc):
        return bool(report.point().guarantee)
    return _ceiling_decides(report, policy) and all(one.is_proved for one in change_findings(report, policy))


def wants_pairs(report: MembershipReport, policy: Policy) -> bool:
    """Whether more pairs of references could decide what is open."""
    findings = list(change_findings(report, policy))
    if any(one.outcome == "fail" for one in findings) or not all(check.passed for check in report.checks):
        return False
    return any(isinstance(remedy, More) and not remedy.is_futile for one in findings for remedy in one.remedies)


def change_remarks(report: MembershipReport, policy: Policy) -> Iterator[str]:
    changes, series, claim = report.changes, report.series, report.point().guarantee
    if series and series.alone and claim and (most := claim.ceiling.get(fpr_key(policy.fpr))):
        yield (
            f"With the releases before it, {series.releases:,} in all, its epsilon is {claim.epsilon:.2f} and its "
            f"ceiling is {percent(most)} at {rate(policy.fpr)} FPR. Alone, its epsilon is {series.alone.epsilon:.2f}."
        )
    if series and series.alone and series.unnamed:
        yield "This bundle does not name all of those, so the next one will not count them. Give train --previous."
    if changes and report.artifact and changes.sha256 == report.artifact.sha256:
        yield "The previous release is the same file as this one, so no two releases were compared."
    if changes and changes.removed and changes.erasure is None:
        yield "The erasure was not tested. That takes non-members, references, and removed records with no twin left."
    if changes and not (changes.added or changes.removed):
        yield "No record was added or removed since the previous release."
    elif changes and policy.limits_membership and not (change_limit(policy) or policy.max_auc):
        yield "Who was added or removed is held to no limit. --max-tpr limits that."
    if changes and series and series.releases > 2 and not _ceiling_decides(report, policy):
        yield f"Only the last two of {series.releases:,} releases were attacked together. All of them may show more."


def _ceiling_decides(report: MembershipReport, policy: Policy) -> bool:
    claim = report.point().guarantee
    most = claim.ceiling.get(fpr_key(policy.fpr), math.inf) if claim else math.inf
    return ceiling_can_decide(policy) and most <= (change_limit(policy) or 0)


def _ceiling(report: MembershipReport, cell: ChangeLeakage, fpr: float) -> float:
    """That of all the releases. Records with a twin may be found on top of it, and a measurement may refute it."""
    claim, own = report.point().guarantee, cell.real.tpr.get(fpr_key(fpr))
    most = claim.ceiling.get(fpr_key(fpr), math.inf) + cell.own.with_twins if claim else math.inf
    return math.inf if own and own.low > most else most


def _figure(figures: Figures | None, fpr: float | None) -> Estimate | None:
    if figures is None:
        return None
    return figures.tpr.get(fpr_key(fpr)) if fpr else figures.auc


def _held(changes: Changes, cell: ChangeLeakage, about: Limit, limit: float) -> Finding:
    """Either the records that really changed or the references can fail it. A pass takes the references."""
    if about.fpr and fpr_key(about.fpr) not in cell.own.tpr:
        return Finding(about, "undecided", "not in the report.", (RunAgain("audit", about.fpr),))
    own, theirs = _figure(cell.real, about.fpr), _figure(cell.references, about.fpr)
    remedies = _remedies(changes, about, limit, theirs)
    if own and own.low > limit:
        where = "among records of their own kind" if cell.among_their_like else "in the two releases"
        return replace(held_to(own, limit, about, _MORE, where), remedies=remedies)
    if theirs is None:
        found = f"the releases read {stated(own, about)}, with no references to confirm it." if own else "not measured."
        remedy: Remedy = "mend-cause" if changes.pairs >= FEWEST_PAIRS else "more-references"
        return Finding(about, "undecided", found, ("higher-fpr-for-pairs" if cell.references else remedy,))
    finding = held_to(theirs, limit, about, _MORE, f"in {changes.pairs:,} pairs of references")
    if finding.outcome == "fail":
        return replace(finding, remedies=remedies)
    if finding.outcome == "undecided":
        return replace(finding, remedies=("more-time",) if changes.out_of_time else (*finding.remedies, *remedies))
    if changes.pairs < FEWEST_PAIRS:
        found = f"{finding.found}, but so few cannot calibrate the attacks."
        return Finding(about, "undecided", found, (_MORE,), finding.figure)
    if own and _shows_more(cell.real, own, theirs, about, limit):
        found = f"{finding.found}, but the records that really changed stand out more: {stated(own, about)}."
        return Finding(about, "undecided", found, remedies, finding.figure)
    if own and cell.among_their_like and (plain := _figure(cell.own, about.fpr)):
        aside = f"The releases read {stated(plain, about)}, which the changed records' kind explains"
        return replace(finding, found=f"{finding.found}. {aside}: {stated(own, about)} are told from others like them")
    return finding


def _shows_more(real: Leakage, own: Estimate, theirs: Estimate, about: Limit, limit: float) -> bool:
    """Whether the records that really changed may be over the limit, where random ones are not.

    A few give no useful interval. They show it by being found too often for chance, or even at the strictest FPR.
    """
    if own.high <= limit:
        return False
    if own.low > theirs.high or not about.fpr or own.value <= limit:
        return own.low > theirs.high
    from privguard.stats.proportions import clopper_pearson  # the gate seldom needs NumPy

    measured = {float(fpr): tpr for fpr, tpr in real.tpr.items() if tpr}
    least, _ = clopper_pearson(own.value * real.members, real.members, _BY_CHANCE)
    return least > theirs.value or measured[min(measured)].value > limit


def _remedies(changes: Changes, about: Limit, limit: float, theirs: Estimate | None) -> tuple[Remedy, ...]:
    """Saving up is of no use where as many random changes are within the limit already."""
    served: list[Remedy] = ["queries-only"] if about.access == "file" else []
    if theirs and theirs.high <= limit:
        return ("unlike-others", *served)
    tried = changes.saved_up if about.fpr else []
    enough = [one for one in tried if one.tpr.high <= limit]
    shown = enough[:1] or tried[-1:]
    return (SaveUp(shown[0].records, shown[0].tpr.value, bool(enough)) if shown else SaveUp(), "dp-releases")
