"""`plot`: redraw from stored reports."""

from os import PathLike
from pathlib import Path

from privguard.errors import InputError
from privguard.files import write_files
from privguard.report.plots.style import render, styled
from privguard.report.plots.tradeoff import tradeoff_figure
from privguard.report.reading import read_report, report_file
from privguard.report.rendering import render_files
from privguard.report.updates import plots as update_plots
from privguard.report.updates.schema import UpdatesReport


def plot(*reports: str | PathLike[str], out: str | PathLike[str] | None = None) -> Path:
    """Redraw one report's plots and page in its folder, or draw several on one chart. Returns the folder."""
    if not reports:
        raise InputError("Name at least one report to plot.")
    files = [report_file(report) for report in reports]
    if len(files) == 1:
        folder, drawn = Path(out or files[0].parent), render_files(read_report(files[0]))
    else:
        names = [file.resolve().parent.name if file.name == "report.json" else file.stem for file in files]
        names = names if len(set(names)) == len(names) else [str(report) for report in reports]
        named = [(name, read_report(file)) for name, file in zip(names, files, strict=True)]
        updates = [(name, report) for name, report in named if isinstance(report, UpdatesReport)]
        others = [(name, report) for name, report in named if not isinstance(report, UpdatesReport)]
        if updates and others:
            raise InputError("Reports from updates measure something else, so they share a chart only with each other.")
        with styled():
            figure = update_plots.tradeoff_figure(updates) if updates else tradeoff_figure(others)
            drawn = {f"tradeoff.{kind}": render(figure, kind) for kind in ("png", "svg")}
        folder = Path(out or "privguard-plots")
        if (folder / "report.json").exists():
            raise InputError(f"{folder} holds a report with a chart of its own. Choose another --out.")
    write_files(folder, drawn, replace_all=False)
    return folder
