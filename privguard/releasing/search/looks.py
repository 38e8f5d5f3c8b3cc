"""Auditing candidates in turn until one passes, with intervals that pay for each further look."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from privguard.report.schema import MembershipReport
from privguard.settings.policy import Policy
from privguard.verdict.findings import Verdict
from privguard.verdict.gate import judge
from privguard.verdict.looks import of_candidate

MOST_LOOKS = 4
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Look(Generic[Subject]):
    subject: Subject
    report: MembershipReport
    verdict: Verdict


def looks(
    audit_next: Callable[[int], tuple[Subject, MembershipReport] | None], policy: Policy
) -> Iterator[Look[Subject]]:
    """It ends with a pass, or when a safer candidate could not help.

    `audit_next` is given the candidate's number from 1, and widens the intervals of its leakage for that.
    """
    on_privacy = policy.model_copy(update=dict.fromkeys(["min_accuracy", "min_utility"]))
    for number in range(1, MOST_LOOKS + 1):
        audited = audit_next(number)
        if audited is None:
            return
        subject, report = audited
        report = of_candidate(report, number)
        verdict = judge(report, policy)
        yield Look(subject, report, verdict)
        if verdict.passed or judge(report, on_privacy).passed:
            return
