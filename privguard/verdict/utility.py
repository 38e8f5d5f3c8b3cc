"""The limits on accuracy and on any other measure of utility."""

from collections.abc import Iterator

from privguard.errors import InputError
from privguard.report.metrics import check_rises
from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import MembershipReport, Point
from privguard.report.updates import UpdatePoint
from privguard.settings.policy import Policy
from privguard.verdict.bounds import held_to
from privguard.verdict.findings import Finding, Limit, UtilityOption
from privguard.verdict.remedies import More, OtherMetric

_HELD_OUT = More("held-out records")


def utility_findings(report: AnyReport, point: AnyPoint, policy: Policy) -> Iterator[Finding]:
    if policy.min_accuracy:
        if isinstance(report, MembershipReport) and report.task in ("regression", "language-model"):
            raise InputError("A regressor or a language model has no accuracy. Use --min-utility.")
        yield from _accuracy(point, "min_accuracy", policy.min_accuracy)
    if policy.min_utility is None:
        return
    if isinstance(report, MembershipReport) and isinstance(point, Point):
        yield _metric(report, point, policy.metric or report.metric, policy.min_utility)
    elif policy.metric in (None, "accuracy"):
        yield from _accuracy(point, "min_utility", policy.min_utility)
    else:
        raise InputError("An updates report measures accuracy alone.")


def _metric(report: MembershipReport, point: Point, metric: str, limit: float) -> Finding:
    check_rises(metric)
    about = Limit("min_utility", "utility", metric=metric)
    if metric not in point.utility:
        return Finding(about, "undecided", "not measured.", (OtherMetric(report.kind, tuple(point.utility)),))
    return held_to(point.utility[metric], limit, about, _HELD_OUT)


def _accuracy(point: AnyPoint, option: UtilityOption, limit: float) -> Iterator[Finding]:
    about = Limit(option, "utility", metric="accuracy")
    if point.accuracy:
        yield held_to(point.accuracy, limit, about, _HELD_OUT)
    else:
        yield Finding(about, "undecided", "not measured.", (_HELD_OUT,))
    if isinstance(point, UpdatePoint) and point.accuracy_later:
        yield held_to(point.accuracy_later, limit, Limit(option, "later_utility", metric="accuracy"), _HELD_OUT)
