"""What a team can do about a figure that is over its limit."""

from privguard.report.schema import POPULATION, Leakage, MembershipReport, Point, fpr_key, needs_file
from privguard.verdict.findings import Finding

_SPLIT_POINTS = "split-points"
_TELLING = 0.25  # of the failing figure


def next_step(report: MembershipReport, point: Point, view: str, finding: Finding, fpr: float) -> str:
    if point.guarantee:
        return "Lower its epsilon."
    assert finding.figure
    answers = point.view(POPULATION[view])
    telling = max(_TELLING * _tpr(point.view(view), fpr), 2 * fpr)
    by_thresholds = _tpr(answers, fpr, _SPLIT_POINTS)
    if needs_file(view) and _tpr(answers, fpr) <= finding.figure.limit:
        strip = "strip or " if _SPLIT_POINTS in point.typical.attacks else ""
        steps = [f"Serve it without sharing the file (--queries-only), {strip}regularize it, or train it with DP."]
    elif by_thresholds > telling:
        steps = ["Its thresholds name members. Train it with --defense coarsen, and regularize it if need be."]
        if "Calibrated" in (point.model or report.model):
            steps.append('The steps of an isotonic calibrator name them too, so use method="sigmoid".')
        if report.artifact and report.artifact.place.suffix.lower() == ".onnx":
            steps.append("If it was coarsened, ship it as skops or as a bundle, since this ONNX file does not show it.")
    else:
        steps = ["Its answers give that away. Regularize it or train it with DP; compare shows what each costs."]
    if _tpr(point.view(view), fpr, _SPLIT_POINTS) - by_thresholds > telling:
        steps.append(
            "Its bin edges, extremes or quantiles name members. strip removes those of trees; in a Pipeline, use "
            "StandardScaler or bins at round numbers."
        )
    return " ".join(steps)


def _tpr(leakage: Leakage | None, fpr: float, attack: str | None = None) -> float:
    """Of that attack or else of the strongest, and 0 if it was not measured."""
    figures = leakage.attacks.get(attack) if leakage and attack else leakage
    tpr = figures.tpr.get(fpr_key(fpr)) if figures else None
    return tpr.value if tpr else 0
