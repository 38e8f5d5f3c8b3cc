"""`privguard plot`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo


def plot(
    reports: Annotated[list[Path], Argument(metavar="REPORT", help="Report folders or their report.json.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Gets the plots; by default the report's folder, or privguard-plots for several."),
    ] = None,
) -> None:
    """Redraw a report's plots and page, or draw several reports on one chart.

    Example: privguard plot mlp-report forest-report --out both
    """
    from privguard.api.plot import plot

    echo(f"The plots are in {plot(*reports, out=out)}")
