"""Auditing candidates in turn until one passes, with intervals that pay for each further look."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from privguard.report.schema import MembershipReport
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate
from privguard.stats.looks import widened
from privguard.verdict.findings import Verdict
from privguard.verdict.gate import judge

MOST_LOOKS = 4
_UTILITY = ("accuracy", "utility", "by_group")
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Look(Generic[Subject]):
    subject: Subject
    report: MembershipReport
    verdict: Verdict


def at_look(report: MembershipReport, look: int) -> MembershipReport:
    """The widened intervals are the report's own, so that a later gate comes to the same verdict.

    Only the end that a pass needs is moved. A lower low end of leakage would help it past a baseline.
    """

    def rewritten(part: Any, end: str) -> Any:
        if isinstance(part, Estimate):
            wide = widened(part, look, is_share=part.low >= 0 and part.high <= 1)
            return part.model_copy(update={end: getattr(wide, end)})
        if isinstance(part, BaseModel):
            update = {name: rewritten(value, "low" if name in _UTILITY else end) for name, value in part}
            return part.model_copy(update=update)
        if isinstance(part, dict):
            return {key: rewritten(value, end) for key, value in part.items()}
        return [rewritten(value, end) for value in part] if isinstance(part, list) else part

    return report if look == 1 else report.model_copy(update={"look": look, "points": rewritten(report.points, "high")})


def looks(
    audit_next: Callable[[int], tuple[Subject, MembershipReport] | None], policy: Policy
) -> Iterator[Look[Subject]]:
    """It ends with a pass, or when a safer candidate could not help. `audit_next` is given the look's number."""
    on_privacy = policy.model_copy(update=dict.fromkeys(["min_accuracy", "min_utility"]))
    for number in range(1, MOST_LOOKS + 1):
        audited = audit_next(number)
        if audited is None:
            return
        subject, report = audited
        report = at_look(report, number)
        verdict = judge(report, policy)
        yield Look(subject, report, verdict)
        if verdict.passed or judge(report, on_privacy).passed:
            return
