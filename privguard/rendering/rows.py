"""The main figures of each point, flat, for table.csv and DataFrames."""

from typing import Any

from privguard.report.reading import AnyReport
from privguard.report.schema import ADDED, POPULATION, SHORT_NAMES, MembershipReport, Point, fpr_key, needs_file
from privguard.report.updates import UpdatePoint, UpdatesReport
from privguard.stats.estimate import Estimate


def flat_rows(report: AnyReport) -> list[dict[str, Any]]:
    if isinstance(report, UpdatesReport):
        return [_update_row(point) for point in report.points]
    return [_membership_row(point, report.fpr) | _changes(report) for point in report.points]


def _changes(report: MembershipReport) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for view, _, cell in report.changes.views() if report.changes else ():
        prefix = "file_" * needs_file(view) + ("added" if POPULATION[view] == ADDED else "removed")
        row |= _flat(f"{prefix}_tpr_at_{fpr_key(report.fpr)}", cell.tpr(report.fpr))
    return row


def _membership_row(point: Point, fpr: float) -> dict[str, Any]:
    row: dict[str, Any] = {"defense": point.defense, "epsilon": point.epsilon, "broken": point.broken}
    row |= _flat("accuracy", point.accuracy)
    row |= _flat("gap", point.gap)
    for name, estimate in point.utility.items():
        row |= _flat(name, estimate)
    for secret in point.secrets:
        row |= _flat(f"gain_on_{secret.column}", secret.everyone.gain if secret.everyone else None)
    for name, estimate in point.extraction or ():
        row |= _flat(f"extracted_{name}", estimate)
    for view, leakage in point.views():
        prefix = SHORT_NAMES[view]
        row[f"{prefix}_attack"] = leakage.strongest(fpr)
        row |= _flat(f"{prefix}_auc", leakage.auc)
        for key, tpr in leakage.tpr.items():
            row |= _flat(f"{prefix}_tpr_at_{key}", tpr)
    return row


def _update_row(point: UpdatePoint) -> dict[str, Any]:
    row = {name: getattr(point, name) for name in ("defense", "update_size", "epsilon", "broken")}
    row |= _flat("accuracy", point.accuracy)
    row |= _flat("accuracy_later", point.accuracy_later)
    for attack, figures in point.attacks.items():
        row |= _flat(attack, figures.attack)
        row |= _flat(f"{attack}_baseline", figures.baseline)
        row |= _flat(f"{attack}_gain", figures.gain)
        if figures.recovered:
            row |= _flat(f"{attack}_recovered", figures.recovered)
    return row


def _flat(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """An estimate as three columns."""
    ends = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return {column: getattr(estimate, end, None) for column, end in ends.items()}
