"""An audit's grid as bars: whom the attacker finds, and with what, against guessing and any limit or ceiling."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from privguard.rendering.headline import GradedCell, graded_cells
from privguard.rendering.plots.style import GREY, PANEL_WIDTH, add_legend, as_percent, panels, set_title
from privguard.report.schema import (
    ADDED,
    CANARIES,
    EXPOSED,
    PERSONS,
    POPULATION,
    REMOVED,
    TYPICAL,
    MembershipReport,
    needs_file,
)
from privguard.report.text import percents, rate

_WHO = {
    TYPICAL: "All members",
    EXPOSED: "The most exposed members",
    PERSONS: "People, with all their rows",
    ADDED: "Added since the previous release",
    REMOVED: "Removed since the previous release",
    CANARIES: "Upper bound, from other models",
}
_COLOURS = {"high": "#C8401A", "open": "#E69F00", "low": "#56A0D3"}
_BOUND: dict[str, Any] = {"facecolor": "white", "edgecolor": GREY, "hatch": "///"}
_BAR = 0.26  # of a row's height
_MARKS: dict[str, dict[str, Any]] = {
    "guessing": {"marker": "^", "ms": 7, "color": "black", "mfc": "white"},
    "limit": {"marker": "|", "ms": 20, "mew": 2.5, "color": "black"},
    "DP ceiling": {"marker": "|", "ms": 14, "mew": 4, "color": "#009E73"},
}


def leakage_figure(report: MembershipReport) -> Figure:
    """The scale is always 0 to 100%, so that a small leak looks small and a large one large."""
    point = report.point()
    cells = graded_cells(report, point)
    sides = {"Found by querying the model": [cell for cell in cells if not needs_file(cell.view)]}
    if report.has_file:
        sides["Found from the model's file"] = [cell for cell in cells if needs_file(cell.view)]
    rows = len(cells) // len(sides)
    figure, all_axes = panels(1, len(sides), (PANEL_WIDTH * len(sides), 1.3 + 0.9 * rows))
    legend: dict[str, Artist] = {}
    for axes, (title, side) in zip(all_axes, sides.items(), strict=True):
        for row, cell in enumerate(side):
            axes.text(0, row - _BAR, _WHO[POPULATION[cell.view]], va="baseline", size=12)
            axes.text(0, row + 1.2 * _BAR, _in_words(cell, report.fpr), va="center_baseline", color="#333333")
            legend |= _draw_bar(axes, row, cell)
        axes.set(xlim=(0, 1.005), ylim=(rows - 0.5, -0.55), yticks=[], xticks=[0, 0.25, 0.5, 0.75, 1])
        axes.set_title(title, loc="left", weight="bold")
        axes.spines["left"].set_visible(False)
        axes.grid(False)
        as_percent(axes.xaxis)
    title = f"{report.model} on {report.data.name}: members found while {rate(report.fpr)} of outsiders are accused"
    set_title(figure, title)
    add_legend(figure, legend)
    return figure


def _in_words(cell: GradedCell, headline_fpr: float) -> str:
    if cell.tpr is None:
        return "not measured in this model" if cell.further else "not measured"
    if cell.fpr != headline_fpr:
        return f"{percents(cell.tpr)}, at {rate(cell.fpr)} wrongly accused"
    if cell.is_bound:
        return f"{percents(cell.tpr)}, not this model's own"
    if cell.is_unread:
        return f"{percents(cell.tpr)}, and the file may tell more"
    if cell.tpr.low <= cell.fpr:
        return f"{percents(cell.tpr)}, not clearly above guessing"
    times = cell.tpr.value / cell.fpr
    return f"{percents(cell.tpr)}, {times:.{0 if times >= 10 else 1}f} times guessing"


def _draw_bar(axes: Axes, row: int, cell: GradedCell) -> dict[str, Artist]:
    """Returns the legend's entries."""
    legend: dict[str, Artist] = {}
    axes.barh(row, 1, _BAR, color="#F0F0F0")
    if tpr := cell.tpr:
        axes.barh(row, tpr.value, _BAR, **(_BOUND if cell.is_bound else {"color": _COLOURS[cell.level]}))
        (legend["95% interval"],) = axes.plot([tpr.low, tpr.high], [row, row], color="black", lw=1.5)
    if further := cell.further:
        axes.plot([further.low, further.high], [row - _BAR / 3] * 2, color="#332288", lw=1)
        (legend["further models"],) = axes.plot(further.value, row - _BAR / 3, "D", color="#332288", mfc="white", ms=5)
    for name, share in {"guessing": cell.fpr, "limit": cell.limit, "DP ceiling": cell.ceiling}.items():
        if share:
            lower = _BAR / 2 if name == "guessing" else 0
            (legend[name],) = axes.plot(share, row + lower, ls="none", clip_on=False, **_MARKS[name])
    return legend
