"""What a release gives away together with those before it, in words and in tables."""

from privguard.rendering.cells import UNMEASURED, Cell, Table, decimal_cell, percent_cell
from privguard.report.schema import ADDED, POPULATION, Changes, Leakage, MembershipReport, fpr_key, needs_file
from privguard.report.text import percent, rate


def _count(records: int) -> str:
    return f"{records:,} record{'s' * (records != 1)}"


def sentences(report: MembershipReport) -> list[str]:
    return [*(_on_changes(report.changes, report.fpr) if report.changes else ()), *_on_series(report)]


def _on_changes(changes: Changes, fpr: float) -> list[str]:
    said = []
    for verb, change in {"added": changes.added, "removed": changes.removed}.items():
        if change is None:
            continue
        opening = f"Since the previous release, {_count(change.records)} {'was' if change.records == 1 else 'were'}"
        answers, file = change.answers.tpr(fpr), change.file.tpr(fpr)
        if answers is None:
            said.append(f"{opening} {verb}. There are too few records to measure how many of them are found.")
            continue
        more = f", or {percent(file.value)} with both files" if file and file.value > answers.value + 0.005 else ""
        said.append(f"{opening} {verb}. Whoever can query both finds {percent(answers.value)} of such records{more}.")
    return said or ["No record was added or removed since the previous release."]


def _on_series(report: MembershipReport) -> list[str]:
    series, claim = report.series, report.point().guarantee
    if not (series and series.alone):
        return []
    together = f"an epsilon of {claim.epsilon:.2f}" if claim else "no guarantee"
    return [f"Its own epsilon is {series.alone.epsilon:.2f}, and all {series.releases:,} releases have {together}."]


def tables(report: MembershipReport) -> list[Table]:
    changes, key = report.changes, fpr_key(report.fpr)
    if changes is None:
        return []

    def tpr(leakage: Leakage | None) -> Cell:
        return percent_cell(leakage.tpr.get(key)) if leakage else UNMEASURED

    rows = [
        [
            Cell(f"{change.records:,} {'added' if POPULATION[view] == ADDED else 'removed'}"),
            Cell("both files" if needs_file(view) else "answers"),
            tpr(cell.references),
            tpr(cell.own),
            Cell((cell.references or cell.own).strongest(report.fpr) or ""),
        ]
        for view, change, cell in changes.views()
    ]
    notes = [
        f"TPR at {rate(report.fpr)} FPR among all the candidates. The references are {changes.pairs:,} pairs of models "
        "that differ by as many random records. The releases have only the records that really changed.",
    ]
    if alike := [cell.among_their_like for _, _, cell in changes.views() if cell.among_their_like]:
        most = max(filter(None, (leakage.tpr[key] for leakage in alike)), key=lambda tpr: tpr.value)
        notes.append(
            "The records that really changed are of a kind of their own, which explains the releases' figure. In "
            f"references that changed some of them, at most {percent_cell(most)} are told from the rest of that kind."
        )
    if changes.erasure:
        notes.append(
            f"This release alone tells the removed from outsiders with an AUC of {decimal_cell(changes.erasure.auc)}, "
            "where 0.5 is guessing."
        )
    header = ["Records", "From", "In references", "In the releases", "Strongest attack"]
    saved_up = [[Cell(f"{one.records:,}"), percent_cell(one.tpr)] for one in changes.saved_up]
    both = [
        Table(f"Who changed since {changes.previous}", header, rows, tuple(notes)),
        Table("If changes are saved up", ["Changes in one release", "Found in references"], saved_up),
    ]
    return [table for table in both if table.rows]
