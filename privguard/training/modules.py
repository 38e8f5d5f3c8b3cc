"""Reading any torch module: its scores, and what it does when it trains."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import nn

from privguard.errors import InputError
from privguard.tasks import Differentiable, ScoreKind, Task
from privguard.training.job import room_on
from privguard.training.pieces import halving, pieces, working_size

_GLOBAL_GENERATORS = threading.RLock()
_INFERENCE_VALUES = 2**18  # input values per batch, so that activations stay small for large images too
_SLACK = 1e-3  # for rounding, and for a small constant added to a probability
_SHAKES, _SHAKEN_RECORDS = 8, 64


def in_precision(inputs: torch.Tensor, module: nn.Module) -> torch.Tensor:
    """The inputs on the module's device and, unless they are indices, in its precision."""
    weight = next(module.parameters(), inputs)
    return inputs.to(weight) if inputs.is_floating_point() else inputs.to(weight.device)


def module_outputs(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """What the module returns in evaluation mode, computed in batches.

    cuDNN's TF32 is off, since it rounds answers a thousand times as coarsely as the CPU that may serve them.
    """
    module.eval()
    gathered = torch.empty(0)
    device = next(module.parameters(), inputs).device
    room = room_on(device)
    with torch.no_grad(), cudnn(device, allow_tf32=False):
        for rows, batch in pieces(inputs, room * max(16, _INFERENCE_VALUES // working_size(inputs)), False, room):
            outputs = torch.cat(list(halving(partial(_outputs, module, batch), len(batch))))
            if not len(gathered):
                gathered = outputs.new_empty(len(inputs), outputs.shape[1])
            gathered[rows] = outputs
    return gathered


def _outputs(module: nn.Module, inputs: torch.Tensor, rows: slice) -> torch.Tensor:
    batch = inputs[rows]
    outputs = module(in_precision(batch, module))
    if not isinstance(outputs, torch.Tensor):
        raise InputError(f"The module returns a {type(outputs).__name__}. Wrap it so that it returns the scores alone.")
    if len(batch) > 1 and outputs.shape[:1] != batch.shape[:1]:
        raise ValueError(f"it returns shape {tuple(outputs.shape)} for {len(batch)} records")
    return outputs.reshape(len(batch), -1)


def _within_unit(outputs: torch.Tensor) -> bool:
    return not ((outputs < -_SLACK) | (outputs > 1 + _SLACK)).any()


def output_kind(module: nn.Module, inputs: torch.Tensor, outputs: torch.Tensor | None = None) -> ScoreKind:
    """Probabilities stay between 0 and 1 whatever the weights. Read as logits, they would hide all confidence.

    Logits can lie there too, in a network that has hardly trained, but leave once its weights are shaken.
    """
    outputs = module_outputs(module, inputs) if outputs is None else outputs
    if getattr(module, "gives_logits", False) or not _within_unit(outputs):
        return "logits"
    if outputs.shape[1] > 1 and ((outputs.sum(dim=1) - 1).abs() < 1e-5).all():
        return "probabilities"
    shaken = deepcopy(module)
    generator = torch.Generator().manual_seed(0)
    for _ in range(_SHAKES):
        for parameter in shaken.parameters():
            parameter.data.copy_(3 * torch.randn(parameter.shape, generator=generator))
        if not _within_unit(module_outputs(shaken, inputs[:_SHAKEN_RECORDS])):
            return "logits"
    return "probabilities"


def network_scores(module: nn.Module, inputs: torch.Tensor, task: Task) -> torch.Tensor:
    """The module's scores [record, output] in evaluation mode, whatever its head."""
    outputs = module_outputs(module, inputs)
    return task.require(Differentiable).network_scores(outputs, output_kind(module, inputs, outputs))


def is_stock(module: nn.Module) -> bool:
    """Whether it is made of torch's layers and privguard's alone, so that we know all that it does."""
    return all(type(part).__module__.startswith(("torch.nn.modules.", "privguard.")) for part in module.modules())


def dropout_layers(module: nn.Module) -> list[nn.modules.dropout._DropoutNd]:
    return [part for part in module.modules() if isinstance(part, nn.modules.dropout._DropoutNd)]


def has_public_statistics(layer: nn.Module) -> bool:
    """Whether it is a normalisation that is frozen, or that comes with statistics, and can run on those alone."""
    variance = getattr(layer, "running_var", None)
    if variance is None or nn.parameter.is_lazy(variance):
        return False
    weights = list(layer.parameters())
    return bool((variance != 1).any()) or (bool(weights) and not any(weight.requires_grad for weight in weights))


def hold_statistics(module: nn.Module) -> None:
    """In a module that trains, keep each public BatchNorm from mixing records and from learning their statistics."""
    for layer in filter(has_public_statistics, module.modules()):
        layer.eval()


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def sharing_weights(module: nn.Module, but: Collection[str] = ()) -> Any:
    """A copy whose weights are frozen and share the module's memory. Those that are named are its own, and trained."""
    copies = {
        id(weight): nn.Parameter(weight.data.clone()) if name in but else nn.Parameter(weight.data, False)
        for name, weight in module.named_parameters()
    }
    return deepcopy(module, copies)


def draws_randomness(module: nn.Module) -> bool:
    """Whether training it may draw on torch's global generator."""
    random = (nn.RReLU, nn.MultiheadAttention, nn.RNNBase, nn.FractionalMaxPool2d, nn.FractionalMaxPool3d)
    drops = any(layer.p > 0 for layer in dropout_layers(module))
    return drops or not is_stock(module) or any(isinstance(part, random) for part in module.modules())


@contextmanager
def cudnn(device: torch.device, **settings: bool) -> Iterator[None]:
    """Change these of cuDNN's settings alone. torch's own `flags` would reset the user's choice of precision."""
    before = {}
    with suppress(RuntimeError):  # allow_tf32 cannot be read once the user has chosen with torch's newer flags
        before = {name: getattr(torch.backends.cudnn, name) for name in settings if device.type == "cuda"}
    try:
        for name in before:
            setattr(torch.backends.cudnn, name, settings[name])
        yield
    finally:
        for name, value in before.items():
            setattr(torch.backends.cudnn, name, value)


@contextmanager
def differentiating(module: nn.Module, device: torch.device) -> Iterator[None]:
    """For gradients in evaluation mode, which cuDNN refuses to a recurrent layer."""
    is_recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
    with torch.enable_grad(), cudnn(device, **{"enabled": False} if is_recurrent else {}):
        yield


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
