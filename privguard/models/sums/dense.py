"""A dense layer's weights are near a sum of its members' gradients (Haim et al. 2022)."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import nn

from privguard.equations.systems import Equations, chunks, layer_equations
from privguard.models.sums.records import Records
from privguard.tasks import Task
from privguard.tasks.logits import log_odds, log_odds_gradient
from privguard.training.modules import in_precision, network_scores, output_kind

Layer = tuple[Any, np.ndarray, np.ndarray]
"""Its inputs [record, in], the signal's gradient at its outputs [record, out], and its weights [in, out]."""

_DAMPING = 0.1
_RIDGE = 1.0
_MOST_VALUES = 2**28  # inputs and gradients held at once; the layers nearest the output come first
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


def margin_and_gradient(logits: np.ndarray, records: Records) -> tuple[np.ndarray, np.ndarray]:
    """The true class's log-odds [record], and their gradient. Two classes may share one output."""
    labels = records.one_hot.argmax(axis=1)
    outputs = logits.shape[1]
    if outputs == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return log_odds(logits, labels), log_odds_gradient(logits, labels)[:, -outputs:]


def perceptron_equations(model: Any, records: Records) -> Equations:
    """For scikit-learn's MLPClassifier."""
    activate, slope = _ACTIVATIONS[model.activation]
    inputs = [records.matrix]
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        inputs.append(activate(inputs[-1] @ weights + bias))
    logits = inputs[-1] @ model.coefs_[-1] + model.intercepts_[-1]
    signal, gradient = margin_and_gradient(logits, records)
    errors = [gradient]
    for weights, hidden in zip(model.coefs_[:0:-1], inputs[:0:-1], strict=True):
        errors.insert(0, errors[0] @ weights.T * slope(hidden))
    return network_equations(list(zip(inputs, errors, model.coefs_, strict=True)), signal, records.share)


def trained_dense_layers(module: nn.Module) -> list[nn.Linear]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear) and layer.weight.requires_grad]


def module_equations(
    module: nn.Module, task: Task, inputs: np.ndarray, labels: np.ndarray, share: float
) -> Equations | None:
    """From the trained layers that each record passes once, as one vector. None if there are none."""
    module = deepcopy(module).eval()
    if not trained_dense_layers(module):  # frozen after training, if at all
        module.requires_grad_(True)
    records = torch.from_numpy(np.require(inputs, requirements="W"))
    kind = output_kind(module, records[:2])
    calls: dict[nn.Linear, list[tuple[torch.Tensor, torch.Tensor]]] = {}

    def remember(layer: Any, given: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        calls.setdefault(layer, []).append((given[0].detach().clone(), output))
        return output.clone()  # the next layer may work in place

    def differentiate(rows: slice) -> dict[nn.Linear, list[np.ndarray]]:
        calls.clear()
        batch = in_precision(records[rows], module)
        scores = task.network_scores(module(batch).reshape(len(batch), -1), kind)
        once = {layer: seen[0] for layer, seen in calls.items() if len(seen) == 1}
        once = {layer: seen for layer, seen in once.items() if seen[0].shape == (len(batch), layer.in_features)}
        if not (once and scores.requires_grad):
            return {}
        pull = task.signal_gradient(scores.detach().cpu().double().numpy(), labels[rows])
        outputs = [output for _, output in once.values()]
        errors = torch.autograd.grad(scores, outputs, torch.from_numpy(pull).to(scores), materialize_grads=True)
        pairs = zip(once.items(), errors, strict=True)
        return {layer: [part.float().cpu().numpy() for part in (seen[0], error)] for (layer, seen), error in pairs}

    signal = task.signal(network_scores(module, records, task).double().cpu().numpy(), labels)
    for layer in trained_dense_layers(module):
        layer.register_forward_hook(remember)
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN's RNNs refuse gradients in eval mode
        read = _within_memory(list(differentiate(slice(0, 2))), len(records))
        parts = []
        for rows in chunks(len(records), 16 * records[0].numel()) if read else ():
            parts.append({layer: pair for layer, pair in differentiate(rows).items() if layer in read})
    layers = []
    for layer in read:
        if all(layer in part for part in parts):
            given, errors = (np.concatenate(side) for side in zip(*(part[layer] for part in parts), strict=True))
            layers.append((given, errors, layer.weight.detach().float().cpu().numpy().T))
    return network_equations(layers, signal, share) if layers else None


def _within_memory(layers: list[nn.Linear], records: int) -> list[nn.Linear]:
    sizes = np.cumsum([records * (layer.in_features + layer.out_features) for layer in reversed(layers)])
    return layers[-max(int((sizes <= _MOST_VALUES).sum()), 1) :]
