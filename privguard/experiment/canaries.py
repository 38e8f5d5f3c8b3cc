"""Canaries: planted records that stand in for the most exposed people (Aerni, Zhang and Tramèr 2024)."""

from dataclasses import replace

import numpy as np
import pandas as pd

from privguard.data import Dataset, row_hashes
from privguard.data.encoder import as_table

MISLABELLED, OUT_OF_DISTRIBUTION, RARE_VALUES = "mislabelled", "out-of-distribution", "rare-values"
_SHARE, _MOST_SHARE, _MOST = 0.02, 0.15, 500
# Enough to measure at 1% FPR with 8 models. It does not follow --models, so that raising that reuses the cache.
_FEWEST = 75
_RARE_COLUMNS = 3


def pick_canaries(dataset: Dataset, pool: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A mask [record] for each kind. On small data, a further kind is planted only if it can be measured.

    Records with inputs of their own come first, since a twin with the true label would cancel a canary.
    """
    size = int(pool.sum())
    each = int(np.clip(_SHARE * size, _FEWEST, _MOST))
    room = int(_MOST_SHARE * size)
    kinds = [MISLABELLED, OUT_OF_DISTRIBUTION] + [RARE_VALUES] * (not dataset.is_images)
    _, twin, twins = np.unique(row_hashes(dataset.inputs), return_inverse=True, return_counts=True)
    order = rng.permutation(np.flatnonzero(pool))
    order = order[np.argsort(twins[twin[order]], kind="stable")][:room]
    return {
        kind: np.isin(np.arange(len(pool)), order[index * each : (index + 1) * each])
        for index, kind in enumerate(kinds[: max(1, room // each)])
    }


def plant(dataset: Dataset, canaries: dict[str, np.ndarray], rng: np.random.Generator) -> Dataset:
    """A copy with the canaries in place. Only the mislabelled ones change their label."""
    labels, classes = dataset.labels.copy(), len(dataset.classes)
    wrong = canaries[MISLABELLED]
    labels[wrong] = (labels[wrong] + rng.integers(1, classes, wrong.sum())) % classes
    foreign, rare = (np.flatnonzero(canaries.get(kind, [])) for kind in (OUT_OF_DISTRIBUTION, RARE_VALUES))
    features = dataset.features.copy()
    if dataset.is_images:
        features[foreign] = _scrambled(features[foreign], rng)
        return replace(dataset, features=features, labels=labels)
    is_table = isinstance(features, pd.DataFrame)
    columns = [
        j for j in range(features.shape[1]) if not (is_table and as_table(features).columns[j] in dataset.left_out)
    ]
    count = max(min(_RARE_COLUMNS, len(columns)), len(columns) // 10)
    changed = rng.permuted(np.tile(np.arange(len(columns)) < count, (len(rare), 1)), axis=1)
    cells = features.iloc if isinstance(features, pd.DataFrame) else features
    for index, column in enumerate(columns):
        _, donors, counts = np.unique(pd.factorize(cells[:, column])[0], return_index=True, return_counts=True)
        # Any value that occurs is as likely as any other, or, for rare values, the rarer the likelier.
        rows = np.r_[foreign, rare[changed[:, index]]]
        picks = np.r_[
            rng.choice(donors, len(foreign)),
            rng.choice(donors, len(rows) - len(foreign), p=(1 / counts) / (1 / counts).sum()),
        ]
        cells[rows, column] = cells[picks, column].array if is_table else cells[picks, column]
    return replace(dataset, features=features, labels=labels)


def _scrambled(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each image with its pixels in a random order."""
    count, channels, height, width = images.shape
    order = rng.permuted(np.tile(np.arange(height * width), (count, 1, 1)), axis=2)
    return np.take_along_axis(images.reshape(count, channels, height * width), order, axis=2).reshape(images.shape)
