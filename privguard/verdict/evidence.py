"""Faults in the evidence, which keep a report from passing whatever the limits."""

from collections.abc import Sequence

from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import DP_CLAIM, Check, MembershipReport, Point
from privguard.verdict.findings import Finding

FEWEST_REFERENCES = 4


def evidence_findings(report: AnyReport, point: AnyPoint) -> list[Finding]:
    return [*failed_checks(report.checks), *point_faults(report, point)]


def failed_checks(checks: Sequence[Check]) -> list[Finding]:
    return [
        Finding(f"failed check '{check.name}'", "fail" if check.name == DP_CLAIM else "undecided", check.detail)
        for check in checks
        if not check.passed
    ]


def point_faults(report: AnyReport, point: AnyPoint) -> list[Finding]:
    faults = failed_checks(point.checks)
    if point.broken:
        faults.append(Finding("model", "undecided", f"it is broken, not private: {point.broken}. Mend its training."))
    elif isinstance(point, Point):
        assert isinstance(report, MembershipReport)
        if gap := _membership_gap(report, point):
            faults.append(gap)
    elif not point.attacks:
        faults.append(Finding("attacks", "undecided", "none ran. Leave --attack out."))
    return faults


def _membership_gap(report: MembershipReport, point: Point) -> Finding | None:
    """The first thing that a pass takes and that was not measured."""
    if report.references < FEWEST_REFERENCES:
        detail = (
            f"{report.references} behind the target. With under {FEWEST_REFERENCES}, attacks miss large leaks. "
            "Add more, each trained on half of the records."
        )
        return Finding("reference models", "undecided", detail)
    ran = point.typical.attacks_run()
    if "learned" not in ran and not {"rmia", "lira"}.issubset(ran):
        why = report.skipped.get("learned", "leave --attack out")
        detail = f"only {', '.join(ran) or 'none'} ran. A pass takes learned, or rmia and lira: {why}."
        return Finding("attacks", "undecided", detail)
    if report.kind == "compare" and point.canaries is None:
        return Finding("canaries", "undecided", "none were measured. Run compare again.")
    if report.kind == "audit" and not report.checks:
        return Finding("checks", "undecided", "the audit was not checked. Run it again.")
    return None
