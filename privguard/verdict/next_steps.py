"""What a team can do about a figure that is over its limit."""

from privguard.report.schema import POPULATION, Leakage, MembershipReport, Point, fpr_key, needs_file
from privguard.verdict.remedies import Remedy

_SPLIT_POINTS = "split-points"
_TELLING = 0.25  # of the failing figure


def next_steps(report: MembershipReport, point: Point, view: str, limit: float, fpr: float) -> tuple[Remedy, ...]:
    if point.guarantee:
        cell = point.view(view)
        return ("one-row-per-person",) if cell and cell.with_twins > limit else ("lower-epsilon",)
    answers = point.view(POPULATION[view])
    telling = max(_TELLING * _tpr(point.view(view), fpr), 2 * fpr)
    by_thresholds = _tpr(answers, fpr, _SPLIT_POINTS)
    steps: list[Remedy] = ["regularize", "dp"]
    if needs_file(view) and _tpr(answers, fpr) <= limit:
        if _SPLIT_POINTS in point.typical.attacks:
            steps.insert(0, "strip")
        steps.insert(0, "queries-only")
    elif by_thresholds > telling:
        steps = ["coarsen"]
        if "Calibrated" in (point.model or report.model):
            steps.append("sigmoid")
        if report.artifact and report.artifact.place.suffix.lower() == ".onnx":
            steps.append("other-format")
    if _tpr(point.view(view), fpr, _SPLIT_POINTS) - by_thresholds > telling:
        steps.append("round-edges")
    return tuple(steps)


def _tpr(leakage: Leakage | None, fpr: float, attack: str | None = None) -> float:
    """Of that attack or else of the strongest, and 0 if it was not measured."""
    figures = leakage.attacks.get(attack) if leakage and attack else leakage
    tpr = figures.tpr.get(fpr_key(fpr)) if figures else None
    return tpr.value if tpr else 0
