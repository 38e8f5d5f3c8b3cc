"""Weighing utility against leakage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from privguard.report.metrics import Metric
from privguard.report.reading import AnyPoint
from privguard.report.schema import FILE, MembershipReport, Point
from privguard.report.text import percent, rate
from privguard.report.updates import STREAM, UpdatePoint
from privguard.settings.policy import Policy
from privguard.stats.estimate import Estimate
from privguard.verdict.gate import judge

_UNKNOWN = Estimate(value=1.0, low=0.0, high=1.0)


@dataclass(frozen=True)
class _Candidate:
    point: AnyPoint
    leakage: Estimate
    utility: Estimate


def pareto_front(pairs: Sequence[tuple[float, float]]) -> list[int]:
    """Indices of the (leakage, utility) pairs that no other beats on both, from least leakage up."""
    front: list[int] = []
    for index in sorted(range(len(pairs)), key=lambda i: (pairs[i][0], -pairs[i][1])):
        if not front or pairs[index][1] > pairs[front[-1]][1]:
            front.append(index)
    return front


def _most_worthwhile(
    plain: _Candidate, candidates: Sequence[_Candidate], *, below: float, chance: float, guessing: float
) -> _Candidate | None:
    """The candidate whose benefit most exceeds its cost, if any does. Its leakage must be clearly `below`.

    The benefit is the share of the undefended leakage above `chance` that it removes. The cost is the share of the
    undefended utility above `guessing` that it gives up. Of those as useful as that one, the most private is taken.
    """

    def worth(candidate: _Candidate) -> float:
        removed = plain.leakage.value - max(candidate.leakage.value, chance)
        lost = max(plain.utility.value - candidate.utility.value, 0)
        benefit = removed / max(plain.leakage.value - chance, 1e-9)
        cost = lost / max(plain.utility.value - guessing, 0.01 * min(abs(guessing) or 1, 1))
        return benefit - cost

    eligible = [
        candidate
        for candidate in candidates
        if all(check.passed for check in candidate.point.checks)
        and candidate.leakage.high < below
        and candidate.utility.value > guessing
        and worth(candidate) > 0
    ]
    best = max(eligible, key=lambda candidate: (worth(candidate), candidate.point.defense), default=None)
    return _most_private(best, eligible) if best else None


def _most_private(best: _Candidate, candidates: Sequence[_Candidate]) -> _Candidate:
    """Of those whose utility lies within the best one's interval, or above it.

    Where attacks cannot tell them apart, a guarantee decides.
    """
    as_useful = [candidate for candidate in candidates if candidate.utility.value >= best.utility.low]
    least = min(as_useful, key=lambda candidate: candidate.leakage.value).leakage
    as_private = [candidate for candidate in as_useful if candidate.leakage.value <= least.high]
    return min(as_private, key=lambda one: (one.point.epsilon or math.inf, one.leakage.value, -one.utility.value))


def _membership_candidate(report: MembershipReport, point: Point, fpr: float, queries_only: bool) -> _Candidate | None:
    worst, utility = point.worst_view(fpr, queries_only), report.utility(point)
    return _Candidate(point, worst[1], utility) if worst and utility else None


def _update_candidate(point: UpdatePoint) -> _Candidate | None:
    strongest = point.strongest()
    return _Candidate(point, strongest[1], point.accuracy_later) if strongest and point.accuracy_later else None


def best_tradeoff(report: MembershipReport, queries_only: bool = False) -> tuple[str | None, str]:
    """The recommended defense, if any, and one sentence on it."""
    undefended = report.point("none")
    metric, utility = Metric(report.metric), report.utility(undefended)
    if undefended.broken:
        return None, f"The undefended model is broken ({undefended.broken}), so there is no trade-off to weigh."
    if utility is None:
        return (
            None,
            f"These records cannot show {metric.words}, so nothing can be weighed. Try another --metric.",
        )
    fpr = undefended.measured_fpr(report.fpr) or report.fpr
    worst = undefended.worst_view(fpr, queries_only)
    if worst is None:
        return None, "There are too few records to measure leakage at a low false-positive rate."
    view, leakage = worst
    plain = _Candidate(undefended, leakage, utility)
    whom = "members from the file" if view == FILE else view
    as_it_is = (
        f"an attacker finds {percent(leakage.value)} of {whom} at {rate(fpr)} FPR, "
        f"at {metric.value(utility.value)} {metric.words}"
    )
    if len(report.points) == 1:
        return None, f"With no defense, {as_it_is}."
    guessing = report.untrained_utility
    candidates = [
        candidate for point in report.points if (candidate := _membership_candidate(report, point, fpr, queries_only))
    ]
    best = _most_worthwhile(plain, candidates, below=leakage.value, chance=fpr, guessing=guessing)
    if best is None:
        return None, f"No defense tried is clearly worth its cost; with none, {as_it_is}."
    sentence = (
        f"Best trade-off: {best.point.defense} cuts the share of the most exposed records found at {rate(fpr)} FPR "
        f"from {percent(leakage.value)} to {percent(best.leakage.value)}, and takes {metric.words} from "
        f"{metric.value(utility.value)} to {metric.value(best.utility.value)}"
    )
    if best.utility.low <= guessing:
        sentence += ", which is no clear gain on guessing"
    return best.point.defense, f"{sentence}."


def best_update_tradeoff(points: Sequence[UpdatePoint]) -> str | None:
    """One sentence on `points` of one size, the undefended one first. None if there is nothing to weigh."""
    undefended, *defended = points
    plain = _update_candidate(undefended)
    if not defended or plain is None or plain.leakage.low <= 0:
        return None
    candidates = [candidate for point in defended if (candidate := _update_candidate(point))]
    best = _most_worthwhile(plain, candidates, below=plain.leakage.low, chance=0, guessing=0)
    if best is None:
        return f"At size {undefended.update_size}, no defense tried is shown to be worth its cost."
    return (
        f"Best trade-off at size {undefended.update_size}: {best.point.defense} cuts the strongest attack's gain over "
        f"guessing from {percent(plain.leakage.value)} to {percent(max(best.leakage.value, 0))}, and takes accuracy "
        f"after {STREAM} updates from {percent(plain.utility.value)} to {percent(best.utility.value)}."
    )


def best_within(report: MembershipReport, policy: Policy) -> tuple[str | None, str]:
    """The most useful point that the gate would pass, if any, and one sentence on it."""
    passing = []
    undecided = []
    for point in report.points:
        outcome = judge(report, policy.model_copy(update={"defense": point.defense})).outcome
        if outcome == "pass" and (utility := report.utility(point)):
            worst = point.worst_view(point.measured_fpr(report.fpr) or report.fpr, policy.queries_only)
            passing.append(_Candidate(point, worst[1] if worst else _UNKNOWN, utility))
        elif outcome == "undecided":
            undecided.append(point.defense)
    if passing:
        most_useful = max(passing, key=lambda candidate: candidate.utility.value)
        best, metric = _most_private(most_useful, passing), Metric(report.metric)
        which = "The most useful point that meets the limits"
        if best is not most_useful:
            which = "Of the equally useful points that best meet the limits, the most private"
        return (
            best.point.defense,
            f"{which} is {best.point.defense}, at {metric.value(best.utility.value)} {metric.words}.",
        )
    sentence = "No point is shown to meet the limits"
    if undecided:
        sentence += f"; the evidence cannot decide on {', '.join(undecided)}, and privguard gate says what would"
    return None, f"{sentence}."
