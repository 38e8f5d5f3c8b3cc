"""What a guarantee proves: an epsilon, which means nothing without its delta and its unit, and a ceiling on TPR."""

import math
from collections.abc import Iterator

from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import EXPOSED, PERSONS, POPULATION, MembershipReport, Point, exposed_count, fpr_key
from privguard.settings.policy import Policy
from privguard.verdict.findings import Figure, Finding, Limit

_ENOUGH_REFERENCES = 16  # to find the twins among the most exposed records
_EPSILON = Limit("max_epsilon", "epsilon")
_NOT_STATED = (
    "the model was trained with differential privacy, but no epsilon covers it: a search picked it, or an earlier "
    "privguard let its records decide how they are read."
)


def epsilon_findings(report: AnyReport, point: AnyPoint, policy: Policy) -> Iterator[Finding]:
    if not policy.max_epsilon:
        return
    series = report.series if isinstance(report, MembershipReport) else None
    if point.guarantee is None or point.epsilon is None:
        if series and series.alone:
            found = f"a release before it has no guarantee for a {series.alone.unit}, so together they have none."
            yield Finding(_EPSILON, "fail", found, ("new-series",))
        elif isinstance(point, Point) and point.recipe.get("privacy") and not point.broken:
            yield Finding(_EPSILON, "fail", _NOT_STATED, ("dp-again",))
        else:
            yield Finding(_EPSILON, "fail", "the model has no differential privacy guarantee.", ("dp",))
    elif _has_wrong_unit(report, point):
        found = "the guarantee is per row, and people have several rows."
        yield Finding(_EPSILON, "fail", found, ("one-row-per-person" if isinstance(point, Point) else "mend-cause",))
    else:
        spent = max(point.epsilon, point.guarantee.epsilon)
        delta = point.guarantee.delta
        over = f" over {series.releases:,} releases" if series else ""
        found = (
            f"{math.ceil(spent * 1e3) / 1e3:g} at delta {delta:g}{over}, "
            f"against a limit of {policy.max_epsilon:g} at {policy.max_delta:g}"
        )
        figure = Figure(spent, spent, spent, policy.max_epsilon)
        if spent <= policy.max_epsilon and delta <= policy.max_delta:
            yield Finding(_EPSILON, "pass", found, figure=figure, is_proved=True)
        else:
            yield Finding(_EPSILON, "fail", found, ("dp-releases" if series else "smaller-budget",), figure)


def _has_wrong_unit(report: AnyReport, point: AnyPoint) -> bool:
    if not isinstance(point, Point):
        return report.data.has_persons
    per_record = point.guarantee and point.guarantee.unit == "record"
    return bool(per_record and (point.persons or report.data.has_persons))


def ceiling_can_decide(policy: Policy) -> bool:
    """A ceiling is on the TPR of a whole population, and speaks for no other limit on membership."""
    return not (policy.max_auc or policy.max_subgroup_tpr or policy.baseline)


def ceiling(report: MembershipReport, point: Point, view: str, fpr: float) -> float:
    """The most that any attack can find there. It is infinite where no guarantee speaks for the cell.

    A guarantee is for one record, so members with a twin may all be found on top of what it allows. One that a
    measurement contradicts proves nothing.
    """
    claim = point.guarantee
    if claim is None or (POPULATION[view] == PERSONS and claim.unit == "record"):
        return math.inf
    key = fpr_key(fpr)
    cells = [cell for cell in (point.view(view), point.view(POPULATION[view]), point.typical) if cell]
    twins = max(cell.with_twins for cell in cells)
    is_picked_out = point.exposed is not None and (report.kind != "audit" or report.references >= _ENOUGH_REFERENCES)
    if POPULATION[view] == EXPOSED and not is_picked_out:  # they may all be among the most exposed
        records = point.typical.members + point.typical.non_members
        twins *= records / exposed_count(records) if records else 1
    most = claim.ceiling.get(key, math.inf) + twins
    measured = [figures.tpr.get(key) for cell in cells for figures in (cell, cell.references) if figures]
    return math.inf if any(tpr and tpr.low > most for tpr in measured) else most
