"""What a command prints of its finished report."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from privguard.rendering import changes, gathering, tables, utility_tables
from privguard.rendering.cells import Table
from privguard.rendering.prose import all_checks
from privguard.rendering.terminal import make_console, print_table
from privguard.rendering.updates import prose as update_prose
from privguard.rendering.updates.tables import headline_tables
from privguard.report.schema import Check, MembershipReport, needs_file
from privguard.report.text import printable
from privguard.report.updates import UpdatesReport

_MOST_SUBGROUPS = 5
_CROWDED = 3  # populations, which leave no room for the AUC


def print_membership(report: MembershipReport, folder: Path) -> None:
    own = gathering.without_bounds(report)
    first = own.points[0]
    populations = [view for view, _ in first.views() if not needs_file(view)]
    shown = [tables.main_table(own, with_auc=len(populations) < _CROWDED), *tables.file_tables(own)]
    shown += gathering.tables(report)
    if report.kind == "audit" and not first.broken:
        shown.append(utility_tables.overall_table(report))
        shown += [tables.attack_table(report, first)] if first.typical.attacks else []
        shown += tables.breakdown_tables(report, first, _MOST_SUBGROUPS)
    shown += [*utility_tables.headline_group_tables(report), *tables.secret_tables(report)]
    shown += [*tables.extraction_tables(report), *changes.tables(report)]
    checks = all_checks(report)
    console = make_console()
    _print_results(console, shown, checks)
    for note in gathering.notes(report):
        console.print(note)
    if report.kind == "audit" and not report.stopped_early and all(check.passed for check in checks):
        console.print(f"All {len(checks)} checks on the audit passed.")
    console.print(printable(f"The full report is {Path(folder, 'report.html')}"), soft_wrap=True)
    if report.train_command:
        console.print(printable(f"To train the pick below: {report.train_command}"), soft_wrap=True)
    console.print(printable(report.summary), style="bold")


def print_updates(report: UpdatesReport, folder: Path) -> None:
    console = make_console()
    _print_results(console, headline_tables(report), update_prose.all_checks(report))
    console.print(printable(f"The report and its plots are in {folder}"), soft_wrap=True)
    console.print(printable(report.summary), style="bold")


def _print_results(console: Console, shown: Iterable[Table], checks: Iterable[Check]) -> None:
    console.print()
    for table in shown:
        print_table(console, table)
    for check in checks:
        if not check.passed:
            console.print(printable(f"Failed check, {check.name}: {check.detail}"), style="yellow")
