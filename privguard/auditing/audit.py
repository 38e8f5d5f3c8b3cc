"""One audit, from its settings to its report and, given limits, its verdict."""

import time
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from privguard.auditing.from_predictions import from_predictions
from privguard.auditing.plan import Plan
from privguard.auditing.previous.audit import ChangesAudit
from privguard.auditing.previous.records import previous_members
from privguard.auditing.previous.releases import Releases
from privguard.auditing.report import PRIVATE_TABLES, Audited
from privguard.auditing.routes import choose_route
from privguard.auditing.sequential import SequentialAudit
from privguard.auditing.target import open_target
from privguard.experiment.workload import local_device
from privguard.files import PRIVATE, check_folder
from privguard.game.game import check_models
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES, write_report
from privguard.rendering.prose import audit_summary
from privguard.rendering.results import MembershipResult
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Policy, check_extraction_limit
from privguard.stats.estimate import non_members_needed
from privguard.verdict.artifact import describe_artifact, mark_unfinished
from privguard.verdict.baseline import check_is_earlier
from privguard.verdict.check import run_gate
from privguard.verdict.formats import check_record_folder


def run_audit(settings: AuditSettings) -> MembershipResult:
    """Given limits, the report has its `verdict`."""
    if settings.out:
        mark_unfinished(settings.out)
    policy = settings.limits()
    if policy and settings.out:
        check_is_earlier(policy, settings.out / "report.json")
        check_record_folder(settings.out)
    report = gather_and_report(settings, policy)
    if policy is None:
        return report
    artifact = report.artifact.place if report.artifact else None
    verdict = run_gate(settings.out or report, settings.policy, settings.given_limits(), artifact, settings.out)
    return report.with_verdict(verdict)


def gather_and_report(settings: AuditSettings, policy: Policy | None, candidate: int = 0) -> MembershipResult:
    """Evidence is gathered until the `policy` is decided. `candidate` counts from 1 those that a search has audited."""
    settings = settings.measuring_for(policy)
    if settings.out:
        mark_unfinished(settings.out)
        check_folder(settings.out, [*REPORT_FILES, *(f"{PRIVATE}/{name}" for name in PRIVATE_TABLES)])
    file = settings.target if isinstance(settings.target, str | PathLike) else settings.predictions
    artifact = describe_artifact(Path(file)) if file and Path(file).exists() else None
    with Progress(settings.progress) as progress:
        audited = _gather(settings, policy, candidate, progress).but(artifact=artifact)
    report = audited.but(summary=audit_summary(audited.report)).report
    if settings.out:
        write_report(report, settings.out, audited.private_files())
    return report


def _gather(settings: AuditSettings, policy: Policy | None, candidate: int, progress: Progress) -> Audited:
    if settings.predictions:
        return Audited.of(from_predictions(settings, settings.predictions), settings)
    check_models(settings.models, least=0)
    local_device(settings)
    deadline = time.monotonic() + settings.time
    settings = _readable_twice(settings)
    has_previous = previous_members(settings) is not None
    target = open_target(settings, progress)
    releases = Releases.open(target, settings) if has_previous else None
    check_extraction_limit(policy, target.records.is_language)
    if target.records.is_language and not policy:
        settings = settings.with_usual_models(2)
    fewest = non_members_needed(policy.fpr) if policy and policy.limits_membership else 0
    with choose_route(target, settings, fewest, progress) as route:
        if policy:
            audited = SequentialAudit(route, target, settings, policy, progress, candidate).run()
        else:
            evidence = route(Plan(settings.models))
            progress.stage("Attacking")
            audited = Audited.of(evidence, settings)
    if releases and not (audited.report.stopped_early or audited.report.point().broken):
        audited = ChangesAudit(audited, releases, settings, progress, deadline).run(policy)
    return audited.but(export=target.bundle.manifest.export if target.bundle else None)


def _readable_twice(settings: AuditSettings) -> AuditSettings:
    """Beside a previous release, the records are read again."""
    sources = {name: getattr(settings, name) for name in ("members", "non_members", "previous_members")}
    listed = {name: list(source) for name, source in sources.items() if isinstance(source, Iterator)}
    return settings if settings.previous is None else settings.model_copy(update=listed)
