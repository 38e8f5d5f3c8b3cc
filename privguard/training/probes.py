"""The questions put to a trained model. Each probe's result is one array, cached under the probe's name."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from privguard.data.dataset import Features, take_rows
from privguard.training.augment import mirrored_and_shifted
from privguard.training.job import Corpus

Ask = Callable[[Features], np.ndarray]
"""From records to the model's logits [record, class]."""

AUGMENTED_QUERIES = 17
_PATHS, _HALVINGS = 4, 7
_VALUES_AT_ONCE = 2**22


def _logits(ask: Ask, corpus: Corpus) -> np.ndarray:
    return ask(corpus.features)


def _chunks(corpus: Corpus) -> list[np.ndarray]:
    return np.array_split(
        np.arange(len(corpus.labels)), max(1, min(corpus.features.size // _VALUES_AT_ONCE, len(corpus.labels)))
    )


def _augmented(ask: Ask, corpus: Corpus) -> np.ndarray:
    """Logits [query, record, class] on two mirrorings by nine shifts, less the image as it is."""
    parts = [[ask(view) for view in mirrored_and_shifted(corpus.features[rows])] for rows in _chunks(corpus)]
    return np.concatenate(parts, axis=1)


def _random(ask: Ask, corpus: Corpus) -> np.ndarray:
    """Logits on inputs of uniform noise, which owe nothing to any record."""
    return ask(np.random.default_rng(0).random((512, *corpus.features.shape[1:]), np.float32))


def _blend(start: Features, end: Features, share: np.ndarray, switch: np.ndarray) -> Features:
    """Each record moved its `share` of the way to `end`. A category changes once the share passes `switch`."""
    if isinstance(start, np.ndarray):
        return start + (end - start) * share.astype(np.float32).reshape(-1, *[1] * (start.ndim - 1))
    columns = {}
    for (name, column), at in zip(start.items(), switch, strict=True):
        switched = column.where(share < at, end[name])
        columns[name] = (
            (column + (end[name] - column) * share).fillna(switched) if column.dtype.kind in "iuf" else switched
        )
    return pd.DataFrame(columns)


def _boundary(ask: Ask, corpus: Corpus) -> np.ndarray:
    """A signed distance to the decision boundary [path, record], found from predicted labels alone.

    A record that gets its own label walks toward one of another class until the label changes. Any other
    walks toward one of its own class until it gets it, and its distance is negative. Every model is asked
    along the same paths (after Choquette-Choo et al. 2021).
    """
    rng, labels = np.random.default_rng(0), corpus.labels
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=corpus.classes)
    first, size = (counts.cumsum() - counts)[labels], counts[labels]
    friends = order[first + rng.integers(size, size=(_PATHS, len(labels)))]
    rivals = order[(first + size + rng.integers(len(labels) - size, size=(_PATHS, len(labels)))) % len(labels)]
    switches = rng.random((_PATHS, corpus.features.shape[1]))
    distance = np.empty((_PATHS, len(labels)), np.float32)
    for rows in _chunks(corpus):
        start = take_rows(corpus.features, rows)
        right = ask(start).argmax(axis=1) == labels[rows]
        for path in range(_PATHS):
            end = take_rows(corpus.features, np.where(right, rivals[path, rows], friends[path, rows]))
            walk, share = partial(_blend, start, end, switch=switches[path]), np.full(len(rows), 0.5)
            for halving in range(_HALVINGS):
                unchanged = (ask(walk(share)).argmax(axis=1) == labels[rows]) == right
                share += np.where(unchanged, 1, -1) / 2 ** (halving + 2)
            distance[path, rows] = np.where(right, share, -share)
    return distance


PROBES: dict[str, Callable[[Ask, Corpus], np.ndarray]] = {
    "logits": _logits,
    "augmented": _augmented,
    "boundary": _boundary,
    "random": _random,
}
