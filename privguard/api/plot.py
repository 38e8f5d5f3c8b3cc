"""`plot`: redraw from stored reports."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from privguard.errors import InputError
from privguard.files import BUNDLE, write_files
from privguard.paths import shareable
from privguard.rendering.folder import image_files, render_files
from privguard.rendering.plots.style import styled
from privguard.rendering.plots.tradeoff import tradeoff_figure
from privguard.rendering.updates import plots as update_plots
from privguard.report.reading import load_report, report_file
from privguard.report.schema import MembershipReport
from privguard.report.updates import UpdatesReport


def plot(*reports: str | PathLike[str], out: str | PathLike[str] | None = None) -> Path:
    """Redraw one report's plots and page, or draw several reports on one chart.

    Args:
        *reports: The path of each report's folder, or of its report.json.
        out: The folder to draw in. By default it is the report's own, or privguard-plots for several reports.

    Returns:
        The folder that holds the plots.

    Raises:
        InputError: A report cannot be read, or reports from `audit_updates` are mixed with others.

    Example:
        >>> import privguard
        >>> folder = privguard.plot("privguard-report", "privguard-audit", out="both")
        >>> chart = (folder / "tradeoff.png").read_bytes()
    """
    if not reports:
        raise InputError("Name at least one report to plot.")
    files = [report_file(report) for report in reports]
    if len(files) == 1:
        folder = Path(out or files[0].parent)
        drawn = render_files(load_report(files[0]))
    else:
        folder = Path(out or "privguard-plots")
        if (folder / "report.json").exists():
            raise InputError(f"{folder} holds a report with a chart of its own. Choose another --out.")
        drawn = _shared_chart(files)
    write_files(folder, drawn, replace_all=False)
    return folder


def _shared_chart(files: Sequence[Path]) -> dict[str, bytes]:
    """An audit goes by the name of its model's file, if no other has that name."""
    reports = list(map(load_report, files))
    names = [Path(report.artifact.path).name if report.artifact else None for report in reports]
    named = [
        (audited if audited and audited != BUNDLE and names.count(audited) == 1 else name, report)
        for audited, name, report in zip(names, _names(files), reports, strict=True)
    ]
    updates = [(name, report) for name, report in named if isinstance(report, UpdatesReport)]
    others = [(name, report) for name, report in named if isinstance(report, MembershipReport)]
    if updates and others:
        raise InputError("Reports from updates measure something else, so they share a chart only with each other.")
    with styled():
        figure = update_plots.tradeoff_figure(updates) if updates else tradeoff_figure(others)
        return image_files({"tradeoff": figure})


def _names(files: Sequence[Path]) -> list[str]:
    """For the legend: the reports' own names, or if two share one, their shareable paths, or else with numbers."""
    places = [file.resolve().parent if file.name == "report.json" else file.with_suffix("") for file in files]
    names = [place.name for place in places]
    if len(set(names)) == len(names):
        return names
    names = [shareable(place) for place in places]
    if len(set(names)) == len(names):
        return names
    return [f"{number}: {name}" for number, name in enumerate(names, 1)]
