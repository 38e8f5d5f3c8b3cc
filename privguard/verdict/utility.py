"""The limits on accuracy and on any other measure of utility."""

from collections.abc import Iterator

from privguard.errors import InputError
from privguard.report.metrics import CALIBRATION_ERROR, Metric
from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import MembershipReport, Point
from privguard.report.updates import UpdatePoint
from privguard.settings.policy import Policy
from privguard.verdict.bounds import Bound, more
from privguard.verdict.findings import Finding


def utility_findings(report: AnyReport, point: AnyPoint, policy: Policy) -> Iterator[Finding]:
    if policy.min_accuracy:
        if isinstance(report, MembershipReport) and report.task == "regression":
            raise InputError("A regressor has no accuracy. Use --min-utility.")
        yield from _accuracy(point, policy.min_accuracy)
    if policy.min_utility is None:
        return
    if isinstance(report, MembershipReport) and isinstance(point, Point):
        yield _metric(report, point, Metric(policy.metric or report.metric), policy.min_utility)
    elif policy.metric in (None, "accuracy"):
        yield from _accuracy(point, policy.min_utility)
    else:
        raise InputError("An updates report measures accuracy alone.")


def _metric(report: MembershipReport, point: Point, metric: Metric, limit: float) -> Finding:
    if metric.name == CALIBRATION_ERROR:
        raise InputError("--metric must rise with utility. For calibration, use neg_brier_score.")
    if metric.name not in point.utility:
        remedy = f"Name one of {', '.join(point.utility)}, or run {report.kind} again with this scorer as --metric."
        return Finding(metric.words, "undecided", f"not measured. {remedy}")
    bound = Bound(limit, more("held-out records"), at_least=True, in_percent=metric.in_percent)
    return bound.finding(metric.words, point.utility[metric.name])


def _accuracy(point: AnyPoint, limit: float) -> Iterator[Finding]:
    bound = Bound(limit, more("held-out records"), at_least=True)
    if point.accuracy:
        yield bound.finding("accuracy", point.accuracy)
    else:
        yield Finding("accuracy", "undecided", "not measured. It takes held-out records.")
    if isinstance(point, UpdatePoint) and point.accuracy_later:
        yield bound.finding("accuracy after many updates", point.accuracy_later)
