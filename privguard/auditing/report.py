"""From an audit's evidence to its report."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privguard.auditing.answer_checks import answer_checks
from privguard.auditing.evidence import Evidence
from privguard.auditing.extracted_table import extracted_table
from privguard.auditing.risk_table import risk_table
from privguard.evaluation.description import describe
from privguard.evaluation.evaluate import Evaluation, evaluate
from privguard.rendering.results import MembershipResult
from privguard.report.schema import FORMAT
from privguard.report.versions import versions
from privguard.settings.audit import AuditSettings

RISK_TABLE, EXTRACTED_TABLE = PRIVATE_TABLES = "risk.csv", "extracted.csv"


@dataclass(frozen=True, eq=False)
class Audited:
    """Its report has no summary and no artifact yet."""

    evidence: Evidence
    evaluation: Evaluation
    report: MembershipResult

    @classmethod
    def of(cls, evidence: Evidence, settings: AuditSettings) -> "Audited":
        game, scoring, released = evidence.game, evidence.scoring, evidence.released
        fpr = settings.headline_fpr
        evaluation = evaluate(game, evidence.observations, evidence.stack, evidence.suite, settings.fprs, fpr, scoring)
        dataset = game.dataset.take(np.flatnonzero(~game.canary)) if game.canaries else game.dataset
        dataset = replace(dataset, caveats=(*dataset.caveats, *evidence.caveats))
        report = MembershipResult(
            format=FORMAT,
            kind="audit",
            data=describe(dataset),
            model=evidence.name,
            backbone=evidence.origin,
            summary="",
            seed=settings.seed,
            config=settings.recorded(),
            versions=versions(),
            command=settings.command("audit", "target"),
            checks=[*answer_checks(game, evaluation, evidence.shares_weights), *evidence.checks],
            skipped=evidence.suite.skipped | evaluation.skipped,
            points=[evaluation.point.model_copy(update=released.point if released else None)],
            fpr=fpr,
            references=len(game.references),
            further_targets=len(game.further_targets),
            route="recipe" if released else "hold-out",
            **scoring.recorded(dataset.labels),
            has_file=evidence.has_file,
            searched=evidence.searched,
            beyond_queries=evidence.held.why,
            stores_rows=evidence.held.has_rows,
        )
        return cls(evidence, evaluation, evidence.together.stated_in(report) if evidence.together else report)

    def but(self, **fields: Any) -> "Audited":
        """With those of its report changed."""
        return replace(self, report=self.report.model_copy(update=fields))

    def private_files(self) -> dict[str, bytes]:
        evidence, evaluation = self.evidence, self.evaluation
        if evaluation.strongest is None or evaluation.exposed is None:
            return {}
        columns = evidence.by if evidence.person is None else [evidence.person, *evidence.by]
        scores, real = evaluation.strongest.values[0], None
        if evidence.released:
            if evidence.released.scores is None:
                return {}
            scores, real = evidence.released.scores
        files = {RISK_TABLE: risk_table(evidence.game, scores, evaluation.exposed, self.report.fpr, columns, real)}
        if evidence.decode and evaluation.extracted is not None:
            tokens = np.asarray(evidence.observations.inputs)
            files[EXTRACTED_TABLE] = extracted_table(tokens, evaluation.extracted, evidence.decode)
        return files
