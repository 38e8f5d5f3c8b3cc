"""Holding a report to a policy. A limit passes on its confidence bound, and nothing passes on missing evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from privguard.errors import InputError, unknown
from privguard.paths import shareable
from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import MembershipReport, Point
from privguard.report.updates import UpdatePoint, UpdatesReport
from privguard.settings.policy import Policy, check_extraction_limit
from privguard.spec import same_spec
from privguard.verdict.baseline import baseline_findings
from privguard.verdict.changes import change_findings, change_remarks
from privguard.verdict.evidence import failed_checks, point_faults
from privguard.verdict.findings import Finding, Verdict
from privguard.verdict.gains import extraction_findings, gain_findings, missing_attacks, secret_findings
from privguard.verdict.guarantee import epsilon_findings
from privguard.verdict.indirect import unless_too_few_references
from privguard.verdict.leakage import coverage, evidence_remarks, leakage_findings, subgroup_remarks
from privguard.verdict.utility import utility_findings


def judge(report: AnyReport, policy: Policy) -> Verdict:
    points = chosen_points(report, policy)
    report_faults = failed_checks(report.checks)
    if isinstance(report, MembershipReport) and report.kind == "audit" and report.points[0].canaries:
        # On lopsided labels, the canaries themselves can make the references unlike the model.
        report_faults = [replace(fault, remedies=(*fault.remedies, "more-references")) for fault in report_faults]
    findings = list(report_faults)
    if isinstance(report, UpdatesReport):
        findings += missing_attacks(points, policy)
    remarks = []
    if not policy.limits_leakage:
        remarks.append("The policy sets no limit on leakage, so this says nothing of privacy.")
    elif policy.baseline and not (policy.max_tpr or policy.max_auc or policy.max_epsilon):
        remarks.append("The policy sets no limit of its own, so a model that leaks as much as the baseline passes.")
    for point in points:
        faults = point_faults(report, point, policy)
        limits = list(_limit_findings(report, point, policy))
        if report_faults or faults:
            limits = [_on_faulty_evidence(finding) for finding in limits]
        size = point.update_size if isinstance(point, UpdatePoint) else None
        findings += [replace(finding, update_size=size) for finding in (*faults, *limits)]
        if isinstance(point, Point):
            remarks += subgroup_remarks(point, policy)
    covers = "the answers and the weights, before and after each update."
    if policy.queries_only:
        covers = (
            "the answers before and after each update. The model's versions are not cleared, and must not be shared."
        )
    if isinstance(report, MembershipReport):
        covers = coverage(report, report.point(policy.defense), policy)
        remarks += evidence_remarks(report, report.point(policy.defense))
        remarks += change_remarks(report, policy) if report.kind == "audit" else ()
        if report.stopped_early and any(finding.outcome == "fail" for finding in findings):
            findings = [finding for finding in findings if finding.outcome == "fail"]
            remarks.append(_not_yet_measured(report))
    return Verdict(_subject(report, points[0].defense), tuple(findings), tuple(remarks), covers)


def chosen_points(report: AnyReport, policy: Policy) -> Sequence[AnyPoint]:
    """Those of one defense. Under updates it has one for each size, and all count unless the policy picks one."""
    check_extraction_limit(policy, isinstance(report, MembershipReport) and report.task == "language-model")
    if isinstance(report, MembershipReport):
        has_secrets = any(point.secrets or point.broken for point in report.points)
        if policy.update_size or (policy.max_gain and not has_secrets):
            raise InputError(
                f"--max-gain and --update-size are for updates reports, and this one is from {report.kind}. "
                "There, --max-gain takes a --secret."
            )
        return [report.point(policy.defense)]
    if policy.limits_membership:
        raise InputError("An updates report is gated with --max-gain, not --max-tpr, --max-auc or --baseline.")
    defenses = report.defenses()
    if policy.defense is None and len(defenses) > 1:
        raise InputError(f"This report has several defenses. Pick one with --defense: {', '.join(defenses)}.")
    defense = policy.defense or defenses[0]
    points = [point for point in report.points if same_spec(point.defense, defense)]
    if not points:
        raise unknown("point", defense, defenses)
    points = [point for point in points if policy.update_size in (None, point.update_size)]
    if not points:
        raise InputError(f"The report has no update of size {policy.update_size} under that defense.")
    return points


def _limit_findings(report: AnyReport, point: AnyPoint, policy: Policy) -> Iterator[Finding]:
    if isinstance(point, UpdatePoint):
        yield from gain_findings(point, policy)
    else:
        assert isinstance(report, MembershipReport)
        yield from leakage_findings(report, point, policy)
        yield from change_findings(report, policy) if report.kind == "audit" and not point.broken else ()
        yield from secret_findings(point, policy)
        yield from extraction_findings(point, policy)
        yield from (unless_too_few_references(one, report) for one in baseline_findings(report, point, policy))
    yield from epsilon_findings(report, point, policy)
    yield from utility_findings(report, point, policy)


def _not_yet_measured(report: MembershipReport) -> str:
    return (
        f"The audit stopped at this clear failure, with {report.references} references, so the model may leak more. "
        f"These attacks had not run: {', '.join(report.skipped)}. Audit it with no limits to measure everything."
    )


def _on_faulty_evidence(finding: Finding) -> Finding:
    """A low figure from faulty evidence must not be shown in green."""
    if finding.outcome != "pass":
        return finding
    return Finding(finding.about, "undecided", f"{finding.found}, on faulty evidence.", ("mend-cause",), finding.figure)


def _subject(report: AnyReport, defense: str) -> str:
    subject = shareable(report.model)  # format 1 holds the name as it was given
    if defense != "none":
        subject += f" with {defense}"
    if isinstance(report, UpdatesReport):
        subject += " under updates"
    return subject
