"""An encoder, a class list and a record count, all learned under differential privacy.

They are learned from held-out records. A coin sends each record either here or to DP-SGD, never to both, so
each side may spend the whole budget (parallel composition).
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from privguard.data import Categorical, Dataset, Date, Encoder, Numeric, match_names, name_key
from privguard.data.declared import Declared
from privguard.data.encoder import MAX_CATEGORIES, as_table, categories
from privguard.data.values import as_floats, kind_of
from privguard.errors import InputError, unknown
from privguard.training.dp.accountant import gaussian_mu

_LABEL_SHARE, _HISTOGRAM_SHARE, _MOMENT_SHARE = 0.3, 0.45, 0.25  # of mu squared, which adds up over Gaussians
_BINS_PER_OCTAVE = 2


@dataclass(frozen=True)
class PrivateStatistics:
    encoder: Encoder
    classes: tuple[str, ...]
    records: float  # a noisy count of the held-out records
    blind: tuple[str, ...]  # columns on which the budget showed nothing


@dataclass(frozen=True)
class Mechanism:
    """Gaussian noise on sums to which one record adds at most 1."""

    sigma: float
    delta: float  # the chance that a histogram shows a value that only one record has
    rng: np.random.Generator

    def noisy(self, total: float) -> float:
        return total + self.rng.normal(0, self.sigma)

    def histogram(self, values: Any) -> dict[Hashable, float]:
        """The values that are common enough to name, with noisy counts (Wilkins et al. 2024)."""
        threshold = 1 - self.sigma * ndtri(self.delta)
        noisy = {value: self.noisy(count) for value, count in pd.Series(values).value_counts().items()}
        return {value: count for value, count in sorted(noisy.items(), key=lambda pair: -pair[1]) if count > threshold}


def _bins(values: np.ndarray) -> np.ndarray:
    """Each value rounded toward zero onto a logarithmic grid that owes nothing to the data; missing is inf."""
    with np.errstate(divide="ignore", invalid="ignore"):
        edge = np.sign(values) * 2 ** (np.floor(np.log2(np.abs(values)) * _BINS_PER_OCTAVE) / _BINS_PER_OCTAVE)
    return np.where(np.isfinite(values), edge, np.inf)


def _scaling(values: np.ndarray, histograms: Mechanism, moments: Mechanism) -> dict[str, Any] | None:
    """Bounds from the common bins, then the mean and deviation of the values clipped to them."""
    common = histograms.histogram(_bins(values))
    missing = bool(common.pop(np.inf, 0))
    edges = np.array(list(common), dtype=float)
    if np.isin(edges, (0, 1)).all() and len(edges) != 1:
        return {"flag_missing": missing} if common else None
    if not edges.any():  # mostly zeros, with no telling how large the rest are
        return {"flag_missing": missing}
    ends = np.r_[edges, edges * 2 ** (1 / _BINS_PER_OCTAVE)]
    middle, reach = (ends.max() + ends.min()) / 2, 1.5 * np.ptp(ends) / 2
    unit = np.clip((values[np.isfinite(values)] - middle) / reach, -1, 1)
    count = max(moments.noisy(len(unit)), sum(common.values()) / 2)
    mean = float(np.clip(moments.noisy(unit.sum()) / count, -1, 1))
    variance = np.clip(moments.noisy((unit**2).sum()) / count - mean**2, max(2 * moments.sigma / count, 1e-4), 1)
    return {"center": middle + reach * mean, "scale": reach * math.sqrt(variance), "flag_missing": missing}


def private_statistics(
    held_out: Dataset, kinds: dict[str, str], declared: Declared, epsilon: float, delta: float, rng: np.random.Generator
) -> PrivateStatistics:
    """(epsilon, delta)-DP for adding or removing a record. `kinds` names each column's type, taken as public."""
    mu, names = gaussian_mu(epsilon, delta / 2), list(kinds)
    given = {}
    for (name, column), place in zip(declared.columns.items(), match_names(declared.columns, names), strict=True):
        if place is None:
            raise unknown("column in the schema:", name, names)
        given[names[place]] = column.encoder(names[place])
    learned = len(names) - len(given)

    def mechanism(share: float, sums: int) -> Mechanism:
        return Mechanism(math.sqrt(max(sums, 1) / share) / mu, delta / 4 / (1 + learned), rng)

    labels = mechanism(_LABEL_SHARE if learned else 1, 1)
    classes = tuple(map(str, declared.classes)) or (held_out.classes if held_out.public_classes else ())
    if classes:
        records = labels.noisy(len(held_out))
    else:
        common = labels.histogram(held_out.labels)
        classes = tuple(name for index, name in enumerate(held_out.classes) if index in common)
        records = sum(common.values())
    if held_out.is_images:
        return PrivateStatistics(Encoder(image_shape=held_out.features.shape[1:]), classes, records, ())

    histograms, moments = mechanism(_HISTOGRAM_SHARE, learned), mechanism(_MOMENT_SHARE, 3 * learned)
    columns: list[Numeric | Date | Categorical] = []
    blind = []
    for name, (_, column) in zip(names, as_table(held_out.inputs).items(), strict=True):
        if name in given:
            columns.append(given[name])
        elif kinds[name] == "category":
            codes, spellings = categories(column)
            shown = histograms.histogram(np.array([name_key(value) for value in spellings], dtype=object)[codes])
            columns += [Categorical(name=name, values=tuple(map(str, shown))[:MAX_CATEGORIES])] * any(shown)
            blind += [name] * (not any(shown))
        else:
            scaling = _scaling(as_floats(column), histograms, moments)
            if scaling is not None or not isinstance(held_out.features, pd.DataFrame):  # an array's go by position
                columns.append((Date if kinds[name] == "date" else Numeric)(name=name, **scaling or {}))
            blind += [name] * (scaling is None)
    if not columns:
        raise InputError("There are too few records to learn any column privately. Declare them in a --schema-file.")
    return PrivateStatistics(Encoder(columns=columns), classes, records, tuple(blind))


def column_kinds(dataset: Dataset) -> dict[str, str]:
    return (
        {} if dataset.is_images else {str(name): kind_of(column) for name, column in as_table(dataset.inputs).items()}
    )
