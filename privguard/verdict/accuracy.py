"""The limit on accuracy."""

from collections.abc import Iterator

from privguard.report.reading import AnyPoint
from privguard.report.updates import UpdatePoint
from privguard.settings.policy import Policy
from privguard.verdict.bounds import Bound, more
from privguard.verdict.findings import Finding


def accuracy_findings(point: AnyPoint, policy: Policy) -> Iterator[Finding]:
    if not policy.min_accuracy:
        return
    bound = Bound(policy.min_accuracy, more("held-out records"), at_least=True)
    if point.accuracy:
        yield bound.finding("accuracy", point.accuracy)
    else:
        yield Finding("accuracy", "undecided", "not measured. It takes held-out records.")
    if isinstance(point, UpdatePoint) and point.accuracy_later:
        yield bound.finding("accuracy after many updates", point.accuracy_later)
