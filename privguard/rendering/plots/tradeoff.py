"""Utility against leakage, one curve per defense."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from privguard.errors import InputError
from privguard.rendering.gathering import without_bounds
from privguard.rendering.plots.labels import PointLabel, place_labels
from privguard.rendering.plots.style import (
    DASHES,
    GREY,
    add_legend,
    as_number,
    as_percent,
    legend_name,
    log_ticks,
    look,
    mark_unmeasured,
    set_title,
    short_label,
    view_panels,
    whiskers,
)
from privguard.report.metrics import Metric
from privguard.report.schema import (
    COARSE_FPR,
    FROM_FILE,
    POPULATION,
    SHORT_NAMES,
    TYPICAL,
    Leakage,
    MembershipReport,
    fpr_key,
)
from privguard.report.text import printable, rate
from privguard.spec import family
from privguard.stats.estimate import Estimate
from privguard.verdict.tradeoff import pareto_front

_AUDITED = "audited model"
_LONGEST_LIST = 120  # letters, in the title
_FRONT: dict[str, Any] = {"color": "#F0E442", "lw": 7, "alpha": 0.55, "solid_capstyle": "round", "zorder": 1}
_CHANCE: dict[str, Any] = {"color": GREY, "lw": 1, "ls": "--", "zorder": 1}


@dataclass(frozen=True)
class Mark:
    """One point of a trade-off chart. `source` names its report where several share the chart."""

    defense: str
    leakage: Estimate
    utility: Estimate
    source: str = ""


def draw_marks(
    axes: Axes, marks: Sequence[Mark], chance: float, floor: float, front: bool = True, sources: Sequence[str] = ()
) -> tuple[list[PointLabel], dict[str, Artist]]:
    """Curves, intervals, the chance line and the Pareto front. Returns the labels and the legend's entries."""
    curves: dict[tuple[str, str], list[Mark]] = {}
    for mark in marks:
        curves.setdefault((mark.source, family(mark.defense)), []).append(mark)
    dashes = dict(zip(dict.fromkeys([*sources, *(mark.source for mark in marks)]), cycle(DASHES)))
    labels = []
    legend: dict[str, Artist] = {}
    for (source, name), curve in curves.items():
        colour, marker = look(name)
        x, x_error = whiskers([mark.leakage for mark in curve], floor)
        y, y_error = whiskers([mark.utility for mark in curve])
        axes.errorbar(x, y, y_error, x_error, fmt="none", ecolor=colour, elinewidth=0.9, alpha=0.45, zorder=2)
        face = colour if dashes[source] == "-" else "white"
        size = 15 if name == "none" else 7
        (line,) = axes.plot(x, y, color=colour, marker=marker, ms=size, mfc=face, ls=dashes[source], lw=1.6, zorder=4)
        if name == "none":
            line.set(linestyle="none", zorder=3)
        legend[printable(f"{legend_name(name)} ({source})") if source else legend_name(name)] = line
        for mark, across, up in zip(curve, x, y, strict=True):
            text = printable(source) if name == _AUDITED and source else short_label(mark.defense)
            labels.append(PointLabel(text, across, up, colour))
    pairs = [(max(mark.leakage.value, floor), mark.utility.value) for mark in marks]
    if front and len(pairs) > 1:
        x_front, y_front = zip(*(pairs[index] for index in pareto_front(pairs)), strict=True)
        axes.plot(x_front, y_front, marker="o", ms=15, mew=0, **_FRONT)
        legend["Pareto front"] = Line2D([], [], **_FRONT)
    legend["chance"] = axes.axvline(chance, **_CHANCE)
    as_percent(axes.yaxis)
    return labels, legend


@dataclass(frozen=True)
class _Measured:
    """One view of one point, before the FPR of its panel is known."""

    defense: str
    leakage: Leakage
    utility: Estimate | None
    source: str


