"""Where a figure, its interval and its limit lie along a line."""

from collections.abc import Sequence
from dataclasses import dataclass

from privguard.verdict.findings import Figure, Finding, Limit
from privguard.verdict.record.wording import (
    guessing,
    interval_in_words,
    is_ceiling,
    is_floor,
    is_share,
    shown,
    shown_exactly,
)

_MARGIN = 0.2  # of the line, so that there is something to see beyond the limit


@dataclass(frozen=True)
class Chart:
    """Places are in percent of the line's length."""

    value: float
    low: float
    high: float
    limit: float
    guessing: float | None
    is_floor: bool  # it is what lies below the limit that fails
    limit_label: str
    interval_label: str


def chart(finding: Finding, others: Sequence[Finding]) -> Chart | None:
    """Figures of one measure share their scale, so that they can be compared by eye."""
    about, figure = finding.about, finding.figure
    if not (figure and isinstance(about, Limit)):
        return None
    alike = [other.figure for other in others if other.figure and _measure(other) == _measure(finding)]
    chance = guessing(about)
    start, end = _ends(alike, chance if about.measure == "auc" and chance else 0)
    if is_share(about) and all(other.limit < 1 for other in alike):
        end = min(end, 1)

    def place(value: float) -> float:
        return round(100 * (value - start) / (end - start), 2)

    return Chart(
        value=place(figure.value),
        low=place(figure.low),
        high=place(figure.high),
        limit=place(figure.limit),
        guessing=None if chance is None or chance > end else place(chance),
        is_floor=is_floor(about),
        limit_label=f"limit {shown_exactly(about, figure.limit)}",
        interval_label=_interval(finding, about, figure),
    )


def _measure(finding: Finding) -> tuple[str, str | None] | None:
    return (finding.about.measure, finding.about.metric) if isinstance(finding.about, Limit) else None


def _ends(figures: Sequence[Figure], origin: float) -> tuple[float, float]:
    values = [origin, *(value for figure in figures for value in (figure.low, figure.high, figure.limit))]
    start, end = min(values), max(values)
    margin = _MARGIN * (end - start) or 1
    return start - margin * (start < origin), end + margin


def _interval(finding: Finding, about: Limit, figure: Figure) -> str:
    if is_ceiling(finding):
        return f"at most {shown(about, figure.high)}, by {'the guarantee' if finding.is_proved else 'planted records'}"
    if figure.low == figure.high:
        return shown(about, figure.value)
    return interval_in_words(about, figure)
