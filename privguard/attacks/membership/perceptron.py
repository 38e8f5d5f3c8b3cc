"""A small binary classifier for the learned attack.

It is fitted once per pair and point, where a library's boosted trees cost as much as training the models did.
Its scores are also continuous, so the top of the ranking has no ties. Its gradient is written out, because autograd
takes twice as long at this size.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from privguard.attacks.schedule import learning_rates
from privguard.training.job import CPU

_WIDTHS = (48, 24, 1)
_BATCH = 512
_LEAST_STEPS, _MOST_STEPS = 80, 400
_MOST_EPOCHS = 3
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 2e-5


Layers = list[tuple[torch.Tensor, torch.Tensor]]
"""Each one's weight [in, out] and bias [1, out]."""


def _activations(inputs: torch.Tensor, layers: Layers) -> list[torch.Tensor]:
    """Each layer's input, then the logits."""
    values = [inputs]
    for weight, bias in layers[:-1]:
        values.append(torch.addmm(bias, values[-1], weight).relu_())
    weight, bias = layers[-1]
    return [*values, torch.addmm(bias, values[-1], weight)]


def _as_layers(flat: torch.Tensor, shapes: list[tuple[int, int]]) -> Layers:
    """Views, so that one update of `flat` reaches every layer."""
    parts = flat.split([height * width for height, width in shapes])
    matrices = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
    return [(matrix[:-1], matrix[-1:]) for matrix in matrices]


def _differentiate(inputs: torch.Tensor, targets: torch.Tensor, layers: Layers, slopes: Layers) -> None:
    """Write the gradient of the mean cross-entropy into `slopes`."""
    *values, logits = _activations(inputs, layers)
    error = logits.sigmoid_().sub_(targets).div_(len(inputs))
    for value, (weight, _), (of_weight, of_bias) in zip(values[::-1], layers[::-1], slopes[::-1], strict=True):
        torch.mm(value.T, error, out=of_weight)
        torch.sum(error, dim=0, keepdim=True, out=of_bias)
        if value is not inputs:
            error = (error @ weight.T).mul_(value.sign_())


def fit_perceptron(
    rows: np.ndarray, truth: np.ndarray, device: torch.device = CPU
) -> Callable[[np.ndarray], np.ndarray]:
    """Train on `rows` [row, feature] by Adam, and return the function from rows to log-odds."""
    rng = np.random.default_rng(0)
    center = rows.mean(axis=0)
    scale = np.abs(rows - center).mean(axis=0) + 1e-6

    def placed(values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=device)

    def squashed(raw: np.ndarray) -> torch.Tensor:
        scaled = placed((raw - center) / scale)
        size = scaled.abs().clamp_(max=1e15)
        return size.add_(size.square().add_(1).sqrt_()).log_().copysign_(scaled)  # torch's own asinh is slow

    inputs, targets = squashed(rows), placed(truth[:, None])
    shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise((rows.shape[1], *_WIDTHS))]
    flat = placed(np.concatenate([rng.uniform(-1, 1, a * b) / np.sqrt(a) for a, b in shapes]))
    gradient, momentum, square = flat.new_zeros(3, len(flat))
    layers, slopes = _as_layers(flat, shapes), _as_layers(gradient, shapes)
    steps = int(np.clip(_MOST_EPOCHS * len(rows) / _BATCH, _LEAST_STEPS, _MOST_STEPS))
    batches = torch.as_tensor(rng.integers(len(rows), size=(steps, _BATCH)), device=device)
    rates = learning_rates(_LEARNING_RATE, steps, cooldown=1)
    for step, (batch, rate) in enumerate(zip(batches, rates, strict=True), 1):
        _differentiate(inputs.index_select(0, batch), targets.index_select(0, batch), layers, slopes)
        gradient.add_(flat, alpha=_WEIGHT_DECAY)
        momentum.lerp_(gradient, 0.1)
        square.lerp_(gradient.square(), 0.01)
        corrected = rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        flat.addcdiv_(momentum, square.sqrt().add_(1e-8), value=-corrected)
    return lambda raw: _activations(squashed(raw), layers)[-1][:, 0].double().cpu().numpy()
