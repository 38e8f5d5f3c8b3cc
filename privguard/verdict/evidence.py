"""Faults in the evidence, which keep a report from passing whatever the limits."""

from collections.abc import Sequence

from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import DECISIVE_CHECKS, Check, MembershipReport, Point
from privguard.settings.policy import Policy
from privguard.verdict.findings import Finding
from privguard.verdict.indirect import FEWEST_REFERENCES, more_references
from privguard.verdict.leakage import is_bounded_by_canaries, is_proved
from privguard.verdict.remedies import RunAgain


def evidence_findings(report: AnyReport, point: AnyPoint, policy: Policy | None = None) -> list[Finding]:
    return [*failed_checks(report.checks), *point_faults(report, point, policy)]


def failed_checks(checks: Sequence[Check]) -> list[Finding]:
    return [
        Finding(check, "fail" if check.name in DECISIVE_CHECKS else "undecided", check.detail, ("mend-cause",))
        for check in checks
        if not check.passed
    ]


def point_faults(report: AnyReport, point: AnyPoint, policy: Policy | None) -> list[Finding]:
    faults = failed_checks(point.checks)
    if point.broken:
        faults.append(Finding("model", "undecided", f"it is broken, not private: {point.broken}.", ("mend-training",)))
    elif isinstance(point, Point):
        assert isinstance(report, MembershipReport)
        if gap := _membership_gap(report, point, policy):
            faults.append(gap)
    elif not point.attacks:
        faults.append(Finding("attacks", "undecided", "none ran.", ("all-attacks",)))
    return faults


def _is_proved_but_for_extraction(report: MembershipReport, point: Point, policy: Policy) -> bool:
    """One pair of references measures that. More could only lower it."""
    rest = policy.model_copy(update={"max_extraction": None})
    return bool(policy.max_extraction) and (not rest.limits_leakage or is_proved(report, point, rest))


def _membership_gap(report: MembershipReport, point: Point, policy: Policy | None) -> Finding | None:
    """The first thing that a pass takes and that was not measured."""
    if report.stopped_early:
        found = "the audit stopped at a clear failure of its own limits, before the attacks that a pass takes."
        return Finding("attacks", "undecided", found, (RunAgain("audit"),))
    if report.kind == "audit" and policy and is_proved(report, point, policy):
        return None
    if report.references and point.extraction and policy and _is_proved_but_for_extraction(report, point, policy):
        return None
    if report.references < FEWEST_REFERENCES and not (policy and is_bounded_by_canaries(report, point, policy)):
        found = f"{report.references} behind the target. With under {FEWEST_REFERENCES}, attacks miss large leaks."
        return Finding("references", "undecided", found, (more_references(report),))
    ran = point.typical.attacks_run()
    if "learned" not in ran and not {"rmia", "lira"}.issubset(ran):
        found = f"only {', '.join(ran) or 'none'} ran."
        if why := report.skipped.get("learned"):
            found += f" A pass takes learned, or rmia and lira: {why}."
        return Finding("attacks", "undecided", found, ("mend-cause" if why else "strong-attacks",))
    if report.kind == "compare" and point.canaries is None:
        return Finding("canaries", "undecided", "none were measured.", (RunAgain("compare"),))
    if report.kind == "audit" and not report.checks:
        return Finding("checks", "undecided", "the audit was not checked.", (RunAgain(),))
    return None
