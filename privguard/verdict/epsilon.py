"""The limit on epsilon, which means nothing without its delta and its unit."""

import math
from collections.abc import Iterator

from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import Point
from privguard.settings.policy import Policy
from privguard.verdict.findings import Figure, Finding

_NOT_PRIVATE = "the model has no differential privacy guarantee. Train it with dp-sgd or dp-trees."
_NOT_STATED = (
    "the model was trained with differential privacy, but no epsilon covers it: a search picked it, or an earlier "
    "privguard let its records decide how they are read. Train it again, with train or with release --max-epsilon."
)
_PER_ROW = "the guarantee is per row, and people have several rows."
_PER_PERSON = "Train with --one-row-per-person, and name the person's column with --group."


def epsilon_findings(report: AnyReport, point: AnyPoint, policy: Policy) -> Iterator[Finding]:
    if not policy.max_epsilon:
        return
    if point.guarantee is None or point.epsilon is None:
        was_private = isinstance(point, Point) and point.recipe.get("privacy") and not point.broken
        yield Finding("epsilon", "fail", _NOT_STATED if was_private else _NOT_PRIVATE)
    elif objection := _wrong_unit(report, point):
        yield Finding("epsilon", "fail", objection)
    else:
        spent = max(point.epsilon, point.guarantee.epsilon)
        delta = point.guarantee.delta
        within = spent <= policy.max_epsilon and delta <= policy.max_delta
        stated = (
            f"{math.ceil(spent * 1e3) / 1e3:g} at delta {delta:g}, "
            f"against a limit of {policy.max_epsilon:g} at {policy.max_delta:g}"
        )
        yield Finding("epsilon", "pass" if within else "fail", stated, Figure(spent, spent, spent, policy.max_epsilon))


def _wrong_unit(report: AnyReport, point: AnyPoint) -> str | None:
    if not isinstance(point, Point):
        return _PER_ROW if report.data.has_persons else None
    per_record = point.guarantee and point.guarantee.unit == "record"
    has_persons = point.persons or report.data.has_persons
    return f"{_PER_ROW} {_PER_PERSON}" if per_record and has_persons else None
