"""One run of the gate, from a stored report to its record."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.report.reading import AnyReport, load_report, report_file
from privguard.report.schema import MembershipReport, Report
from privguard.settings.policy import Policy
from privguard.verdict.artifact import UNFINISHED, check_artifact, content_hash
from privguard.verdict.baseline import check_is_earlier
from privguard.verdict.findings import Finding, Verdict
from privguard.verdict.formats import check_record_folder, record_files, withdraw_verdicts, write_verdict
from privguard.verdict.gate import judge
from privguard.verdict.record import record
from privguard.verdict.remedies import RunAgain
from privguard.verdict.stated_epsilon import as_its_bundle_states

Place = str | PathLike[str]


def run_gate(
    report: AnyReport | Place, policy: Place | None, limits: dict[str, Any], artifact: Place | None, out: Place | None
) -> Verdict:
    files = {} if out is None else record_files(Path(out))
    withdraw_verdicts(files)
    if out is not None:
        check_record_folder(Path(out))
    rules = Policy.gather(policy, limits)
    stored = None
    if not isinstance(report, Report):
        stored = report_file(report)
        check_is_earlier(rules, stored)
        report = load_report(stored)
    file = check_artifact(report, None if artifact is None else Path(artifact))
    if isinstance(report, MembershipReport) and report.artifact:
        report = as_its_bundle_states(report, Path(artifact or report.artifact.place))
    verdict = judge(report, rules)
    verdict = replace(verdict, file=file, record=record(report, rules, content_hash(stored) if stored else None))
    if stored and (stored.parent / UNFINISHED).exists():
        stale = Finding("report", "undecided", "a later run into this folder did not finish.", (RunAgain(),))
        verdict = replace(verdict, findings=(*verdict.findings, stale))
    write_verdict(verdict, files)
    return verdict
