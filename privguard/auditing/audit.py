"""One audit, from its settings to its report."""

from os import PathLike
from pathlib import Path

from privguard.auditing.answer_checks import answer_checks
from privguard.auditing.evidence import Evidence
from privguard.auditing.from_predictions import from_predictions
from privguard.auditing.risk_table import risk_table
from privguard.auditing.routes import gather_evidence
from privguard.evaluation.description import describe
from privguard.evaluation.evaluate import Evaluation, evaluate
from privguard.files import PRIVATE, check_folder
from privguard.progress import Progress
from privguard.rendering.folder import REPORT_FILES, write_report
from privguard.rendering.prose import audit_summary
from privguard.rendering.results import MembershipResult
from privguard.report.schema import FORMAT
from privguard.report.versions import versions
from privguard.settings.audit import AuditSettings
from privguard.verdict.artifact import describe_artifact, mark_unfinished

RISK_TABLE = "risk.csv"


def run_audit(settings: AuditSettings) -> MembershipResult:
    if settings.out:
        mark_unfinished(settings.out)
        check_folder(settings.out, [*REPORT_FILES, f"{PRIVATE}/{RISK_TABLE}"])
    audited = settings.target if isinstance(settings.target, str | PathLike) else settings.predictions
    artifact = describe_artifact(Path(audited)) if audited and Path(audited).exists() else None
    with Progress(settings.progress) as progress:
        if settings.predictions:
            evidence = from_predictions(settings, settings.predictions)
        else:
            evidence = gather_evidence(settings, progress)
        progress.stage("Attacking")
        game = evidence.game
        evaluation = evaluate(
            game,
            evidence.observations,
            evidence.stack,
            evidence.suite,
            settings.fprs,
            settings.headline_fpr,
            evidence.scoring,
        )
        checks = [*answer_checks(game, evaluation, evidence.shares_weights), *evidence.checks]
    released = evidence.released
    point = evaluation.point.model_copy(update=released.point if released else None)
    report = MembershipResult(
        format=FORMAT,
        kind="audit",
        data=describe(game.dataset),
        model=evidence.name,
        backbone=evidence.origin,
        summary="",
        seed=settings.seed,
        config=settings.recorded(),
        versions=versions(),
        command=settings.command("audit", "target"),
        checks=checks,
        skipped=evidence.suite.skipped | evaluation.skipped,
        artifact=artifact,
        points=[point],
        fpr=settings.headline_fpr,
        references=len(game.member) - 1,
        route="recipe" if released else "hold-out",
        **evidence.scoring.recorded(game.dataset.labels),
        has_file=evidence.has_file,
        searched=evidence.searched,
        beyond_queries=evidence.beyond_queries,
    )
    report = report.model_copy(update={"summary": audit_summary(report)})
    if settings.out:
        write_report(report, settings.out, _private_files(evidence, evaluation, settings.headline_fpr))
    return report


def _private_files(evidence: Evidence, evaluation: Evaluation, fpr: float) -> dict[str, bytes]:
    if evaluation.strongest is None or evaluation.exposed is None:
        return {}
    columns = evidence.by if evidence.person is None else [evidence.person, *evidence.by]
    scores, real = evaluation.strongest.values[0], None
    if evidence.released:
        if evidence.released.scores is None:
            return {}
        scores, real = evidence.released.scores
    return {RISK_TABLE: risk_table(evidence.game, scores, evaluation.exposed, fpr, columns, real)}
