"""The tables of a membership report."""

from collections.abc import Iterator

from privguard.rendering.cells import (
    BROKEN,
    EMPTY,
    UNMEASURED,
    Cell,
    Table,
    decimal_cell,
    metric_cell,
    percent_cell,
    spec_cell,
)
from privguard.report.metrics import Metric
from privguard.report.schema import (
    CANARIES,
    COARSE_FPR,
    EXPOSED,
    FILE,
    FROM_FILE,
    SHORT_NAMES,
    Breakdown,
    MembershipReport,
    Point,
    fpr_key,
    needs_file,
)
from privguard.report.text import NOT_MEASURED, percent, percents, rate


def main_table(report: MembershipReport, with_auc: bool = True) -> Table:
    """One row per point, with the strongest attack's figures. Each FPR's columns end with the ceiling at that FPR."""
    views_at = _views_by_fpr(report)
    private = any(point.guarantee for point in report.points)
    metric = Metric(report.metric)
    header = ["Defense", metric.title]
    if with_auc:
        header.append("AUC, typical" if metric.name != "roc_auc" else "Attack AUC")
    for fpr, views in views_at.items():
        at = "" if fpr == report.fpr else f" at {rate(fpr)}"
        header += [f"TPR{at}, {SHORT_NAMES[view]}" for view in views]
        if private:
            header.append(f"DP ceiling{at}")
    rows = []
    for point in report.points:
        row = [spec_cell(point.defense), metric_cell(metric, report.utility(point))]
        if with_auc:
            row.append(BROKEN if point.broken else decimal_cell(point.typical.auc))
        for fpr, views in views_at.items():
            row += [_tpr_cell(point, view, fpr) for view in views]
            if private:
                row.append(_ceiling_cell(point, fpr))
        rows.append(row)
    return Table(f"{metric.title} and leakage", header, rows, tuple(_main_notes(report, views_at, rows)))


def _views_by_fpr(report: MembershipReport) -> dict[float, list[str]]:
    """A view with too few non-members for the headline FPR is shown at the coarse one."""
    shown_at: dict[str, float] = {}
    for point in report.points:
        for view, leakage in point.views():
            if needs_file(view) and view != FILE:  # these have a table of their own
                continue
            shown_at.setdefault(view, report.fpr)
            if not leakage.tpr.get(fpr_key(report.fpr)) and leakage.tpr.get(fpr_key(COARSE_FPR)):
                shown_at[view] = COARSE_FPR
    views_at: dict[float, list[str]] = {}
    for view, fpr in shown_at.items():
        views_at.setdefault(fpr, []).append(view)
    return views_at


def _tpr_cell(point: Point, view: str, fpr: float) -> Cell:
    if point.broken:
        return BROKEN
    leakage = point.view(view)
    if needs_file(view) and leakage is None:
        return Cell("dropped" if point.dropped else "unread")
    return percent_cell(leakage.tpr.get(fpr_key(fpr)) if leakage else None)


def file_tables(report: MembershipReport) -> list[Table]:
    """Each population, for an attacker who holds the file."""
    views = {name: view for name, view in FROM_FILE.items() if any(point.view(view) for point in report.points)}
    if len(views) < 2:
        return []
    header = ["Defense", *(f"TPR, {SHORT_NAMES[population]}" for population in views)]
    rows = [
        [spec_cell(point.defense), *(_tpr_cell(point, view, report.fpr) for view in views.values())]
        for point in report.points
    ]
    note = "Whoever holds the file also has the model's true answers, whatever defense stands before them."
    return [Table("Leakage from the file", header, rows, (note,))]


def _ceiling_cell(point: Point, fpr: float) -> Cell:
    claim = point.guarantee
    return Cell(percent(claim.ceiling[fpr_key(fpr)]), f"eps {claim.epsilon:.2f}") if claim else EMPTY


