"""Holding an estimate to a limit. It passes or fails only if its whole interval does."""

from collections.abc import Callable
from dataclasses import dataclass

from privguard.report.text import decimals, percents, rate
from privguard.stats.estimate import Estimate
from privguard.verdict.findings import Figure, Finding

_MOST_GROWTH = 100

Remedy = Callable[[float], str]
"""What would decide a limit, given the factor by which the data must grow."""


def more(what: str) -> Remedy:
    return lambda growth: f"About {max(growth, 1.1):.1f} times as many {what} would decide it."


@dataclass(frozen=True)
class Bound:
    limit: float
    remedy: Remedy
    at_least: bool = False
    in_percent: bool = True

    def finding(self, name: str, estimate: Estimate, context: str = "") -> Finding:
        """`context` follows the figure and its limit."""
        if self.in_percent:
            stated = f"{percents(estimate)} against a limit of {rate(self.limit)}"
        else:
            stated = f"{decimals(estimate)} against a limit of {self.limit}"
        if context:
            stated += f", {context}"
        figure = Figure(estimate.value, estimate.low, estimate.high, self.limit)
        if self._allows(estimate.low) and self._allows(estimate.high):
            return Finding(name, "pass", stated, figure)
        if self._refuses(estimate):
            return Finding(name, "fail", stated, figure)
        detail = f"{stated}. The limit lies inside the interval. {self._advice(estimate)}"
        return Finding(name, "undecided", detail, figure)

    def severity(self, estimate: Estimate) -> tuple[bool, float]:
        """Orders estimates under an upper limit: a failure is worst, and then the highest upper end."""
        return self._refuses(estimate), estimate.high

    def _allows(self, value: float) -> bool:
        return value >= self.limit if self.at_least else value <= self.limit

    def _refuses(self, estimate: Estimate) -> bool:
        return not self._allows(estimate.low) and not self._allows(estimate.high)

    def _advice(self, estimate: Estimate) -> str:
        """Intervals narrow with the square root of the data."""
        reach = estimate.high - estimate.value if estimate.value < self.limit else estimate.value - estimate.low
        growth = (reach / max(abs(self.limit - estimate.value), 1e-9)) ** 2
        if growth >= _MOST_GROWTH:
            return "It is so near the limit that more data is unlikely to decide it."
        return self.remedy(growth)
