"""Finding out that a module is a dense network, however it is written, by watching what it does to a batch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from privguard.training.fast.plain import is_altered

_ELEMENTWISE = {"relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "tanh", "sigmoid"}
_ELEMENTWISE |= {"softplus", "softsign", "log_sigmoid", "hardtanh", "hardswish", "hardsigmoid", "tanhshrink"}
_ELEMENTWISE |= {"hardshrink", "softshrink", "threshold", "sin", "abs", "clamp", "add", "sub", "mul", "div"}
_RESHAPES = {"flatten", "view", "reshape", "contiguous", "float"}
_QUESTIONS = {"size", "dim", "numel", "__len__", "__get__"}
_RECORDS = 3


@dataclass(frozen=True)
class Linear:
    """`weight` and `bias` are places among the module's parameters."""

    weight: int
    bias: int


@dataclass(frozen=True)
class Affine(Linear):
    """LayerNorm's scale and shift."""


@dataclass(frozen=True)
class DropoutStep:
    rate: float


@dataclass(frozen=True)
class Activation:
    """It has no weights, and works on each record by itself."""

    function: Callable[[torch.Tensor], torch.Tensor]


RELU = Activation(torch.relu)
TANH = Activation(torch.tanh)
_KNOWN = {"relu": RELU, "tanh": TANH}
Step = Linear | DropoutStep | Activation


class _NotDense(Exception):
    pass


class _Watcher(TorchFunctionMode):
    """Each operation must take the result of the last, and be one that the stacked trainer can repeat."""

    def __init__(self, module: nn.Module, batch: torch.Tensor) -> None:
        super().__init__()
        self._places = {id(parameter): place for place, parameter in enumerate(module.parameters())}
        self.latest = batch
        self.steps: list[Step] = []
        self.ended = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = function.__name__
        if name in _QUESTIONS and not isinstance(answer := function(*args, **kwargs), torch.Tensor):
            return answer
        if self.ended or not (args and args[0] is self.latest and torch.is_grad_enabled()):
            raise _NotDense
        if function is functional.dropout:  # it is not carried out, since that would draw on the global generator
            given = signature(function).bind(*args, **kwargs).arguments
            rate = given.get("p", 0.5) if given.get("training", True) else 0
            self.steps += [DropoutStep(rate)] if rate else []
            return self.latest
        self.steps += self._steps(name.strip("_"), function, args[1:], kwargs)
        self.latest = function(*args, **kwargs)
        if len(self.latest) != _RECORDS or self.latest.dtype != torch.float32:
            raise _NotDense
        return self.latest

    def _steps(self, name: str, function: Any, others: Sequence[Any], kwargs: dict[str, Any]) -> list[Step]:
        tensors = [value for value in (*others, *kwargs.values()) if isinstance(value, torch.Tensor)]
        places = [self._places[id(tensor)] for tensor in tensors]
        if name in _RESHAPES:
            return []
        if name in _ELEMENTWISE and not tensors:
            return [_KNOWN.get(name) or Activation(partial(_on_a_copy, function, others, kwargs))]
        if self.latest.ndim != 2:
            raise _NotDense
        if name == "linear":
            return [Linear(*places)]
        if name == "layer_norm" and len(others[0]) == 1:
            normalise = partial(functional.layer_norm, normalized_shape=others[0], eps=kwargs["eps"])
            return [Activation(normalise), *([Affine(*places)] if places else [])]
        if name == "log_softmax" and kwargs.get("dim", next(iter(others), None)) in (1, -1):
            self.ended = True  # the loss takes its result for logits, to the same effect
            return []
        raise _NotDense


def _on_a_copy(function: Any, others: Sequence[Any], kwargs: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    works_in_place = kwargs.get("inplace") or function.__name__.endswith("_")
    return function(x.clone() if works_in_place else x, *others, **kwargs)


def dense_steps(module: nn.Module, shape: Sequence[int], outputs: int = 2) -> list[Step] | None:
    """What the module does in training to records of this shape, if it is a chain that ends in a linear layer.

    It must have the task's `outputs` at least: one that stands for two classes takes the general trainer.
    """
    parameters = list(module.parameters())
    if any(map(is_altered, module.modules())) or not all(parameter.requires_grad for parameter in parameters):
        return None
    with suppress(Exception), torch.enable_grad():  # a fault of the module's own shows in the general trainer
        copy = deepcopy(module).to("cpu", torch.float32).train()
        settings = _settings(copy)
        batch = torch.zeros(_RECORDS, *shape)
        with _Watcher(copy, batch) as watcher:
            result = copy(batch)
        steps = watcher.steps
        used = sorted(place for step in steps if isinstance(step, Linear) for place in (step.weight, step.bias))
        is_chain = result is watcher.latest and used == list(range(len(parameters))) and type(steps[-1]) is Linear
        if is_chain and result.ndim == 2 and result.shape[1] >= outputs and _settings(copy) == settings:
            return steps
    return None


def _settings(module: nn.Module) -> list[dict[str, int]]:
    """A module that counts its steps, say, may do something else later."""
    return [{name: id(value) for name, value in vars(part).items()} for part in module.modules()]
