"""Faults in the evidence, which keep a report from passing whatever the limits."""

from collections.abc import Sequence

from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import DP_CLAIM, Check, MembershipReport, Point
from privguard.verdict.findings import Finding
from privguard.verdict.remedies import More, RunAgain

FEWEST_REFERENCES = 4


def evidence_findings(report: AnyReport, point: AnyPoint) -> list[Finding]:
    return [*failed_checks(report.checks), *point_faults(report, point)]


def failed_checks(checks: Sequence[Check]) -> list[Finding]:
    return [
        Finding(check, "fail" if check.name == DP_CLAIM else "undecided", check.detail, ("mend-cause",))
        for check in checks
        if not check.passed
    ]


def point_faults(report: AnyReport, point: AnyPoint) -> list[Finding]:
    faults = failed_checks(point.checks)
    if point.broken:
        faults.append(Finding("model", "undecided", f"it is broken, not private: {point.broken}.", ("mend-training",)))
    elif isinstance(point, Point):
        assert isinstance(report, MembershipReport)
        if gap := _membership_gap(report, point):
            faults.append(gap)
    elif not point.attacks:
        faults.append(Finding("attacks", "undecided", "none ran.", ("all-attacks",)))
    return faults


def _membership_gap(report: MembershipReport, point: Point) -> Finding | None:
    """The first thing that a pass takes and that was not measured."""
    if report.references < FEWEST_REFERENCES:
        found = f"{report.references} behind the target. With under {FEWEST_REFERENCES}, attacks miss large leaks."
        return Finding("references", "undecided", found, (More("references"),))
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
