"""Writing labels beside points without covering one another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from privguard.rendering.plots.style import fix_layout

_SIZE = 9
_MARKER = 5  # half the room that a marker takes, in points
_GAPS = (6, 14, 24, 36, 50, 68, 90, 120)
_ANGLES = np.radians([45, 135, -45, -135, 0, 180, 90, -90, 22, 158, -22, -158, 68, 112, -68, -112])


@dataclass(frozen=True)
class PointLabel:
    text: str
    x: float
    y: float
    colour: str


def place_labels(figure: Figure, labelled: Sequence[tuple[Axes, Sequence[PointLabel]]]) -> None:
    """Call last: it fixes the layout. Each label takes the nearest free spot, with a line to its point if far."""
    fix_layout(figure)
    for axes, labels in labelled:
        if labels:
            _place(axes, labels, figure.dpi / 72)


def _place(axes: Axes, labels: Sequence[PointLabel], scale: float) -> None:
    anchors = axes.transData.transform([(label.x, label.y) for label in labels])
    taken = np.hstack([anchors - _MARKER * scale, anchors + _MARKER * scale])  # boxes [x0, y0, x1, y1]
    frame = np.array(axes.get_window_extent().extents)
    directions = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (len(_GAPS), 1))
    gaps = np.repeat(_GAPS, len(_ANGLES)) * scale
    for label, anchor in zip(labels, anchors, strict=True):
        text = axes.text(0, 0, label.text, size=_SIZE, color=label.colour, ha="center", va="center", zorder=6)
        text.set_bbox({"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.5})
        half = np.array(text.get_window_extent().size) / 2 + scale
        tips = anchor + directions * gaps[:, None]
        centres = tips + half * directions / np.abs(directions).max(axis=1, keepdims=True)
        boxes = np.hstack([centres - half, centres + half])
        best = int(np.argmin(100 * (_covered(boxes, taken) + 20 * _overhang(boxes, frame)) + gaps))
        taken = np.vstack([taken, boxes[best]])
        start, tip, centre = axes.transData.inverted().transform([anchor, tips[best], centres[best]])
        text.set_position(centre)
        if gaps[best] > _GAPS[0] * scale:
            axes.plot(*zip(start, tip, strict=True), color=label.colour, lw=0.6, ls=":", scalex=False, scaley=False)


def _covered(boxes: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The area that each box shares with those that are taken."""
    sides = np.minimum(boxes[:, None, 2:], taken[:, 2:]) - np.maximum(boxes[:, None, :2], taken[:, :2])
    return np.maximum(sides, 0).prod(axis=2).sum(axis=1)


def _overhang(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """How far each box sticks out of the frame."""
    before = np.maximum(frame[:2] - boxes[:, :2], 0)
    beyond = np.maximum(boxes[:, 2:] - frame[2:], 0)
    return (before + beyond).sum(axis=1)
