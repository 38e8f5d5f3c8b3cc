"""One gradient for each text. A whole text or conversation is a record, and no sequence ever holds two."""

from functools import partial
from typing import Any

import torch
from torch import nn

from privguard.data.texts import PADDING
from privguard.data.tokens import SCORED
from privguard.training.factors import factors
from privguard.training.language.causal import CausalModel, trained_on
from privguard.training.modules import trained_parameters

_ROUNDING = 1e-3  # of a gradient's norm


class TextGradients:
    """An adapter's layers give their records' gradients side by side, if that is shown to change none of them.

    Any other model is run on one text at a time, so that tied and shared weights are differentiated as a whole.
    """

    def __init__(self, module: CausalModel) -> None:
        self._module = module
        self._parameters = list(trained_parameters(module).values())
        by_weight = {layer.weight: layer for layer in module.modules() if type(layer) is nn.Linear}
        self._layers = [by_weight[weight] for weight in self._parameters if weight in by_weight]
        self._shares_batches = len(self._layers) == len(self._parameters) and self._agrees()

    def _agrees(self) -> bool:
        """On made-up texts, and with weights that are not zero, as an adapter's are at first."""
        tokens = (5 + torch.arange(3 * 13, device=self._module.device).reshape(3, -1) % 7) | SCORED
        tokens[:, 0] -= SCORED
        tokens[1, 9:] = tokens[2, 5:] = PADDING
        weights = [parameter.data for parameter in self._parameters]
        generator = torch.Generator().manual_seed(0)
        for parameter in self._parameters:
            parameter.data = parameter.data + 0.01 * torch.randn(parameter.shape, generator=generator).to(parameter)
        self._module.eval()
        together, alone = self._side_by_side(tokens), self._in_turn(tokens)
        for parameter, data in zip(self._parameters, weights, strict=True):
            parameter.data = data
        if together is None:
            return False
        return all((one - other).norm() <= _ROUNDING * other.norm() for one, other in zip(together, alone, strict=True))

    def __call__(self, tokens: torch.Tensor, *_: Any) -> list[torch.Tensor]:
        """For each trained parameter, the gradients [record, ...] of each text's mean loss."""
        gradients = [parameter.new_zeros(len(tokens), *parameter.shape) for parameter in self._parameters]
        for rows, _part in self._module.parts(tokens):
            part = tokens[rows]  # with the padding that each text's own length decided
            found = (self._side_by_side(part) if self._shares_batches else None) or self._in_turn(part)
            counts = trained_on(part).sum(dim=1).clamp(min=1)
            for whole, own in zip(gradients, found, strict=True):
                whole[rows] = (own.flatten(1) / counts[:, None]).view_as(own).float().nan_to_num(0, 0, 0)
        return gradients

    def _side_by_side(self, tokens: torch.Tensor) -> list[torch.Tensor] | None:
        found = factors(self._layers, partial(self._module.errors, tokens))
        shape = len(tokens), tokens.shape[1] - 1
        if len(found) < len(self._layers) or any(inputs.shape[:-1] != shape for inputs, _ in found.values()):
            return None
        return [errors.mT @ inputs.to(errors) for inputs, errors in map(found.__getitem__, self._layers)]

    @torch.enable_grad()
    def _in_turn(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        gradients = [parameter.new_zeros(len(tokens), *parameter.shape) for parameter in self._parameters]
        for index in trained_on(tokens).any(dim=1).nonzero()[:, 0].tolist():
            logits, errors = self._module.errors(tokens[index][tokens[index] != PADDING][None])
            parts = torch.autograd.grad(logits, self._parameters, errors, materialize_grads=True)
            for rows, part in zip(gradients, parts, strict=True):
                rows[index] = part
        return gradients
