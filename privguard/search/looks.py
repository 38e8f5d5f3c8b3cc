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
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Look(Generic[Subject]):
    subject: Subject
    report: MembershipReport
    verdict: Verdict


def at_look(report: MembershipReport, look: int) -> MembershipReport:
    """The widened intervals are the report's own, so that a later gate comes to the same verdict."""

    def rewritten(part: Any) -> Any:
        if isinstance(part, Estimate):
            return widened(part, look, is_share=part.low >= 0 and part.high <= 1)
        if isinstance(part, BaseModel):
            return part.model_copy(update={name: rewritten(value) for name, value in part})
        if isinstance(part, dict):
            return {key: rewritten(value) for key, value in part.items()}
        return list(map(rewritten, part)) if isinstance(part, list) else part

    return report if look == 1 else report.model_copy(update={"look": look, "points": rewritten(report.points)})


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
        if verdict.passed or not policy.limits_leakage or judge(report, on_privacy).passed:
            return
