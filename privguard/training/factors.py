"""A dense layer's gradient is a sum of outer products: of its input and its error, at each of a record's tokens."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

Backward = Callable[[], tuple[torch.Tensor, torch.Tensor | None]]
"""Runs a module, and gives its outputs and the loss's gradient with respect to them, or the loss itself and None.

The second form spares torch the import of SymPy.
"""


def is_transposed(layer: nn.Module) -> bool:
    """GPT-2's dense layer holds its weights as [input, output]."""
    return any(kind.__name__ == "Conv1D" and "transformers" in kind.__module__ for kind in type(layer).__mro__)


def is_dense(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or is_transposed(layer)


def factors(layers: Collection[nn.Module], run: Backward) -> dict[nn.Module, tuple[torch.Tensor, torch.Tensor]]:
    """The inputs and the errors of each of those layers that ran just once."""
    calls: dict[nn.Module, list[tuple[torch.Tensor, torch.Tensor]]] = {}

    def remember(layer: Any, given: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        calls.setdefault(layer, []).append((given[0].detach().clone(), output))
        return output.clone()  # the next layer may work in place

    with ExitStack() as hooks, torch.enable_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(remember))
        outputs, pulls = run()
    once = {layer: seen[0] for layer, seen in calls.items() if len(seen) == 1}
    if not (once and outputs.requires_grad):
        return {}
    errors = torch.autograd.grad(outputs, [output for _, output in once.values()], pulls, materialize_grads=True)
    return {layer: (seen[0], error) for (layer, seen), error in zip(once.items(), errors, strict=True)}