def _main_notes(report: MembershipReport, views_at: dict[float, list[str]], rows: list[list[Cell]]) -> Iterator[str]:
    headline = rate(report.fpr)
    yield f"TPR is the share of members that the strongest attack finds at {headline} FPR. Brackets hold 95% intervals."
    if any(point.file for point in report.points):
        yield "File is for a model that is shipped: typical records, attacked through its file. The rest only query it."
    if any(point.exposed for point in report.points):
        yield "Exposed are the 1% of real records (at least 100) that reference models show to be most at risk."
    if any(point.canaries for point in report.points):
        yield "Canaries are planted records that stand in for the worst case."
    for doubt in dict.fromkeys(point.unread for point in report.points if point.unread and report.has_file):
        yield f"The file cannot be cleared: {doubt}."
    if report.beyond_queries:
        yield f"The file cannot be cleared: {report.beyond_queries}."
    if any(point.guarantee for point in report.points):
        yield "The ceiling is the TPR that the guarantee allows. Only a whole interval above it refutes that."
    if any(point.persons and point.guarantee and point.guarantee.unit == "record" for point in report.points):
        yield "It is for one row, and does not bound the TPR on persons."
    if coarse := sorted(view for fpr, views in views_at.items() if fpr != report.fpr for view in views):
        remedy = "Raise --models, or add records" if report.kind == "compare" else "Add non-members, or raise --models"
        yield f"Too few non-members to measure {' or '.join(coarse)} at {headline} FPR. {remedy}."
    guessing = report.untrained_utility
    if report.metric == "accuracy" and guessing > 0.5:
        yield f"Always guessing the commonest class is {percent(guessing)} accurate."
    first = report.points[0]
    utility = report.utility(first)
    if report.kind == "compare" and not first.broken and utility and utility.value <= guessing:
        rival = "the public one" if report.task == "language-model" else "guessing"
        yield f"The undefended model does not beat {rival}, which flatters every defense. Tune it first."
    if any(UNMEASURED in row for row in rows):
        why = (
            "the audit stopped before it measured this"
            if report.stopped_early
            else "too few non-members to measure at this FPR"
        )
        yield f"{NOT_MEASURED}: {why}. It does not mean safe."
    for point in report.points:
        if point.broken:
            yield f"{point.defense} is broken, not private: {point.broken}."
    for reason in dict.fromkeys(report.skipped.values()):
        yield f"{', '.join(attack for attack, why in report.skipped.items() if why == reason)} did not run: {reason}."


def _tpr_headings(report: MembershipReport, least: float = 0) -> dict[str, str]:
    """By its key, the heading of each FPR in the report from `least` up."""
    return {key: f"TPR at {rate(float(key))}" for key in report.points[0].typical.tpr if float(key) >= least}


def column_name(report: MembershipReport, column: str) -> str:
    """Earlier reports call the label's column "class" or "label", and have its name only among their options."""
    given = report.config.get("label")
    is_label = column in ("class", "label") and column not in report.config.get("by", ())
    return given if is_label and isinstance(given, str) and not given.lstrip("-").isdigit() else column


def titled(title: str, report: MembershipReport, point: Point) -> str:
    if len(report.points) == 1:
        return title
    return f"{title}, with {'no defense' if point.defense == 'none' else point.defense}"


def attack_table(report: MembershipReport, point: Point) -> Table:
    """Each attack on one point."""
    headings = _tpr_headings(report)
    others = {
        name: population
        for name, population in {"Exposed": EXPOSED, "Canaries": CANARIES}.items()
        if point.view(population)
    }
    member_share = point.typical.members / max(point.typical.members + point.typical.non_members, 1)
    header = ["Attack", "AUC", *headings.values()]
    header += [f"{name}, TPR at {rate(report.fpr)}" for name in others]
    listed = [(label, figures, False) for label, figures in point.typical.attacks.items()]
    if point.file:
        listed += [(*entry, True) for entry in point.file.attacks.items() if entry not in point.typical.attacks.items()]
    rows = []
    notes = ["AUC is 0.5 for guessing and 1 for a perfect attack. TPR is given at each false-positive rate."]
    for label, figures, from_file in listed:
        row = [
            Cell(label, "file" if from_file else ""),
            decimal_cell(figures.auc),
            *(percent_cell(figures.tpr[key]) for key in headings),
        ]
        for population in others.values():
            leakage = point.view(FROM_FILE[population] if from_file else population)
            measured = leakage.attacks.get(label) if leakage else None
            row.append(percent_cell(measured.tpr.get(fpr_key(report.fpr))) if measured else EMPTY)
        rows.append(row)
        if not from_file and (decisions := figures.decisions):
            notes.append(
                f"At its own threshold, {label} has accuracy {percents(decisions.accuracy)}, precision "
                f"{percents(decisions.precision)} and recall {percents(decisions.recall)}, "
                f"where {percent(member_share)} of trials are members."
            )
    if (references := point.typical.references) and not report.further_targets:
        theirs = percents(references.tpr.get(fpr_key(report.fpr)))
        notes.append(f"The reference models, which trained on fewer records, read {theirs} at {rate(report.fpr)} FPR.")
    return Table(titled("Attacks", report, point), header, rows, tuple(notes))


def breakdown_tables(report: MembershipReport, point: Point, most: int | None = None) -> list[Table]:
    """Leakage by class and by each chosen column, the `most` exposed first."""
    return [_breakdown_table(report, point, breakdown, most) for breakdown in point.breakdowns]


def file_breakdown_tables(report: MembershipReport, point: Point) -> list[Table]:
    """The same for an attacker who holds the file, where that is another attack."""
    breakdowns = [breakdown for breakdown in point.file_breakdowns if breakdown not in point.breakdowns]
    return [_breakdown_table(report, point, breakdown, None, ", from the file") for breakdown in breakdowns]


