"""How grave a report's figures are: the page's first line, and the colour of each figure.

No level means safe. Only the gate passes a model.
"""

import math
from dataclasses import dataclass
from typing import Literal

from privguard.rendering.gathering import is_bound, own_policy
from privguard.rendering.prose import doubts
from privguard.report.schema import (
    CANARIES,
    COARSE_FPR,
    ERASURE,
    EXPOSED,
    FROM_FILE,
    FROM_FILES,
    PERSONS,
    POPULATION,
    TYPICAL,
    MembershipReport,
    Point,
    fpr_key,
    needs_file,
)
from privguard.report.updates import UpdatesReport
from privguard.settings.policy import Limits
from privguard.stats.estimate import Estimate
from privguard.verdict.findings import Finding, Limit, Outcome, Verdict
from privguard.verdict.gate import judge
from privguard.verdict.guarantee import ceiling

Level = Literal["high", "open", "low"]
_LEVELS: dict[Outcome, Level] = {"fail": "high", "undecided": "open", "pass": "low"}
# Where no limit is set, a leak is called large from these on.
_TIMES_GUESSING = 10
_HALF = 0.5  # of the members, at an FPR so high that ten times guessing is more
_LARGE_GAIN = 0.1


@dataclass(frozen=True)
class Headline:
    level: Level
    text: str


@dataclass(frozen=True)
class GradedCell:
    """One cell of a point's grid, at the headline FPR or else the coarse one."""

    view: str
    fpr: float
    tpr: Estimate | None
    level: Level
    is_bound: bool
    is_unread: bool  # the file may give away more than the attacks could read
    further: Estimate | None  # what the attacks find in the further targets
    limit: float | None
    ceiling: float | None


def is_gated(report: MembershipReport) -> bool:
    """Whether the audit was given limits, and so ended in a verdict."""
    options = [name for name in Limits.model_fields if name not in ("max_delta", "metric", "queries_only")]
    return report.kind == "audit" and any(report.config.get(name) for name in [*options, "policy"])


def _verdict(report: MembershipReport) -> Verdict | None:
    policy = own_policy(report)
    return judge(report, policy) if policy else None


def _against(estimate: Estimate | None, large: float) -> Level:
    if estimate and estimate.low >= large:
        return "high"
    return "low" if estimate and estimate.high < large else "open"


def _views(report: MembershipReport, point: Point) -> list[str]:
    """Those that were measured, and those whose absence a reader must see."""
    expected = {TYPICAL: True, EXPOSED: not point.canaries, PERSONS: report.data.has_persons, CANARIES: False}
    views = []
    for population, is_expected in expected.items():
        if is_expected or point.view(population) or point.view(FROM_FILE[population]):
            views += [population, FROM_FILE[population]] if report.has_file else [population]
    return views


def graded_cells(report: MembershipReport, point: Point) -> list[GradedCell]:
    verdict = _verdict(report)
    held = {
        finding.about.view: finding
        for finding in (() if verdict is None else verdict.findings)
        if isinstance(finding.about, Limit) and finding.about.measure == "tpr" and finding.figure
    }
    cells = [_graded(report, point, view, held.get(view)) for view in _views(report, point)]
    for view, _, cell in report.changes.views() if report.changes else ():
        cells.append(_graded_change(report, view, cell.tpr(report.fpr), held.get(view)))
    return cells


def _graded_change(report: MembershipReport, view: str, tpr: Estimate | None, finding: Finding | None) -> GradedCell:
    level, limit = _against(tpr, min(_TIMES_GUESSING * report.fpr, _HALF)), None
    if level == "low" and doubts(report):
        level = "open"
    if finding and finding.figure:
        level, limit = _LEVELS[finding.outcome], finding.figure.limit
    claim = report.point().guarantee
    most = claim.ceiling.get(fpr_key(report.fpr)) if claim and finding and finding.is_proved else None
    return GradedCell(view, report.fpr, tpr, level, False, False, None, limit, most)


def _graded(report: MembershipReport, point: Point, view: str, finding: Finding | None) -> GradedCell:
    leakage = point.view(view)
    own = leakage.tpr if leakage else {}
    further = leakage.references.tpr if leakage and leakage.references and report.further_targets else {}
    measured = (fpr for fpr in (report.fpr, COARSE_FPR) if own.get(fpr_key(fpr)) or further.get(fpr_key(fpr)))
    fpr = next(measured, report.fpr)
    tpr = own.get(fpr_key(fpr))
    level = _against(tpr, min(_TIMES_GUESSING * fpr, _HALF))
    is_sound = not doubts(report) and all(check.passed for check in point.checks)
    is_unread = needs_file(view) and bool(report.beyond_queries or point.unread)
    may_be_higher = not is_sound or is_unread or point.dropped or report.stopped_early or fpr != report.fpr
    if (level == "low" and may_be_higher) or (level == "high" and is_bound(report, view)):
        level = "open"
    limit = None
    if finding and finding.figure and fpr == report.fpr:
        level, limit = _LEVELS[finding.outcome], finding.figure.limit
    most = ceiling(report, point, view, fpr) if is_sound and not is_bound(report, view) else math.inf
    return GradedCell(
        view=view,
        fpr=fpr,
        tpr=tpr,
        level=level,
        is_bound=is_bound(report, view),
        is_unread=is_unread,
        further=further.get(fpr_key(fpr)),
        limit=limit,
        ceiling=most if most < 1 else None,
    )


def membership_headline(report: MembershipReport) -> Headline:
    """Of the audited model, or of the undefended one."""
    point = report.point(None if report.kind == "audit" else "none")
    subject = "This model" if report.kind == "audit" else "With no defense, this model"
    cells = graded_cells(report, point)
    verdict = _verdict(report)
    if report.stopped_early or (verdict is not None and verdict.outcome == "fail"):
        return Headline("high", "This model does not meet its limits")
    if verdict is not None and verdict.passed and any(cell.limit for cell in cells):
        return Headline("low", "The attacks stayed within the limits that are marked below")
    levels = {cell.level for cell in cells}
    large = {POPULATION[cell.view] for cell in cells if cell.level == "high"}
    if large - FROM_FILES.keys() or report.stores_rows:
        return Headline("high", f"{subject} gives away who was in its training data")
    if large:
        return Headline("high", "This release and the previous one give away who was added or removed")
    if any(check.name == ERASURE and not check.passed for check in report.checks):
        return Headline("high", "This model still shows the records that were removed")
    if "open" in levels or report.out_of_time or (verdict is not None and not verdict.passed):
        return Headline("open", f"{subject} may leak: the evidence leaves it open")
    return Headline("low", f"{subject} showed no large leak to these attacks")


def updates_headline(report: UpdatesReport) -> Headline:
    undefended = [point for point in report.points if point.defense == "none"]
    attacks = [figures for point in undefended for figures in point.attacks.values()]
    levels = {_against(figures.larger_gain, _LARGE_GAIN) for figures in attacks}
    if "high" in levels:
        return Headline("high", "With no defense, an update gives away what the model learned from")
    has_faults = any(
        point.broken or point.unread or not all(one.passed for one in point.checks) for point in undefended
    )
    if levels != {"low"} or has_faults or doubts(report):
        return Headline("open", "With no defense, an update may leak: the evidence leaves it open")
    return Headline("low", "With no defense, an update showed no large leak to these attacks")
