"""ROC curves, and what epsilon buys."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from privguard.rendering.plots.style import (
    COLOURS,
    DASHES,
    GREY,
    MARKERS,
    PANEL_WIDTH,
    add_legend,
    as_number,
    as_percent,
    log_ticks,
    look,
    panels,
    set_title,
    view_panels,
    whiskers,
)
from privguard.report.metrics import Metric
from privguard.report.schema import (
    COARSE_FPR,
    FROM_FILE,
    POPULATION,
    Curve,
    Guarantee,
    MembershipReport,
    Point,
    fpr_key,
)
from privguard.report.text import printable, rate
from privguard.spec import family

_MOST_TICKS = 7


@dataclass(frozen=True)
class _Line:
    name: str
    colour: str
    dashes: str
    curve: Curve


def _every_attack(point: Point) -> dict[str, list[_Line]]:
    lines = defaultdict(list)
    labels = list(dict.fromkeys(label for _, leakage in point.views() for label in leakage.attacks))
    for view, leakage in point.views():
        for label, figures in leakage.attacks.items():
            lap, place = divmod(labels.index(label), len(COLOURS))
            if figures.roc:
                lines[view].append(_Line(label, COLOURS[place], DASHES[lap % len(DASHES)], figures.roc))
    return lines


def _strongest_attacks(points: Sequence[Point], fpr: float) -> dict[str, list[_Line]]:
    lines = defaultdict(list)
    drawn: Counter[str] = Counter()
    for point in points:
        colour, _ = look(point.defense)
        dashes = DASHES[drawn[family(point.defense)] % len(DASHES)]
        drawn[family(point.defense)] += 1
        for view, leakage in point.views():
            strongest = leakage.strongest(fpr)
            if strongest and (curve := leakage.attacks[strongest].roc):
                lines[view].append(_Line(point.defense, colour, dashes, curve))
    return lines


def roc_figure(report: MembershipReport) -> Figure | None:
    """Log-log curves of each point's strongest attack, or of every attack if there is only one point."""
    points = [point for point in report.points if not point.broken]
    lines_by_view = _every_attack(points[0]) if len(points) == 1 else _strongest_attacks(points, report.fpr)
    if not lines_by_view:
        return None
    figure, all_axes = view_panels(list(lines_by_view))
    legend: dict[str, Artist] = {}
    for axes, lines in zip(all_axes, lines_by_view.values(), strict=True):
        least = min(0.1, *(line.curve.fpr[0] for line in lines))
        for line in lines:
            width = 3.5 if line.name == "none" else 1.6
            (drawn,) = axes.plot(line.curve.fpr, line.curve.tpr, color=line.colour, ls=line.dashes, lw=width)
            legend[printable(line.name)] = drawn
        (chance,) = axes.plot([least, 1], [least, 1], color=GREY, lw=1, ls="--")
        axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1.15))
        axes.set(xlabel="Outsiders wrongly accused (FPR)", ylabel="Members found (TPR)")
        log_ticks(axes.xaxis)
        log_ticks(axes.yaxis)
    set_title(figure, "ROC of each attack" if len(points) == 1 else "ROC of the strongest attack on each defense")
    add_legend(figure, legend | {"chance": chance})
    return figure


def epsilon_figure(report: MembershipReport) -> Figure | None:
    """Utility, and measured leakage under the guarantee's ceiling, against the epsilon spent."""
    private = [(point.guarantee, point) for point in report.points if point.guarantee and not point.broken]
    if not private:
        return None
    private.sort(key=lambda pair: pair[0].epsilon)
    coarse = any(point.measured_fpr(report.fpr) == COARSE_FPR for _, point in private)
    figure, (left, right) = panels(1, 2, (2 * PANEL_WIDTH, 4.2), sharex=True)
    _draw_utility(left, private, report)
    _draw_leakage(right, private, COARSE_FPR if coarse else report.fpr)
    epsilons = [claim.epsilon for claim, _ in private]
    least, most = max(epsilons[0], 0.01) / 1.5, max(epsilons[-1], 0.01) * 1.5
    ticks = _spaced_ticks(epsilons, (most / least) ** (1 / _MOST_TICKS))
    legend: dict[str, Artist] = {}
    left.set_xscale("log")
    for axes in (left, right):
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlabel("Epsilon spent (lower is more private)")
        axes.set_xlim(least, most)
        handles, names = axes.get_legend_handles_labels()
        legend.update(zip(names, handles, strict=True))
    set_title(figure, "What the privacy budget costs and buys, with 95% intervals")
    add_legend(figure, legend)
    return figure


def _spaced_ticks(epsilons: Sequence[float], ratio: float) -> list[float]:
    """At the rising `epsilons`, but for any that is not `ratio` times the tick before it."""
    ticks: list[float] = []
    for epsilon in epsilons:
        if not ticks or epsilon >= ratio * ticks[-1]:
            ticks.append(float(f"{epsilon:.2g}"))
    return ticks


def _draw_utility(axes: Axes, private: Sequence[tuple[Guarantee, Point]], report: MembershipReport) -> None:
    curves = defaultdict(list)
    for claim, point in private:
        if utility := report.utility(point):
            curves[family(point.defense)].append((claim.epsilon, utility))
    for name, curve in curves.items():
        colour, marker = look(name)
        epsilons, utilities = zip(*curve, strict=True)
        axes.errorbar(epsilons, *whiskers(utilities), color=colour, marker=marker, label=name)
    for point in report.points:
        if point.defense == "none" and (utility := report.utility(point)) and not point.broken:
            axes.axhline(utility.value, color="black", lw=1.2, ls=":", label="no defense")
    axes.margins(y=0.1)
    metric = Metric(report.metric)
    axes.set_ylabel(metric.title)
    (as_percent if metric.in_percent else as_number)(axes.yaxis)


def _draw_leakage(axes: Axes, private: Sequence[tuple[Guarantee, Point]], fpr: float) -> None:
    """The ceiling and the measured TPRs, all at one FPR."""
    key = fpr_key(fpr)
    ceilings = [claim.ceiling[key] for claim, _ in private]
    spent = [claim.epsilon for claim, _ in private]
    axes.plot(spent, ceilings, color=GREY, marker="_", ms=14, lw=2, label="guaranteed ceiling")
    curves = defaultdict(list)
    for claim, point in private:
        for view, leakage in point.views():
            is_strongest = view != POPULATION[view] or not point.view(FROM_FILE[view])  # the file includes the answers
            if is_strongest and (tpr := leakage.tpr.get(key)):
                curves[family(point.defense), POPULATION[view]].append((claim.epsilon, tpr))
    for place, ((name, population), curve) in enumerate(curves.items()):
        index = list(FROM_FILE).index(population)
        axes.errorbar(
            [epsilon * 1.03**place for epsilon, _ in curve],  # so that the views' whiskers lie side by side
            *whiskers([tpr for _, tpr in curve], fpr / 4),
            color=look(name)[0],
            marker=MARKERS[index],
            ls=DASHES[index % len(DASHES)],
            mfc="white" if index else None,
            label=f"{name}, {population}",
        )
    axes.axhline(fpr, color=GREY, lw=1, ls="--", label="chance")
    axes.set(yscale="log", ylabel=f"Members found at {rate(fpr)} FPR")
    log_ticks(axes.yaxis, (1, 3))
