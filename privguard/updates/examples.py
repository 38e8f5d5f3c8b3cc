"""Real records beside their reconstructions. These files belong under private/ alone."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from privguard.data import Categorical, Date, Encoder, Text
from privguard.rendering.plots.style import render, styled
from privguard.report.text import printable

_ACROSS = 12
_GROUPS = 2  # updates of several records in one picture


def example_file(attack: str, defense: str, examples: Mapping[str, np.ndarray], encoder: Encoder) -> dict[str, bytes]:
    """A grid of images, or a table. `examples` are [update, size, feature], with "real" among them."""
    size = examples["real"].shape[1]
    stem = f"{attack}-size-{size}-{re.sub(r'[^a-z0-9.]+', '-', defense.lower())}"
    if encoder.image_shape:
        title = f"{attack}, update of {size}, " + ("no defense" if defense == "none" else defense)
        return {f"{stem}.png": _grid(title, examples, encoder.image_shape)}
    return {f"{stem}.csv": _table(examples, encoder)}


def _grid(title: str, examples: Mapping[str, np.ndarray], shape: tuple[int, int, int]) -> bytes:
    real = examples["real"]
    if real.shape[1] == 1:
        rows = [(name, images[:_ACROSS, 0]) for name, images in examples.items()]
    else:
        rows = [(name, images[update, :_ACROSS]) for update in range(_GROUPS) for name, images in examples.items()]
    low, spread = real.min(), max(np.ptp(real), 1e-9)
    with styled():
        width, height = 2.2 + 0.55 * len(rows[0][1]), 0.45 + 0.6 * len(rows) * shape[1] / shape[2]
        figure = Figure(figsize=(width, height), dpi=110)
        margins = {"left": 2.1 / width, "right": 0.99, "bottom": 0.01, "top": 1 - 0.4 / height, "hspace": 0.1}
        all_axes = figure.subplots(len(rows), gridspec_kw=margins)
        for axes, (name, records) in zip(all_axes, rows, strict=True):
            images = ((records.reshape(-1, *shape) - low) / spread).clip(0, 1)
            framed = np.pad(images, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=1)
            strip = np.concatenate(list(framed), axis=2).transpose(1, 2, 0)
            axes.imshow(strip if shape[0] == 3 else strip.mean(2), "gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_axis_off()
            weight = "bold" if name in ("real", "attack") else "normal"
            axes.text(-0.01, 0.5, name, transform=axes.transAxes, ha="right", va="center", size=10, weight=weight)
        figure.suptitle(printable(title), size=11)
        return render(figure, "png")


def _table(examples: Mapping[str, np.ndarray], encoder: Encoder) -> bytes:
    """Each real record, followed by the attack's guess at it."""
    pairs = np.stack([examples["real"], examples["attack"]], axis=2)
    encoded, start, cells = pairs.reshape(-1, pairs.shape[-1]), 0, {}
    for column in encoder.columns:
        slots, start = encoded[:, start : start + column.width], start + column.width
        if isinstance(column, Categorical):
            cells[column.name] = np.array([*column.values, "(other)"])[slots.argmax(axis=1)]
            continue
        assert not isinstance(column, Text)
        values = slots[:, 0].astype(np.float64) * column.scale + column.center
        values[(slots[:, -1] > 0.5) & column.flag_missing] = np.nan
        cells[column.name] = (
            pd.to_datetime(values.round(), unit="D", errors="coerce") if isinstance(column, Date) else values.round(4)
        )
    places = [range(1, len(pairs) + 1), range(1, pairs.shape[1] + 1), ["real", "attack"]]
    index = pd.MultiIndex.from_product(places, names=["update", "record", "source"])
    return pd.DataFrame(cells, index).to_csv(float_format="%.6g").encode()
