"""The tables of a report on updates."""

import math
from collections.abc import Iterator

from privguard.rendering.cells import BROKEN, EMPTY, UNMEASURED, Cell, Table, decimal_cell, percent_cell, spec_cell
from privguard.report.text import percent, rate
from privguard.report.updates import (
    KINDS,
    STREAM,
    TOKENS,
    WEIGHT_KINDS,
    ColumnRecovery,
    Kind,
    UpdateFigures,
    UpdatePoint,
    UpdatesReport,
)
from privguard.stats.estimate import Estimate

_METRICS = {"accuracy": "accuracy", "mse": "MSE", "kl": "KL", "auc": "AUC", "missed": "share missed"}
_MOST_COLUMNS = 15
_GAIN = "Gain is the share of the strongest baseline's error that an attack removes. Brackets hold 95% intervals."


def _number(estimate: Estimate | None) -> Cell:
    if estimate is None:
        return UNMEASURED
    if estimate.low == estimate.high:
        return Cell(f"{estimate.value:g}")
    return decimal_cell(estimate, digits=4 if abs(estimate.value) < 0.1 else 3)


def _gain(gain: Estimate | None) -> Cell:
    if gain and gain.low <= 0:
        return Cell("nothing", f"max {percent(max(gain.high, 0))}")
    return percent_cell(gain)


def _gain_of_kind(point: UpdatePoint, kind: Kind) -> Cell:
    if point.broken:
        return BROKEN
    figures = point.attacks.get(kind.attack(point.update_size))
    if figures is None:
        return Cell("not run")
    is_hidden = figures.found and not (figures.gain and figures.gain.low > 0)
    return _gain(figures.recovered_gain if is_hidden else figures.gain)


def _named(point: UpdatePoint) -> list[Cell]:
    """The cells under Defense and Size."""
    return [spec_cell(point.defense), Cell(str(point.update_size))]


def main_table(report: UpdatesReport) -> Table:
    """One row per point."""
    header = ["Defense", "Size", "Accuracy", f"After {STREAM}", *(kind.title for kind in KINDS)]
    rows = []
    for point in report.points:
        later = Cell(percent(point.accuracy_later.value)) if point.accuracy_later else UNMEASURED
        gains = [_gain_of_kind(point, kind) for kind in KINDS]
        rows.append([*_named(point), percent_cell(point.accuracy), later, *gains])
    notes = [
        f"The last three columns are gains. {_GAIN}",
        "Labels and Records are label and reconstruction at size 1; above it, label-distribution and bm-gan.",
        "Where records come back though the mean error does not fall, Records is the gain in those recovered.",
        "nothing: the attack did not beat its baselines, and max is the most that it may gain.",
        f"Accuracy is the model's after one update, and then after {STREAM} updates in a row.",
    ]
    if any(figures.queries is None for point in report.points for figures in point.attacks.values()):
        notes.append("Noise with no limit on queries is averaged away, so the true answers are attacked too.")
    for point in report.points:
        if point.broken:
            notes.append(f"{point.defense} at size {point.update_size} is broken, not private: {point.broken}.")
    notes += [f"{attack} did not run: {reason}." for attack, reason in report.skipped.items()]
    return Table("What an update's answers give away", header, rows, tuple(notes))


def _recovered(figures: UpdateFigures | None) -> Cell:
    return percent_cell(figures.recovered) if figures and figures.recovered else EMPTY


def _weights(report: UpdatesReport) -> Iterator[Table]:
    if report.reads_weights:
        kinds = [*WEIGHT_KINDS, *[TOKENS] * any(TOKENS.single in point.attacks for point in report.points)]
        rows = [[*_named(point), *(_gain_of_kind(point, kind) for kind in kinds)] for point in report.points]
        notes = (
            "These are gains, for whoever receives each version of the model.",
            "Records is inversion, counted as above.",
            *dict.fromkeys(f"They may miss a leak: {point.unread}." for point in report.points if point.unread),
        )
        header = ["Defense", "Size", *(kind.title for kind in kinds)]
        yield Table("What an update's weights give away", header, rows, notes)


def _recovery(report: UpdatesReport) -> Iterator[Table]:
    rows = []
    for point in report.points:
        attacks = [point.attacks.get(kinds[1].attack(point.update_size)) for kinds in (KINDS, WEIGHT_KINDS)]
        if guessed := [figures.recovered_baseline for figures in attacks if figures and figures.recovered_baseline]:
            rows.append(
                [*_named(point), *map(_recovered, attacks), percent_cell(max(guessed, key=lambda one: one.value))]
            )
    if rows:
        notes = ("A record is recovered if its reconstruction is nearer to it than to any of 1,000 others.",)
        yield Table("Records recovered", ["Defense", "Size", "From answers", "From weights", "Baseline"], rows, notes)


