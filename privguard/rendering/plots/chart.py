"""A figure as the page shows it: cut into its panels, which stand side by side or, on a phone, below each other."""

from base64 import b64encode
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import Figure

_PIXELS_PER_INCH = 96  # of CSS
_MARGIN = 3


class Box(NamedTuple):
    """In pixels, from the figure's top left corner."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str  # in base64
    width: float
    height: float
    panels: list[Box]
    legends: list[Box]


def chart_of(figure: Figure, svg: bytes) -> Chart:
    """`svg` is the figure's own, so its layout is fixed."""
    scale = _PIXELS_PER_INCH / figure.dpi

    def box(part: Artist) -> Box:
        drawn = part.get_tightbbox()
        assert drawn is not None
        drawn = drawn.padded(_MARGIN)
        return Box(*(round(scale * size) for size in (drawn.x0, figure.bbox.y1 - drawn.y1, drawn.width, drawn.height)))

    width, height = (round(scale * size, 1) for size in figure.bbox.size)
    title = " ".join(figure.get_suptitle().splitlines())
    return Chart(title, b64encode(svg).decode(), width, height, [*map(box, figure.axes)], [*map(box, figure.legends)])
