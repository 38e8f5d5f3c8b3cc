"""A small binary classifier for the learned attack.

It is fitted once per pair and point, where a library's boosted trees cost as much as training the models did.
Its scores are also continuous, so the top of the ranking has no ties. It is in NumPy because torch's autograd
takes twice as long at this size, and torch's own threads would compete with those that the attack runs in.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.special import expit

from privguard.attacks.schedule import learning_rates

_WIDTHS = (48, 24, 1)
_BATCH = 512
_LEAST_STEPS, _MOST_STEPS = 80, 400
_MOST_EPOCHS = 3
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 2e-5


def _activations(inputs: np.ndarray, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Each layer's input, then the logits. The last row of a weight matrix is its bias."""
    layers = [inputs]
    for weight in weights:
        out = layers[-1] @ weight[:-1]
        out += weight[-1]
        layers.append(out if weight is weights[-1] else np.maximum(out, 0, out=out))
    return layers


def _as_matrices(flat: np.ndarray, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    """Views, so that one update of `flat` reaches every layer."""
    cuts = np.cumsum([height * width for height, width in shapes])[:-1]
    return [part.reshape(shape) for part, shape in zip(np.split(flat, cuts), shapes, strict=True)]


def fit_perceptron(rows: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Train on `rows` [row, feature] by Adam, and return the function from rows to log-odds."""
    rng = np.random.default_rng(0)
    center = rows.mean(axis=0)
    scale = np.abs(rows - center).mean(axis=0) + 1e-6

    def squashed(raw: np.ndarray) -> np.ndarray:
        return np.arcsinh((raw - center) / scale, dtype=np.float32)

    inputs = squashed(rows)
    targets = truth.astype(np.float32)[:, None]
    shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise((rows.shape[1], *_WIDTHS))]
    flat = np.concatenate([rng.uniform(-1, 1, a * b) / np.sqrt(a) for a, b in shapes]).astype(np.float32)
    gradient, momentum, square = np.zeros((3, len(flat)), np.float32)
    weights = _as_matrices(flat, shapes)
    slopes = _as_matrices(gradient, shapes)
    steps = int(np.clip(_MOST_EPOCHS * len(rows) / _BATCH, _LEAST_STEPS, _MOST_STEPS))
    batches = rng.integers(len(rows), size=(steps, _BATCH))
    rates = learning_rates(_LEARNING_RATE, steps, cooldown=1)
    ones = np.ones(_BATCH, np.float32)
    for step, (batch, rate) in enumerate(zip(batches, rates, strict=True), 1):
        *layers, logits = _activations(inputs.take(batch, axis=0), weights)
        error = (expit(logits) - targets.take(batch, axis=0)) / np.float32(_BATCH)
        for layer, weight, slope in zip(layers[::-1], weights[::-1], slopes[::-1], strict=True):
            np.matmul(layer.T, error, out=slope[:-1])
            np.matmul(ones, error, out=slope[-1])  # several times as fast as a sum
            if weight is not weights[0]:
                error = np.dot(error, weight[:-1].T)
                error *= layer > 0
        gradient += _WEIGHT_DECAY * flat
        momentum += 0.1 * (gradient - momentum)
        square += 0.01 * (gradient**2 - square)
        corrected = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        flat -= corrected * momentum / (np.sqrt(square) + 1e-8)
    return lambda raw: _activations(squashed(raw), weights)[-1][:, 0].astype(np.float64)
