"""Weighing accuracy against leakage."""

from collections.abc import Sequence

from privguard.report.schema import MembershipReport, Point, fpr_key
from privguard.report.text import percent, rate
from privguard.stats.estimate import Estimate
from privguard.verdict.limits import judge
from privguard.verdict.policy import Policy


def pareto_front(pairs: Sequence[tuple[float, float]]) -> list[int]:
    """Indices of the (leakage, accuracy) pairs that no other beats on both, from least leakage up."""
    front: list[int] = []
    for index in sorted(range(len(pairs)), key=lambda i: (pairs[i][0], -pairs[i][1])):
        if not front or pairs[index][1] > pairs[front[-1]][1]:
            front.append(index)
    return front


def worst_view(point: Point, fpr: float) -> tuple[str, Estimate] | None:
    """The most exposed set of records and its TPR, or None unless every set was measured at that FPR."""
    views = {name: leakage.tpr.get(fpr_key(fpr)) for name, leakage in point.views()}
    known = [(name, estimate) for name, estimate in views.items() if estimate]
    return max(known, key=lambda view: view[1].value) if len(known) == len(views) else None


def best_tradeoff(report: MembershipReport) -> tuple[str | None, str]:
    """The recommended defense, if any, and one sentence on it.

    It is the point that most exceeds its cost, the share of the undefended model's accuracy above guessing
    that it gives up, by its gain, the share of the undefended leakage above chance that it removes.
    """
    plain = report.point("none")
    if plain.broken or not plain.accuracy:
        return None, f"The undefended model is broken ({plain.broken}), so there is no trade-off to weigh."
    fpr = next((fpr for fpr in (report.fpr, 0.1) if worst_view(plain, fpr)), report.fpr)
    worst = worst_view(plain, fpr)
    if worst is None:
        return None, "There are too few records to measure leakage at a low false-positive rate."
    view, leak = worst
    guessing, accuracy = report.data.majority_share or 0.0, plain.accuracy.value
    undefended = (
        f"an attacker finds {percent(leak.value)} of {view} at {rate(fpr)} FPR, at {percent(accuracy)} accuracy"
    )
    if len(report.points) == 1:
        return None, f"With no defense, {undefended}."
    gains = []
    for point in report.points:
        worst = worst_view(point, fpr)
        sound = all(check.passed for check in point.checks)
        if sound and worst and point.accuracy and worst[1].high < leak.value and point.accuracy.value > guessing:
            removed = (leak.value - max(worst[1].value, fpr)) / max(leak.value - fpr, 1e-9)
            cost = (accuracy - point.accuracy.value) / max(accuracy - guessing, 0.01)
            gains.append((removed - cost, point.defense, worst[1].value, point.accuracy.value))
    if not gains or max(gains)[0] <= 0:
        return None, f"No defense tried is clearly worth its cost; with none, {undefended}."
    _, defense, left, kept = max(gains)
    accurate = report.point(defense).accuracy
    useless = ", which is no clear gain on always guessing one class" * bool(accurate and accurate.low <= guessing)
    return defense, (
        f"Best trade-off: {defense} cuts the share of the most exposed records found at {rate(fpr)} FPR from "
        f"{percent(leak.value)} to {percent(left)}, and takes accuracy from "
        f"{percent(accuracy)} to {percent(kept)}{useless}."
    )


def best_within(report: MembershipReport, policy: Policy) -> tuple[str | None, str]:
    """The most accurate point that the gate would pass, if any, and one sentence on it."""
    outcomes = {
        p.defense: judge(report, policy.model_copy(update={"defense": p.defense})).outcome for p in report.points
    }
    passing = [(p.accuracy.value, p.defense) for p in report.points if p.accuracy and outcomes[p.defense] == "pass"]
    if passing:
        accuracy, defense = max(passing)
        return (
            defense,
            f"The most accurate point that meets the limits is {defense}, at {percent(accuracy)} accuracy.",
        )
    undecided = ", ".join(defense for defense, outcome in outcomes.items() if outcome == "undecided")
    hint = f"; the evidence cannot decide on {undecided}, and privguard gate says what would" if undecided else ""
    return None, f"No point is shown to meet the limits{hint}."
