"""Getting logits out of any torch module, whatever its head."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from privguard.errors import InputError

_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "Slice", "Clone", "UnsafeView")
_GLOBAL_GENERATORS = threading.RLock()
_INFERENCE_VALUES = 2**18  # input values per batch, so that activations stay small for large images too


def gives_probabilities(module: nn.Module, inputs: torch.Tensor) -> bool:
    """Whether the module ends in a softmax or a sigmoid. Read as logits, those would hide its confidence."""
    with torch.enable_grad():
        outputs = module.eval()(inputs.clone().requires_grad_(inputs.is_floating_point()))
    if not isinstance(outputs, torch.Tensor):
        raise InputError(
            f"The module returns a {type(outputs).__name__}. Wrap it so that it returns the class scores alone."
        )
    step = outputs.grad_fn
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(("Softmax", "Sigmoid"))


def is_stock(module: nn.Module) -> bool:
    """Whether it is made of torch's layers and privguard's alone, so that we know all that it does."""
    return all(type(part).__module__.startswith(("torch.nn.modules.", "privguard.")) for part in module.modules())


def dropout_layers(module: nn.Module) -> list[nn.modules.dropout._DropoutNd]:
    return [part for part in module.modules() if isinstance(part, nn.modules.dropout._DropoutNd)]


def draws_randomness(module: nn.Module) -> bool:
    """Whether training it may draw on torch's global generator."""
    random = (nn.RReLU, nn.MultiheadAttention, nn.RNNBase, nn.FractionalMaxPool2d, nn.FractionalMaxPool3d)
    drops = any(layer.p > 0 for layer in dropout_layers(module))
    return drops or not is_stock(module) or any(isinstance(part, random) for part in module.modules())


def as_logits(outputs: torch.Tensor, probabilities: bool = False) -> torch.Tensor:
    """Logits [record, class] from outputs of shape (N,), (N, 1) or (N, classes)."""
    outputs = outputs.reshape(len(outputs), -1)
    if outputs.shape[1] == 1:
        outputs = torch.cat([1 - outputs if probabilities else torch.zeros_like(outputs), outputs], dim=1)
        floor = torch.finfo(outputs.dtype).eps / 4  # just under the smallest 1 - p that is not zero
        return (outputs + floor).log() if probabilities else outputs
    return outputs.clamp_min(torch.finfo(outputs.dtype).tiny).log() if probabilities else outputs


def network_logits(module: nn.Module, features: torch.Tensor) -> torch.Tensor:
    """The module's answers [record, class] in evaluation mode, computed in batches."""
    probabilities = gives_probabilities(module, features[:2])
    batch = max(16, _INFERENCE_VALUES // features[0].numel())
    with torch.no_grad():
        return torch.cat([as_logits(module(part), probabilities) for part in features.split(batch)])


def query(module: nn.Module, features: np.ndarray) -> np.ndarray:
    """`network_logits` for an array, on the module's own device and in its own precision."""
    inputs, weight = torch.from_numpy(np.require(features, requirements="W")), next(module.parameters())
    inputs = inputs.to(weight) if inputs.is_floating_point() else inputs.to(weight.device)
    return network_logits(module, inputs).float().cpu().numpy()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, which initialisation and dropout draw on, and restore them after."""
    cuda = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATORS, torch.random.fork_rng(devices=cuda):
        torch.default_generator.manual_seed(seed)
        for gpu in cuda:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