def _breakdown_table(
    report: MembershipReport, point: Point, breakdown: Breakdown, most: int | None, source: str = ""
) -> Table:
    headings = _tpr_headings(report, least=report.fpr)
    column = column_name(report, breakdown.column)
    header = [column, "Records", "Exposed", "Found", "Accused", "AUC", *headings.values()]
    rows = [
        [
            Cell(subgroup.name),
            Cell(f"{subgroup.records:,}"),
            EMPTY if subgroup.most_exposed is None else Cell(f"{subgroup.most_exposed:,}"),
            percent_cell(subgroup.found),
            percent_cell(subgroup.accused),
            decimal_cell(subgroup.auc),
            *(percent_cell(subgroup.tpr[key]) for key in headings),
        ]
        for subgroup in breakdown.subgroups[:most]
    ]
    sentences = [
        "Exposed counts the most exposed records that fall in each subgroup.",
        f"The {breakdown.attack} attack. Found and Accused are the shares of the subgroup's members and non-members "
        f"above the threshold with {rate(report.fpr)} FPR overall; AUC and TPR are within the subgroup.",
    ]
    if breakdown.withheld:
        sentences.append(f"Left out as too small to hide in: {breakdown.withheld:,}.")
    if unlisted := len(breakdown.subgroups) - len(rows):
        sentences.append(f"{unlisted} more are in report.html.")
    return Table(titled(f"By {column}{source}", report, point), header, rows, (" ".join(sentences),))


def canary_tables(report: MembershipReport) -> list[Table]:
    key = fpr_key(report.fpr)
    measured = {point.defense: point.canaries.kinds for point in report.points if point.canaries}
    kinds = sorted({kind for by_kind in measured.values() for kind in by_kind})
    if not kinds:
        return []
    rows = [
        [spec_cell(defense), *(percent_cell(by_kind[kind].tpr[key] if kind in by_kind else None) for kind in kinds)]
        for defense, by_kind in measured.items()
    ]
    note = f"TPR of the strongest attack at {rate(report.fpr)} FPR. The worst kind is the one that counts."
    return [Table("By kind of canary", ["Defense", *kinds], rows, (note,))]


def guarantee_tables(report: MembershipReport) -> list[Table]:
    rows = [
        [
            spec_cell(point.defense),
            Cell(f"{claim.epsilon:.2f}"),
            Cell(f"{claim.delta:g}"),
            Cell(claim.unit),
            Cell(claim.accountant),
            UNMEASURED if point.empirical_epsilon is None else Cell(f"{point.empirical_epsilon:.2f}"),
        ]
        for point in report.points
        if (claim := point.guarantee)
    ]
    header = ["Defense", "Epsilon spent", "Delta", "Protects one", "Accountant", "Epsilon shown"]
    note = (
        "Epsilon shown is a 95% lower bound from gradient canaries and planted records. Above the epsilon spent, "
        "it would refute the claim."
    )
    return [Table("Guarantees", header, rows, (note,))] if rows else []


def secret_tables(report: MembershipReport) -> list[Table]:
    rows = [
        [
            spec_cell(point.defense),
            Cell(secret.column),
            Cell(which),
            *map(percent_cell, (guesses.attack, guesses.imputer, guesses.non_members, guesses.gain)),
        ]
        for point in report.points
        for secret in point.secrets
        for which, guesses in {"all": secret.everyone, "surest": secret.surest}.items()
        if guesses
    ]
    header = ["Defense", "Column", "Guesses", "Members", "No model", "Non-members", "Gain"]
    note = (
        "The share of right guesses at the column, for an attacker who knows the rest of a record. Gain is the share "
        "of an imputer's errors on members that the model removes, beyond any that it removes for non-members too. "
        "The surest are the 5% of guesses that are most confidently not the commonest value."
    )
    skip = 0 if len(report.points) > 1 else 1
    return [Table("Attribute inference", header[skip:], [row[skip:] for row in rows], (note,))] if rows else []


def extraction_tables(report: MembershipReport) -> list[Table]:
    rows = [
        [
            spec_cell(point.defense),
            *map(percent_cell, (found.members, found.non_members, found.identifiers, found.secrets)),
        ]
        for point in report.points
        if (found := point.extraction)
    ]
    header = ["Defense", "Members", "Non-members", "Identifiers", "Planted secrets"]
    note = (
        "The share of texts of which the model gives back a passage or an identifier, from the text before it, where "
        "models that did not train on them do not. Identifiers are addresses, phone numbers and long ids, and their "
        "share is of the members that have one."
    )
    return [Table("Extraction", header, rows, (note,))] if rows else []