def _by_view(reports: Sequence[tuple[str, MembershipReport]], metric: Metric) -> dict[str, list[_Measured]]:
    views: dict[str, list[_Measured]] = {view: [] for view in SHORT_NAMES}
    for name, report in reports:
        source = name if len(reports) > 1 else ""
        for point in without_bounds(report).points:
            if point.broken:
                continue
            # An audited model may well be regularized, so it is not shown as having no defense.
            defense = _AUDITED if report.kind == "audit" and point.defense == "none" else point.defense
            for view, leakage in point.views():
                views.setdefault(view, []).append(_Measured(defense, leakage, point.utility.get(metric.name), source))
    return {view: measured for view, measured in views.items() if measured or view == TYPICAL}


def _shared_metric(reports: Sequence[MembershipReport]) -> Metric:
    """The first headline metric that all of them measured."""
    measured = [{report.metric, *(name for point in report.points for name in point.utility)} for report in reports]
    shared = next((report.metric for report in reports if all(report.metric in names for names in measured)), None)
    if shared is None:
        raise InputError("These reports measure utility in different ways, so they cannot share a chart.")
    return Metric(shared)


def _shared_fpr(measured: Sequence[_Measured], headline: float) -> float:
    for fpr in (headline, 0.01):
        if all(entry.leakage.tpr.get(fpr_key(fpr)) for entry in measured):
            return fpr
    return COARSE_FPR


def _widest(measured: Sequence[_Measured], fpr: float) -> float:
    return max((tpr.high for entry in measured if (tpr := entry.leakage.tpr.get(fpr_key(fpr)))), default=1)


def tradeoff_figure(reports: Sequence[tuple[str, MembershipReport]]) -> Figure:
    """One panel for each view. Reports come with names, which show if there are several."""
    _, first = reports[0]
    datasets = list(dict.fromkeys(report.data.name for _, report in reports))
    metric = _shared_metric([report for _, report in reports])
    views = _by_view(reports, metric)
    figure, all_axes = view_panels(list(views), sharey=True)
    sources = [entry.source for entry in views[TYPICAL]]  # each keeps its look in every panel
    labelled = []
    legend: dict[str, Artist] = {}
    for axes, (view, measured) in zip(all_axes, views.items(), strict=True):
        fpr = _shared_fpr(measured, first.fpr)
        marks = [
            Mark(entry.defense, tpr, entry.utility, entry.source)
            for entry in measured
            if entry.utility and (tpr := entry.leakage.tpr.get(fpr_key(fpr)))
        ]
        # The answers and the file share a scale.
        widest = _widest([*views.get(POPULATION[view], ()), *views.get(FROM_FILE[POPULATION[view]], ())], fpr)
        axes.set(xscale="log", xlim=(fpr / 2.8, max(1.7 * widest, 4 * fpr)))
        labels, entries = draw_marks(axes, marks, fpr, fpr / 2.5, len(datasets) == 1, sources)
        labelled.append((axes, labels))
        legend |= entries
        if not metric.in_percent:
            as_number(axes.yaxis)
        axes.margins(y=0.1)
        log_ticks(axes.xaxis, (1, 3) if widest > 15 * fpr else (1, 2, 5))
        axes.set_xlabel(f"Members found at {rate(fpr)} FPR (left is safer)")
        axes.set_ylabel(f"{metric.title} (higher is better)")
        axes.tick_params(labelleft=True)
        if not marks:
            mark_unmeasured(axes)
    subject = f"{first.model} on {first.data.name}" if len(reports) == 1 else " and ".join(datasets)
    broken = [point.defense for _, report in reports for point in report.points if point.broken]
    title = f"{subject}: {metric.words} against the strongest attack, with 95% intervals"
    if dropped := [point.defense for _, report in reports for point in report.points if point.dropped]:
        names = ", ".join(dropped)
        named = names if len(names) <= _LONGEST_LIST else f"{len(dropped)} of the {len(views[TYPICAL])} points"
        title += f"\nThese met only quick attacks, so they may leak more: {named}"
    set_title(figure, title, broken)
    add_legend(figure, legend)
    place_labels(figure, labelled)
    return figure
