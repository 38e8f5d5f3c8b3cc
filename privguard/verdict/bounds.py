"""Holding an estimate to a limit. It passes or fails only if its whole interval does."""

from dataclasses import replace
from typing import get_args

from privguard.report.metrics import Metric
from privguard.report.text import decimals, percents, rate
from privguard.stats.estimate import Estimate
from privguard.verdict.findings import Figure, Finding, Limit, UtilityOption
from privguard.verdict.remedies import More


def held_to(estimate: Estimate, limit: float, about: Limit, more: More, context: str = "") -> Finding:
    """`more` is the evidence that would narrow the interval. `context` follows the figure and its limit."""
    found = f"{stated(estimate, about)} against a limit of {rate(limit) if _in_percent(about) else limit}"
    if context:
        found += f", {context}"
    figure = Figure(estimate.value, estimate.low, estimate.high, limit)
    at_least = about.option in get_args(UtilityOption)
    within = [end >= limit if at_least else end <= limit for end in (estimate.low, estimate.high)]
    if all(within):
        return Finding(about, "pass", found, figure=figure)
    if not any(within):
        return Finding(about, "fail", found, ("raise-utility" if at_least else "any-defense",), figure)
    more = replace(more, growth=growth(estimate, limit))
    return Finding(about, "undecided", f"{found}. The limit lies inside the interval.", (more,), figure)


def severity(estimate: Estimate, limit: float) -> tuple[bool, float]:
    """Orders estimates under an upper limit: a failure is worst, and then the highest upper end."""
    return estimate.low > limit, estimate.high


def stated(estimate: Estimate, about: Limit) -> str:
    return percents(estimate) if _in_percent(about) else decimals(estimate)


def _in_percent(about: Limit) -> bool:
    return Metric(about.metric).in_percent if about.metric else about.measure != "auc"


def growth(estimate: Estimate, limit: float) -> float:
    """Intervals narrow with the square root of the data."""
    reach = estimate.high - estimate.value if estimate.value < limit else estimate.value - estimate.low
    return (reach / max(abs(limit - estimate.value), 1e-9)) ** 2
