"""Tables and their cells, for the terminal, the page and Markdown alike."""

from dataclasses import dataclass

from privguard.report.metrics import Metric
from privguard.report.text import NOT_MEASURED, interval, percent
from privguard.stats.estimate import Estimate


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""  # shown smaller and in brackets, as an interval is
    is_spec: bool = False

    def __str__(self) -> str:
        return f"{self.text} ({self.aside})" if self.aside else self.text


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: tuple[str, ...] = ()


EMPTY = Cell("")
UNMEASURED = Cell(NOT_MEASURED)
BROKEN = Cell("broken")


def spec_cell(spec: str) -> Cell:
    return Cell(spec, is_spec=True)


def percent_cell(estimate: Estimate | None) -> Cell:
    return Cell(percent(estimate.value), interval(estimate, 1, scale=100)) if estimate else UNMEASURED


def metric_cell(metric: Metric, estimate: Estimate | None) -> Cell:
    return percent_cell(estimate) if metric.in_percent else decimal_cell(estimate)


def decimal_cell(estimate: Estimate | None, digits: int = 3) -> Cell:
    return Cell(f"{estimate.value:.{digits}f}", interval(estimate, digits)) if estimate else UNMEASURED
