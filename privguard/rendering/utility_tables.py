"""The tables on how useful the models are."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from privguard.rendering.cells import Cell, Table, metric_cell, percent_cell, spec_cell
from privguard.rendering.tables import titled
from privguard.report.metrics import CALIBRATION_ERROR, LANGUAGE_METRICS, Metric
from privguard.report.schema import MembershipReport
from privguard.report.text import percent
from privguard.stats.estimate import Estimate

_MOST_GROUPS = 6  # side by side
_SECONDARY = ("Accuracy", "Balanced accuracy")
_SHOWN = ["accuracy", "roc_auc", "average_precision", "balanced_accuracy", "recall", CALIBRATION_ERROR]
_SHOWN += ["r2", "neg_root_mean_squared_error", "neg_mean_absolute_error", *LANGUAGE_METRICS]


def _metrics(report: MembershipReport) -> list[Metric]:
    """The headline one first. report.json has a few more."""
    measured = {name for point in report.points for name in point.utility}
    return [Metric(name) for name in dict.fromkeys([report.metric, *_SHOWN]) if name in measured]


def _cells(report: MembershipReport, utility: Mapping[str, Estimate]) -> list[Cell]:
    return [metric_cell(metric, utility.get(metric.name)) for metric in _metrics(report)]


def _notes(report: MembershipReport) -> Iterator[str]:
    if report.positive_class is not None:
        yield f"Recall, at the model's own threshold, and average precision are for the class {report.positive_class}."
    if Metric(CALIBRATION_ERROR) in _metrics(report):
        yield "Calibration error is how far stated probabilities lie from the true rates, as a root mean square."
    if report.guessing is not None:
        metric = Metric(report.metric)
        yield f"Guessing has {metric.value(report.guessing)} {metric.words}."


def overall_table(report: MembershipReport) -> Table:
    rows = [[spec_cell(point.defense), *_cells(report, point.utility)] for point in report.points]
    header = ["Defense", *(metric.title for metric in _metrics(report))]
    return Table("Utility on held-out records", header, rows, tuple(_notes(report)))


def group_tables(report: MembershipReport) -> list[Table]:
    """For each --by column. With several points, first the headline metric of all of them side by side."""
    columns = dict.fromkeys(group.column for point in report.points for group in point.by_group)
    tables = [_across_points(report, column) for column in columns] if len(report.points) > 1 else []
    for point in report.points:
        for column in columns:
            rows = [
                [Cell(group.name), Cell(f"{group.records:,}"), *_cells(report, group.utility)]
                for group in point.by_group
                if group.column == column
            ]
            header = [column, "Records", *(metric.title for metric in _metrics(report))]
            tables += [Table(titled(f"Utility by {column}", report, point), header, rows)] if rows else []
    return tables


def headline_group_tables(report: MembershipReport) -> list[Table]:
    """One for each --by column, narrow enough for a terminal."""
    columns = {group.column for point in report.points for group in point.by_group}
    tables = group_tables(report)[: len(columns)]
    return [_without_columns(table, _SECONDARY) for table in tables] if len(report.points) == 1 else tables


def _without_columns(table: Table, titles: Collection[str]) -> Table:
    """The column after the records' number is the headline metric, and stays."""
    kept = [at for at, title in enumerate(table.header) if at < 3 or title not in titles]
    return replace(
        table, header=[table.header[at] for at in kept], rows=[[row[at] for at in kept] for row in table.rows]
    )


def _across_points(report: MembershipReport, column: str) -> Table:
    metric = Metric(report.metric)
    by_point = {
        point.defense: {group.name: group for group in point.by_group if group.column == column}
        for point in report.points
    }
    sizes = {name: group.records for groups in by_point.values() for name, group in groups.items()}
    names = sorted(sizes, key=lambda name: -sizes[name])
    names = names if len(names) <= _MOST_GROUPS else [*names[: _MOST_GROUPS // 2], *names[-_MOST_GROUPS // 2 :]]
    rows = [
        [spec_cell(defense), *(metric_cell(metric, groups[name].utility.get(metric.name)) for name in names)]
        for defense, groups in by_point.items()
        if groups
    ]
    notes = ("The largest and the smallest groups. report.html has them all.",) if len(sizes) > len(names) else ()
    return Table(f"{metric.title} by {column}", ["Defense", *names], rows, notes)


def fit_tables(report: MembershipReport) -> list[Table]:
    if report.task != "classification":
        return []
    rows = [
        [spec_cell(point.defense), *map(percent_cell, (point.train_accuracy, point.accuracy, point.gap))]
        for point in report.points
    ]
    note = (
        f"Always guessing the commonest class scores {percent(report.data.majority_share or 0)}. "
        "A small gap does not mean a small leak."
    )
    return [Table("Accuracy on members and on outsiders", ["Defense", "Members", "Outsiders", "Gap"], rows, (note,))]