def _baselines(report: UpdatesReport, size: int) -> Iterator[Table]:
    points = [point for point in report.points if point.update_size == size]
    for attack in dict.fromkeys(attack for point in points for attack in point.attacks):
        measured = {point.defense: point.attacks[attack] for point in points if attack in point.attacks}
        metric = _METRICS[next(iter(measured.values())).metric]
        rows = []
        for defense, figures in measured.items():
            for index, (baseline, comparison) in enumerate(figures.baselines.items()):
                opening = [EMPTY, EMPTY] if index else [spec_cell(defense), _number(figures.attack)]
                rows.append([*opening, Cell(baseline), _number(comparison.baseline), _number(comparison.difference)])
        header = ["Defense", f"Attack's {metric}", "Baseline", f"Its {metric}", "Difference"]
        chosen = "; ".join(f"{defense}: {figures.choice}" for defense, figures in measured.items())
        notes = ("A difference above zero favours the attack.", f"Chosen on shadow data. {chosen}.")
        yield Table(f"{attack} beside its baselines, size {size}", header, rows, notes)


def _low_fpr(report: UpdatesReport) -> Iterator[Table]:
    measured = [
        (point, name, figures.leakage)
        for point in report.points
        for name, figures in point.attacks.items()
        if figures.leakage
    ]
    if measured:
        first = measured[0][-1]
        header = ["Defense", "Size", "Attack", *(f"TPR at {rate(float(key))} FPR" for key in first.tpr)]
        rows = [
            [*_named(point), Cell(name), *map(percent_cell, leakage.tpr.values())] for point, name, leakage in measured
        ]
        yield Table("Members of an update that are found", header, rows)


def _queries(report: UpdatesReport) -> Iterator[Table]:
    def repeats(figures: UpdateFigures) -> float:
        return figures.queries or math.inf

    rows = []
    for point in report.points:
        for attack, other in point.other_queries.items():
            once, many = sorted([other, point.attacks[attack]], key=repeats)
            limit = Cell(str(many.queries or "no limit"))
            rows.append([*_named(point), Cell(attack), _gain(once.gain), limit, _gain(many.gain)])
    if rows:
        yield Table("Repeating a query", ["Defense", "Size", "Attack", "Gain, one query", "Repeats", "Gain"], rows)


def _guarantees(report: UpdatesReport) -> Iterator[Table]:
    private = [(point, point.guarantee) for point in report.points if point.guarantee]
    if not private:
        return
    _, first = private[0]
    header = ["Defense", "Size", "Delta", *(f"Epsilon, {count}" for count in first.composed), "Label ceiling"]
    rows = []
    for point, claim in private:
        epsilons = [Cell(f"{epsilon:.2f}") for epsilon in claim.composed.values()]
        ceiling = Cell(percent(claim.label_ceiling)) if claim.label_ceiling else EMPTY
        rows.append([*_named(point), Cell(f"{claim.delta:g}"), *epsilons, ceiling])
    notes = (
        "Epsilon is for a record that is in that many updates. Other updates cost it nothing.",
        "The ceiling is the label accuracy that the guarantee allows any attack.",
    )
    yield Table("What DP-SGD guarantees", header, rows, notes)


def _columns(report: UpdatesReport) -> Iterator[Table]:
    def least_gain(recovery: ColumnRecovery) -> float:
        return recovery.gain.low if recovery.gain else -math.inf

    for point in report.points:
        for attack, figures in point.attacks.items():
            ranked = sorted(figures.columns, key=least_gain, reverse=True)
            if not ranked or (least_gain(ranked[0]) <= 0 and point.defense != "none"):
                continue
            rows = [_column_row(recovery) for recovery in ranked[:_MOST_COLUMNS]]
            notes = []
            if len(ranked) > len(rows):
                notes.append(f"The {len(rows)} most exposed of {len(ranked)} columns; report.json has all.")
            title = f"Recovery per column: {attack}, size {point.update_size}, defense {point.defense}"
            yield Table(title, ["Column", "Error", "Attack", "Strongest baseline", "Gain"], rows, tuple(notes))


def _column_row(recovery: ColumnRecovery) -> list[Cell]:
    errors = [_number(recovery.attack), _number(recovery.baseline)]
    return [Cell(recovery.column), Cell(recovery.metric), *errors, _gain(recovery.gain)]


def headline_tables(report: UpdatesReport) -> list[Table]:
    return [
        main_table(report),
        *_weights(report),
        *_recovery(report),
        *_queries(report),
        *_guarantees(report),
        *_columns(report),
    ]


def tables(report: UpdatesReport) -> list[Table]:
    """The main table, and then the detail."""
    beside_baselines = [table for size in report.sizes() for table in _baselines(report, size)]
    return [*headline_tables(report), *_low_fpr(report), *beside_baselines]
