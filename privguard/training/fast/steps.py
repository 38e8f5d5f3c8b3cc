"""Finding out that a module is a chain of layers, however it is written, by watching what it does to a batch."""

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

from privguard.training.fast.patches import Window
from privguard.training.fast.plain import is_altered

_ELEMENTWISE = {"relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "tanh", "sigmoid"}
_ELEMENTWISE |= {"softplus", "softsign", "log_sigmoid", "hardtanh", "hardswish", "hardsigmoid", "tanhshrink"}
_ELEMENTWISE |= {"hardshrink", "softshrink", "threshold", "sin", "abs", "clamp", "add", "sub", "mul", "div"}
_RESHAPES = {"flatten", "view", "reshape", "contiguous", "float"}
_POOLS = {"max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"}
_MOST_PATCH_VALUES = 2**15  # of a record. A larger network is faster by the library's own convolutions.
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
class Convolution(Linear):
    """A linear map of each of the image's patches, which hold `values` in all."""

    window: Window
    values: int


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


class _NotAChain(Exception):
    pass


class _Watcher(TorchFunctionMode):
    """Each operation must take the result of the last, and be one that the stacked trainer can repeat.

    That trainer holds a record as one vector or, from a convolution until it is reshaped, with its channels last.
    """

    def __init__(self, module: nn.Module, batch: torch.Tensor) -> None:
        super().__init__()
        self._places = {id(parameter): place for place, parameter in enumerate(module.parameters())}
        self.latest = batch
        self.steps: list[Step] = []
        self.ended = False
        self._is_image = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = function.__name__
        if name in _QUESTIONS and not isinstance(answer := function(*args, **kwargs), torch.Tensor):
            return answer
        if self.ended or not (args and args[0] is self.latest and torch.is_grad_enabled()):
            raise _NotAChain
        if function is functional.dropout:  # it is not carried out, since that would draw on the global generator
            given = signature(function).bind(*args, **kwargs).arguments
            rate = given.get("p", 0.5) if given.get("training", True) else 0
            self.steps += [DropoutStep(rate)] if rate else []
            return self.latest
        self.steps += self._steps(name.strip("_"), function, args[1:], kwargs)
        self.latest = function(*args, **kwargs)
        if len(self.latest) != _RECORDS or self.latest.dtype != torch.float32:
            raise _NotAChain
        return self.latest

    def _as_image(self, is_wanted: bool) -> list[Step]:
        if self._is_image == is_wanted:
            return []
        self._is_image = is_wanted
        return [Activation(partial(_channels_last, self.latest.shape[1:]) if is_wanted else _flattened)]

    def _steps(self, name: str, function: Any, others: Sequence[Any], kwargs: dict[str, Any]) -> list[Step]:
        """An operation that is refused is never run, since it might draw on the global generator."""
        tensors = [value for value in (*others, *kwargs.values()) if isinstance(value, torch.Tensor)]
        places = [self._places[id(tensor)] for tensor in tensors]
        if name in _RESHAPES:
            reshaped = function(self.latest, *others, **kwargs)
            return [] if reshaped.shape == self.latest.shape else self._as_image(False)
        if name in _ELEMENTWISE and not tensors:
            return [_KNOWN.get(name) or Activation(partial(_on_a_copy, function, others, kwargs))]
        if name in _POOLS and self.latest.ndim == 4:
            return [*self._as_image(True), Activation(partial(_pooled, function, others, kwargs))]
        if name == "conv2d" and self.latest.ndim == 4:
            weight, _, stride, padding, dilation, groups = others
            if isinstance(padding, str) or dilation != (1, 1) or groups != 1:
                raise _NotAChain
            window = Window(weight.shape[2:], stride, padding)
            values = weight[0].numel() * function(self.latest, *others)[0, 0].numel()
            return [*self._as_image(True), Convolution(places[0], places[1], window, values)]
        if self.latest.ndim != 2:
            raise _NotAChain
        if name == "linear":
            return [Linear(*places)]
        if name == "layer_norm" and len(others[0]) == 1:
            normalise = partial(functional.layer_norm, normalized_shape=others[0], eps=kwargs["eps"])
            return [Activation(normalise), *([Affine(*places)] if places else [])]
        if name == "log_softmax" and kwargs.get("dim", next(iter(others), None)) in (1, -1):
            self.ended = True  # the loss takes its result for logits, to the same effect
            return []
        raise _NotAChain


def _on_a_copy(function: Any, others: Sequence[Any], kwargs: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    works_in_place = kwargs.get("inplace") or function.__name__.endswith("_")
    return function(x.clone() if works_in_place else x, *others, **kwargs)


def _channels_last(shape: Sequence[int], x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(2, shape).movedim(2, -1)


def _flattened(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(-1, 2).flatten(2)


def _pooled(function: Any, others: Sequence[Any], kwargs: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    return function(x.flatten(0, 1).movedim(-1, 1), *others, **kwargs).movedim(1, -1).unflatten(0, x.shape[:2])


def patch_values(steps: Sequence[Step]) -> int:
    """Those that the convolutions take of one record."""
    return sum(step.values for step in steps if isinstance(step, Convolution))


def chain_steps(module: nn.Module, shape: Sequence[int], outputs: int = 2) -> list[Step] | None:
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
            return steps if patch_values(steps) <= _MOST_PATCH_VALUES else None
    return None


def _settings(module: nn.Module) -> list[dict[str, int]]:
    """A module that counts its steps, say, may do something else later."""
    return [{name: id(value) for name, value in vars(part).items()} for part in module.modules()]
