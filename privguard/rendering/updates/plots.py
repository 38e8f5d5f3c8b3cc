"""Accuracy against each attack's gain, and gain against the size of the update."""

from collections.abc import Sequence
from itertools import product

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from privguard.rendering.plots.labels import place_labels
from privguard.rendering.plots.style import (
    GREY,
    MARKERS,
    add_legend,
    as_percent,
    legend_name,
    look,
    mark_unmeasured,
    panels,
    set_title,
    whiskers,
)
from privguard.rendering.plots.tradeoff import Mark, draw_marks
from privguard.report.updates import KINDS, STREAM, WEIGHT_KINDS, Kind, UpdatePoint, UpdatesReport
from privguard.spec import family
from privguard.stats.estimate import Estimate

_LINES = ("-", "--", ":", "-.")  # for the settings of one defense
CAPTIONS = {
    "tradeoff": "Accuracy after one update against each attack's gain: the share of its strongest "
    "baseline's error that it removes, or of the records missed by that baseline that it recovers, if that is more. "
    "Up and to the left is better. An attack that does no better than its "
    "baseline is drawn at zero.",
    "stream": f"Accuracy after {STREAM} updates in a row, where a defense's cost shows, against each attack's gain "
    "over guessing. Up and to the left is better.",
    "sizes": "Each attack's gain against the number of records in an update.",
}


def figures(report: UpdatesReport) -> dict[str, Figure | None]:
    streamed = any(point.accuracy_later for point in report.points)
    return {
        "tradeoff": tradeoff_figure([("", report)]),
        "stream": tradeoff_figure([("", report)], later=True) if streamed else None,
        "sizes": sizes_figure(report),
    }


def _kinds(reads_weights: bool) -> tuple[Kind, ...]:
    return (*KINDS, *WEIGHT_KINDS) if reads_weights else KINDS


def _gain(point: UpdatePoint, kind: Kind) -> Estimate | None:
    """Never below zero: doing worse than a baseline is not more private than matching it."""
    figures = point.attacks.get(kind.attack(point.update_size))
    gain = figures.larger_gain if figures else None
    if gain is None:
        return None
    return Estimate.around(max(gain.value, 0), max(gain.low, 0), max(gain.high, 0))


def tradeoff_figure(named_reports: Sequence[tuple[str, UpdatesReport]], later: bool = False) -> Figure:
    """A row for each update size and a panel for each attack. Names show if there are several reports."""
    several = len(named_reports) > 1
    points = [(name if several else "", point) for name, report in named_reports for point in report.points]
    sizes = sorted({point.update_size for _, point in points})
    kinds = _kinds(any(report.reads_weights for _, report in named_reports))
    rows = len(sizes) * len(kinds) // len(KINDS)
    figure, all_axes = panels(rows, len(KINDS), (13, 0.6 + 3.4 * rows))
    labelled = []
    legend: dict[str, Artist] = {}
    for axes, (size, kind) in zip(all_axes, product(sizes, kinds), strict=True):
        marks = []
        for source, point in points:
            gain = _gain(point, kind)
            accuracy = point.accuracy_later if later else point.accuracy
            if point.update_size == size and gain and accuracy:
                marks.append(Mark(point.defense, gain, accuracy, source))
        axes.set(title=f"{kind.attack(size)}, size {size}", xlabel="Gain over the baseline (left is safer)")
        if not marks:
            mark_unmeasured(axes)
            axes.set(xticks=[], yticks=[])
            continue
        labels, entries = draw_marks(axes, marks, 0, 0)
        labelled.append((axes, labels))
        legend |= {"baseline" if key == "chance" else key: artist for key, artist in entries.items()}
        widest = max(0.02, *(mark.leakage.high for mark in marks))
        axes.set_xlim(-0.08 * widest, 1.12 * widest)
        axes.margins(y=0.12)
        as_percent(axes.xaxis)
        axes.set_ylabel(f"Accuracy after {STREAM} updates" if later else "Accuracy after one update")
    _, first = named_reports[0]
    subject = "" if several else f"{first.model} on {first.data.name}: "
    broken = [f"{point.defense} at size {point.update_size}" for _, point in points if point.broken]
    set_title(figure, f"{subject}accuracy against what an update gives away, with 95% intervals", broken)
    if legend:
        add_legend(figure, legend)
    place_labels(figure, labelled)
    return figure


def sizes_figure(report: UpdatesReport) -> Figure | None:
    """None with a single size."""
    sizes = report.sizes()
    if len(sizes) < 2 or not any(point.attacks for point in report.points):
        return None
    kinds = _kinds(report.reads_weights)
    rows = len(kinds) // len(KINDS)
    figure, all_axes = panels(rows, len(KINDS), (13, 0.6 + 3.4 * rows))
    legend: dict[str, Artist] = {}
    for axes, kind in zip(all_axes, kinds, strict=True):
        for index, defense in enumerate(report.defenses()):
            setting = sum(family(other) == family(defense) for other in report.defenses()[:index])
            points = [point for point in report.points if point.defense == defense]
            gains = {point.update_size: gain for point in points if (gain := _gain(point, kind))}
            if gains:
                drawn = axes.errorbar(
                    list(gains),
                    *whiskers(list(gains.values())),
                    elinewidth=0.9,
                    ls=_LINES[setting % len(_LINES)],
                    mfc="white" if setting % 2 else look(defense)[0],
                    color=look(defense)[0],
                    marker="*" if defense == "none" else MARKERS[index % len(MARKERS)],
                    ms=15 if defense == "none" else 6,
                )
                legend[legend_name(defense)] = drawn.lines[0]
        source = "answers" if kind in KINDS else "weights"
        axes.set(xscale="log", title=f"{kind.title}, from the {source}", xlabel="Records in the update")
        axes.set_xticks(sizes, [str(size) for size in sizes])
        axes.minorticks_off()
        axes.axhline(0, color=GREY, lw=1, ls="--")
        as_percent(axes.yaxis)
        axes.set_ylabel("Gain over the baseline (lower is safer)")
    set_title(figure, f"{report.model} on {report.data.name}: gain by update size, with 95% intervals")
    if legend:
        add_legend(figure, legend)
    return figure
