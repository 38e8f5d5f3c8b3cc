"""Looking at the evidence more than once: what a later look must pay, and whether one is worth taking."""

from collections.abc import Collection
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from privguard.report.schema import Check, MembershipReport
from privguard.stats.estimate import Estimate
from privguard.stats.looks import widened
from privguard.verdict.bounds import growth
from privguard.verdict.findings import Finding, Limit, Verdict
from privguard.verdict.remedies import GATHERED

_UTILITY = ("accuracy", "utility", "by_group")
_CLEAR_LOOK = 5  # a partial step ends the audit only if it would fail the model at this look
AnyMembership = TypeVar("AnyMembership", bound=MembershipReport)


def at_look(report: AnyMembership, look: int) -> AnyMembership:
    """With the upper ends of its leakage widened. They are the report's own, so that a later gate agrees.

    A lower low end would help it past a baseline, so those stay.
    """
    if look == 1:
        return report
    leakage = [name for name in type(report.points[0]).model_fields if name not in _UTILITY]
    return _with_wider(report, leakage, "high", look).model_copy(update={"look": look})


def of_candidate(report: AnyMembership, candidate: int) -> AnyMembership:
    """With the lower ends of its utility widened. A search measures that once for each candidate."""
    return report if candidate == 1 else _with_wider(report, _UTILITY, "low", candidate)


def wider(part: Any, end: Literal["low", "high"], look: int) -> Any:
    """Any part of a report, with that end of each of its estimates widened for that look."""
    if look == 1:
        return part
    if isinstance(part, Estimate):
        wide = widened(part, look, is_share=part.low >= 0 and part.high <= 1)
        return part.model_copy(update={end: getattr(wide, end)})
    if isinstance(part, BaseModel):
        return part.model_copy(update={name: wider(value, end, look) for name, value in part})
    if isinstance(part, dict):
        return {key: wider(value, end, look) for key, value in part.items()}
    return [wider(value, end, look) for value in part] if isinstance(part, list) else part


def _with_wider(
    report: AnyMembership, fields: Collection[str], end: Literal["low", "high"], look: int
) -> AnyMembership:
    points = [
        one.model_copy(update={name: wider(getattr(one, name), end, look) for name in fields}) for one in report.points
    ]
    return report.model_copy(update={"points": points})


def _has_failed_check(verdict: Verdict) -> bool:
    return any(isinstance(finding.about, Check) for finding in verdict.findings)


def is_clear_failure(verdict: Verdict) -> bool:
    """Whether more evidence could not save the model. Beside a failed check, the full audit must show what is wrong."""
    return not _has_failed_check(verdict) and any(map(_fails_clearly, verdict.findings))


def _fails_clearly(finding: Finding) -> bool:
    figure = finding.figure
    if finding.outcome != "fail" or not (figure and isinstance(finding.about, Limit) and finding.about.view):
        return finding.outcome == "fail"
    estimate = Estimate(value=figure.value, low=figure.low, high=figure.high)
    return widened(estimate, _CLEAR_LOOK, is_share=True).low > figure.limit


def trials_wanted(verdict: Verdict) -> float | None:
    """About how many times as many trials could decide it, or None if no number of further targets would."""
    if verdict.outcome != "undecided" or _has_failed_check(verdict):
        return None
    open_findings = [finding for finding in verdict.findings if GATHERED.intersection(finding.remedies)]
    return min(map(_growth, open_findings), default=None)


def _growth(finding: Finding) -> float:
    figure = finding.figure
    return growth(Estimate(value=figure.value, low=figure.low, high=figure.high), figure.limit) if figure else 1
