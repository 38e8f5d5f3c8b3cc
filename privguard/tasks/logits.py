"""Between logits, probabilities and log-odds, without losing what tells sure answers apart."""

import numpy as np


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Logits for probabilities [..., class], finite even where trees or clipped noise give exact zeros.

    A zero only says "below what this model resolves", so zeros are lifted by a small positive answer of
    the model's own. A fixed tiny floor would put them so far out that they swamp every mean and variance.
    """
    probabilities = np.clip(np.asarray(probabilities, dtype=np.float64), 0, None)
    if (probabilities == 0).any():
        positive = probabilities[probabilities > 0]
        probabilities = probabilities + (min(np.quantile(positive, 0.01), 0.01) if positive.size else 0.01)
    return np.log(probabilities)


def unlifted(logits: np.ndarray) -> np.ndarray:
    """The probabilities [record, class] that `log_probabilities` was given. The lift shows in their sum."""
    lifted = np.exp(logits, dtype=np.float64)
    lift = np.clip((lifted.sum(axis=1).mean() - 1) / lifted.shape[1], 0, lifted.min())
    probabilities = lifted - lift
    return probabilities / np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-300)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities [..., class] in float64."""
    shifted = np.exp(np.subtract(logits, logits.max(axis=-1, keepdims=True), dtype=np.float64))
    return shifted / shifted.sum(axis=-1, keepdims=True)


def log_odds(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """phi = log(p / (1 - p)) of the true class [record], from logits so that p near 1 does not saturate."""
    others = logits.astype(np.float64)
    at = np.arange(len(labels)), labels
    true = others[at]
    others[at] = -np.inf
    top = others.max(axis=1)
    return true - top - np.log(np.exp(others - top[:, None]).sum(axis=1))


def log_sigmoid(phi: np.ndarray) -> np.ndarray:
    """log p of the true class, given its phi."""
    return -np.logaddexp(0, -phi)


def log_odds_gradient(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of `log_odds`, with respect to the logits [record, class]."""
    at = np.arange(len(labels)), labels
    others = logits.astype(np.float64)
    others[at] = -np.inf
    gradient = -softmax(others)
    gradient[at] = 1
    return gradient
