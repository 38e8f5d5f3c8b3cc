"""From a report to the files of its folder."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from privguard.files import PRIVATE, write_files
from privguard.paths import shareable_route
from privguard.rendering.gathering import without_bounds
from privguard.rendering.page import render_page
from privguard.rendering.plots.chart import chart_of
from privguard.rendering.plots.curves import epsilon_figure, roc_figure
from privguard.rendering.plots.leakage import leakage_figure
from privguard.rendering.plots.style import render, styled
from privguard.rendering.plots.tradeoff import tradeoff_figure
from privguard.rendering.rows import flat_rows
from privguard.rendering.updates import plots as update_plots
from privguard.report.reading import ARTIFACT_PLACE, AnyReport
from privguard.report.text import as_csv
from privguard.report.updates import UpdatesReport
from privguard.verdict.formats import remove_record

_IMAGE_KINDS = ("png", "svg")
REPORT_FILES = ["report.json", "report.html", "table.csv"]
REPORT_FILES += [f"{plot}.{kind}" for plot in ("tradeoff", "roc", "epsilon") for kind in _IMAGE_KINDS]


def _figures(report: AnyReport) -> Mapping[str, Figure | None]:
    if isinstance(report, UpdatesReport):
        return update_plots.figures(report)
    main = leakage_figure(report) if report.kind == "audit" else tradeoff_figure([("", report)])
    own = without_bounds(report)
    return {"tradeoff": main, "roc": roc_figure(own), "epsilon": epsilon_figure(own)}


def image_files(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    return {f"{name}.{kind}": render(figure, kind) for name, figure in figures.items() for kind in _IMAGE_KINDS}


def render_files(report: AnyReport) -> dict[str, bytes]:
    """Everything that is derived from report.json."""
    with styled():
        figures = {name: figure for name, figure in _figures(report).items() if figure}
        files = image_files(figures)
        charts = {name: chart_of(figure, files[f"{name}.svg"]) for name, figure in figures.items()}
    rows = flat_rows(report)
    header = list(dict.fromkeys(column for row in rows for column in row))
    files["table.csv"] = as_csv(header, ([row.get(column) for column in header] for row in rows))
    files["report.html"] = render_page(report, charts).encode()
    return files


def write_report(report: AnyReport, folder: str | PathLike[str], private: Mapping[str, bytes] | None = None) -> None:
    """report.json goes in last, so that it never speaks for a folder that is half written."""
    folder = Path(folder)
    files = {f"{PRIVATE}/{name}": content for name, content in (private or {}).items()}
    if artifact := report.artifact:
        report = report.model_copy(update={"artifact": artifact.seen_from(folder)})
        if shareable_route(artifact.place, folder) is None:
            files[ARTIFACT_PLACE] = os.fsencode(artifact.place)
    files |= render_files(report)
    files["report.json"] = report.model_dump_json(indent=1).encode() + b"\n"
    remove_record(folder)
    write_files(folder, files)
