"""A dense layer's weights are near a sum of its members' gradients (Haim et al. 2022)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from privguard.inspection.equations.systems import Equations, StoredSums, layer_equations
from privguard.inspection.sums.records import FittedCandidates
from privguard.tasks.logits import log_odds, log_odds_gradient

Layer = tuple[Any, np.ndarray, np.ndarray]
"""Its inputs [record, in], the signal's gradient at its outputs [record, out], and its weights [in, out]."""

_DAMPING = 0.1
_RIDGE = 1.0
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {  # each with its slope, from its output
    "identity": (lambda x: x, np.ones_like),
    "logistic": (expit, lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y**2),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
}


def network_equations(layers: Sequence[Layer], signal: np.ndarray, share: float) -> Equations:
    """A record that the model fits badly, by its `signal` [record], is expected to have pulled harder."""
    misfit = expit(-signal)
    pull = np.sqrt(misfit / (misfit.mean() or 1) + 0.1)[:, None]
    single = [
        (inputs.astype(np.float32), (pull * errors).astype(np.float32), weights) for inputs, errors, weights in layers
    ]
    return Equations(*layer_equations(single, _DAMPING), "proportional", _RIDGE, share)


def margin_and_gradient(logits: np.ndarray, records: FittedCandidates) -> tuple[np.ndarray, np.ndarray]:
    """The true class's log-odds [record], and their gradient. Two classes may share one output.

    For a regressor, minus the size of the residual takes their place.
    """
    if records.numbers is not None:
        residuals = (records.numbers[:, None] - logits) / records.numbers.std()
        return -np.abs(residuals[:, 0]), np.sign(residuals)
    labels = records.one_hot.argmax(axis=1)
    outputs = logits.shape[1]
    if outputs == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return log_odds(logits, labels), log_odds_gradient(logits, labels)[:, -outputs:]


def read_perceptron(model: Any, records: FittedCandidates) -> StoredSums:
    """For scikit-learn's perceptrons."""
    activate, slope = _ACTIVATIONS[model.activation]
    inputs = [records.matrix]
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        inputs.append(activate(inputs[-1] @ weights + bias))
    logits = inputs[-1] @ model.coefs_[-1] + model.intercepts_[-1]
    signal, gradient = margin_and_gradient(logits, records)
    errors = [gradient]
    for weights, hidden in zip(model.coefs_[:0:-1], inputs[:0:-1], strict=True):
        errors.insert(0, errors[0] @ weights.T * slope(hidden))
    return StoredSums([network_equations(list(zip(inputs, errors, model.coefs_, strict=True)), signal, records.share)])
