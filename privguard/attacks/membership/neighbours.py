"""Which records a model treats alike, judged from reference models' answers alone.

A model that is surer than the references of a record's neighbours is surer of that record too, member or not.
Taking that part out leaves more of what membership did.
"""

from collections.abc import Callable

import numpy as np
import torch

from privguard.tasks.logits import softmax
from privguard.training.products import product

NEIGHBOURS = 24
_MOST_DISTANCES = 10**7
_MOST_DIMENSIONS = 96
_MOST_FITTED = 20_000


def _narrowed(columns: np.ndarray) -> np.ndarray:
    """A random projection, where there are more columns than are worth their cost."""
    if columns.shape[1] <= _MOST_DIMENSIONS:
        return columns
    return (
        columns
        @ np.random.default_rng(0).standard_normal((columns.shape[1], _MOST_DIMENSIONS), np.float32)
        / _MOST_DIMENSIONS**0.5
    )


def nearest(logits: list[np.ndarray], mean: np.ndarray, labels: np.ndarray, device: torch.device) -> np.ndarray:
    """Indices [rank, record] of the nearest records of the same class, from each model's centred logits."""
    quirks = [(model - mean) / 2 for model in logits[: max(2, 160 // mean.shape[1])]]
    places = torch.as_tensor(_narrowed(np.concatenate([mean, *quirks], axis=1)), device=device)
    found = np.empty((len(labels), NEIGHBOURS), np.int32)
    most = max(4 * NEIGHBOURS, _MOST_DISTANCES // len(labels))
    for label in np.unique(labels):
        alike = np.flatnonzero(labels == label)
        candidates = alike if len(alike) > NEIGHBOURS else np.arange(len(labels))
        candidates = candidates[:: -(-len(candidates) // most)]
        if len(candidates) <= NEIGHBOURS:
            candidates = np.resize(candidates, 2 * NEIGHBOURS)
        anchors = places[candidates]
        lengths = anchors.square().sum(dim=1)
        for rows in np.array_split(alike, -(-len(alike) * len(candidates) // 2**20)):
            distance = product(places[rows], -2 * anchors.T).add_(lengths)
            distance.masked_fill_(torch.as_tensor(rows[:, None] == candidates, device=device), torch.inf)
            found[rows] = candidates[distance.topk(NEIGHBOURS, largest=False).indices.cpu().numpy()]
    return np.ascontiguousarray(found.T)


def _smoother(basis: np.ndarray, ridge: float) -> Callable[[np.ndarray], np.ndarray]:
    """From values [record, ...] to their ridge regression on `basis`, each record's own value left out."""
    fitted = slice(None, None, -(-len(basis) // _MOST_FITTED))
    sample = basis[fitted].astype(np.float64)
    solver = (np.linalg.inv(sample.T @ sample + ridge * np.eye(basis.shape[1])) @ sample.T).astype(np.float32)
    leverage = np.zeros(len(basis), np.float32)
    leverage[fitted] = np.einsum("rb,br->r", basis[fitted], solver).clip(0, 0.99)
    return lambda values: (((basis @ (solver @ values[fitted])).T - leverage * values.T) / (1 - leverage)).T


def trend_fitter(mean: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From a model's deviations [record, class] to the part that is linear in the usual answer and the label."""
    classes = np.zeros_like(mean)
    classes[np.arange(len(labels)), labels] = 1
    basis = np.concatenate([mean, softmax(mean).astype(np.float32), classes], axis=1)
    return _smoother(_narrowed(basis / (basis.std(axis=0) + 1e-3)), ridge=10)


def quirk_fitter(quirks: np.ndarray, mean: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From a model's quirks [record] to the part that, within each class, other models' [model, record] predict."""
    blocks = (
        quirks.T / (quirks.std() + 1e-9),
        2 * mean / (mean.std() + 1e-9),
        4 * softmax(mean),
        np.full((len(mean), 1), 4),
    )
    basis = _narrowed(np.concatenate(blocks, axis=1, dtype=np.float32))
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    smoothers = [_smoother(basis[alike], ridge=100) for alike in classes]

    def predict(values: np.ndarray) -> np.ndarray:
        predicted = np.empty_like(values)
        for alike, smoother in zip(classes, smoothers, strict=True):
            predicted[alike] = smoother(values[alike])
        return predicted

    return predict
