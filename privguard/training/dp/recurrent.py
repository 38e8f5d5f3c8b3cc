"""Opacus's recurrent layers in place of torch's, whose fused kernels cannot take records side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.func import functional_call

_SETTINGS = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional")


def unrolled_layers(module: nn.Module) -> dict[nn.Module, Callable[..., Any]]:
    """For each plain recurrent layer, a forward() that computes the same from that layer's own weights."""
    return {
        layer: partial(_forward, layer, _twin(layer))
        for layer in module.modules()
        if type(layer) in (nn.RNN, nn.GRU, nn.LSTM) and not layer.proj_size and "forward" not in vars(layer)
    }


def _twin(layer: Any) -> Any:
    from opacus import layers  # slow to import

    settings = {name: getattr(layer, name) for name in _SETTINGS}
    if isinstance(layer, nn.RNN):
        settings["nonlinearity"] = layer.nonlinearity
    with torch.device("meta"):
        return getattr(layers, f"DP{type(layer).__name__}")(**settings)


def _forward(layer: nn.Module, twin: Any, inputs: torch.Tensor, hx: Any = None) -> Any:
    weights = {inner: getattr(layer, name) for inner, name in twin.old_to_new.items()}
    return functional_call(twin.train(layer.training), weights, (inputs, hx), tie_weights=False)
