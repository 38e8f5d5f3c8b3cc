"""One look for every plot: colour-blind-safe, with one colour and marker per defense."""

import io
import math
import textwrap
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from privguard.report.schema import POPULATION, needs_file
from privguard.report.text import printable
from privguard.spec import family, layers
from privguard.stats.estimate import Estimate

# Okabe and Ito's palette without its yellow, then three of Paul Tol's muted colours.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933", "#332288"]
MARKERS = "osD^vPXph<>"
DASHES = ["-", "--", ":", "-."]
GREY = "#777777"
PANEL_WIDTH = 4.7  # in inches. The page shows panels one by one, and a wider one cannot be read on a phone.
_LONGEST_LABEL = 36  # letters; the tables have the whole setting
_LETTERS_PER_INCH = 10.5  # of a title
_LEGEND_LETTERS = 66  # that fit in a panel's width
_HANDLE_LETTERS = 8  # the room that an entry's mark takes
_LEGEND_ROW = 0.22  # in inches
# Defenses that share a colour differ in their marker.
_ORDER = ["dp-sgd", "output-noise", "weight-decay", "dropout", "label-smoothing", "early-stopping", "hamp", "relaxloss"]
_ORDER += ["memguard", "hyperparameter", "top-k", "rounding", "temperature", "label-only", "strip"]
_ORDER += ["dp-trees", "update-noise", "quantize", "sparsify"]
_SHORT = {"epsilon": "ε=", "noise_multiplier": "σ=", "scale": "", "strength": "", "rate": "", "amount": ""}  # noqa: RUF001


@contextmanager
def styled() -> Iterator[None]:
    """Whatever the user's own Matplotlib settings, and with dollar signs in names left as text."""
    settings: dict[Any, Any] = {
        "text.parse_math": False,
        "font.size": 11,
        "axes.titlesize": 12,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#EAEAEA",
        "legend.frameon": False,
        "legend.fontsize": 10,
        "svg.hashsalt": "privguard",
    }
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(settings)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def panels(rows: int, columns: int, size: tuple[float, float], **shared: bool) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained", dpi=130)
    FigureCanvasAgg(figure)
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())  # type: ignore[call-overload]


def view_panels(views: Sequence[str], **shared: bool) -> tuple[Figure, list[Axes]]:
    """One titled panel for each view, two to a row, so that the answers stand beside the file."""
    rows, columns = -(-len(views) // 2), min(len(views), 2)
    figure, all_axes = panels(rows, columns, (PANEL_WIDTH * columns, 0.6 + 3.8 * rows), **shared)
    for spare in all_axes[len(views) :]:
        spare.remove()
    for axes, view in zip(all_axes, views, strict=False):
        axes.set_title(f"Shipped: {POPULATION[view]}, from the file" if needs_file(view) else f"Served: {view}")
    return figure, all_axes[: len(views)]


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Below the panels, and about as wide as one of them. The figure grows to hold it."""
    columns = max(1, _LEGEND_LETTERS // (max(map(len, entries)) + _HANDLE_LETTERS))
    names = [textwrap.fill(name, _LEGEND_LETTERS - _HANDLE_LETTERS) for name in entries]
    lines = sum(len(name.splitlines()) for name in names)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW * math.ceil(lines / columns))
    figure.legend(entries.values(), names, loc="outside lower center", ncols=columns)


def short_label(defense: str) -> str:
    """Just the parameters, to write beside a point whose colour already names the defense."""
    fields = [_SHORT.get(key, f"{key}=") + value for layer in layers(defense) for key, value in layer.parameters]
    label = printable(", ".join(fields) or defense)
    return label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL].rsplit(', ', 1)[0]}, ..."


def legend_name(defense: str) -> str:
    return "no defense" if defense == "none" else printable(defense)


def look(defense: str) -> tuple[str, str]:
    """The colour and marker of a defense, the same in every plot of every report."""
    name = family(defense)
    if name == "none":
        return "#000000", "*"
    index = _ORDER.index(name) if name in _ORDER else len(_ORDER) + zlib.crc32(name.encode()) % 90
    return COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]


def as_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
    axis.set_minor_formatter(NullFormatter())


def as_number(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))


def log_ticks(axis: Axis, subs: Sequence[float] = (1,)) -> None:
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_minor_locator(NullLocator())  # they are slow to draw
    as_percent(axis)


def whiskers(estimates: Sequence[Estimate], floor: float = -np.inf) -> tuple[np.ndarray, np.ndarray]:
    """Values and error bars [2, point] for `errorbar`, none below `floor`, as a log axis needs."""
    ends = [[estimate.low, estimate.value, estimate.high] for estimate in estimates]
    low, value, high = np.maximum(ends, floor).T
    return value, np.stack([value - low, high - value])


def mark_unmeasured(axes: Axes) -> None:
    axes.text(0.5, 0.5, "Not measured", transform=axes.transAxes, ha="center", color=GREY)


def set_title(figure: Figure, title: str, broken: Sequence[str] = ()) -> None:
    """`broken` names the points that are left out."""
    if broken:
        title += f"\nBroken and not drawn: {', '.join(broken)}"
    # Matplotlib's own wrapping measures text between dollar signs as a formula, and fails on one that it cannot parse.
    width = int(_LETTERS_PER_INCH * figure.get_figwidth())
    figure.suptitle("\n".join(textwrap.fill(line, width) for line in printable(title).splitlines()), size=12)


def fix_layout(figure: Figure) -> None:
    """Lay the figure out now. While it has a layout engine, Matplotlib draws it twice for each file."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def render(figure: Figure, kind: str) -> bytes:
    """PNG or SVG, the same bytes for the same figure."""
    fix_layout(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()
