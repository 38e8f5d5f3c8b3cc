"""One run of the gate, from a stored report to its record."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from privguard.errors import blame
from privguard.report.reading import AnyReport, load_report, report_file
from privguard.report.schema import MembershipReport, Report
from privguard.settings.policy import Policy, StoredPolicy
from privguard.verdict.artifact import UNFINISHED, bundle_folder, check_artifact, content_hash, is_export
from privguard.verdict.baseline import check_is_earlier
from privguard.verdict.findings import Finding, Record, Verdict
from privguard.verdict.formats import check_record_folder, record_files, withdraw_verdicts, write_verdict
from privguard.verdict.gate import chosen_points, judge
from privguard.verdict.record.caveats import caveats
from privguard.verdict.record.contents import record_of
from privguard.verdict.record.history import History, add_attempt, attempt_of, history_alerts
from privguard.verdict.record.limits import override_alert
from privguard.verdict.record.release_command import release_command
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
    policy_file = StoredPolicy.read(policy) if policy else None
    rules = Policy.of(policy_file.content if policy_file else {}, policy, limits)
    stored = None
    if not isinstance(report, Report):
        stored = report_file(report)
        check_is_earlier(rules, stored)
        report = load_report(stored)
    file = check_artifact(report, None if artifact is None else Path(artifact))
    statement = None
    if isinstance(report, MembershipReport) and report.artifact:
        place = Path(artifact) if artifact and not is_export(report, Path(artifact)) else report.artifact.place
        report = as_its_bundle_states(report, place)
        statement = _statement(place, any(point.guarantee for point in report.points))
    verdict = replace(judge(report, rules), file=file)
    if stored and (stored.parent / UNFINISHED).exists():
        stale = Finding("report", "undecided", "a later run into this folder did not finish.", (RunAgain(),))
        verdict = replace(verdict, findings=(*verdict.findings, stale))
    verdict = replace(verdict, command=release_command(verdict, report, rules, Path(policy) if policy else None))
    points = chosen_points(report, rules)
    record = record_of(report, points, rules, policy_file, content_hash(stored) if stored else None)
    record = replace(record, caveats=tuple(caveats(verdict, report, points, rules, statement)))
    verdict = _recorded(verdict, record, report, stored, None if out is None else Path(out))
    write_verdict(verdict, files)
    return verdict


def _statement(artifact: Path, has_guarantee: bool) -> str | None:
    """What a bundle says of its guarantee, unless that claims an epsilon which the report does not have."""
    file = bundle_folder(artifact) / "bundle.json"
    if not file.is_file():
        return None
    with blame(f"Cannot read the bundle's {file}"):
        privacy = json.loads(file.read_bytes())["privacy"]
        return privacy["text"] if has_guarantee or privacy["epsilon"] is None else None


def _recorded(verdict: Verdict, record: Record, report: AnyReport, stored: Path | None, out: Path | None) -> Verdict:
    """The attempts beside the report count wherever the record goes. This one is kept before any verdict is written."""
    attempt = attempt_of(verdict, record, report)
    history = History.of_folders(list(filter(None, [stored and stored.parent, out])))
    if out:
        add_attempt(out, attempt)
    alerts = [override_alert(override, str(record.policy_file)) for override in record.overrides]
    alerts += history_alerts(history, attempt)
    return replace(verdict, record=replace(record, earlier_attempts=history.before(attempt)), alerts=tuple(alerts))
