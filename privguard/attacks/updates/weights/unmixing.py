"""A whole batch at once, from the zeros that ReLU leaves in each record's errors (after SPEAR: Dimitrov et al. 2024).

The records are a basis of the span of the first layer's change, so only a small square matrix is unknown. It is right
when each record's errors are zero at just the units that the record leaves off. SPEAR searches for those zeros alone,
which fails in a trained network, where most units are off for every record. So here the matrix is found by gradient
descent, until the errors that the records would have add up to the change of every layer.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from privguard.attacks.schedule import learning_rates
from privguard.attacks.updates.view import View
from privguard.attacks.updates.weights.span import Span

_RATE = 0.2  # in deviations of the attacker's records
_LABEL_RATE = 0.06
_SHARPNESS = 5  # of the softmax that stands for a label
_SOFTNESS = 0.25, 0.05  # of ReLU's gates, in their units' deviations, at the first step and at the last
_FLATTENING = 0.5  # the power of its strength that each direction is divided by, so that weak records count too
_LATER_WEIGHT = 0.25  # of each later layer's mismatch
_BIAS_WEIGHT = 0.2  # of keeping the bias's input at 1


def unmix(
    view: View, span: Span, later: Sequence[torch.Tensor], steps: int, generator: torch.Generator
) -> torch.Tensor:
    """The inputs [update, record, in + 1] of `view.perceptron`. `later` are the changes of all but its first layer."""
    updates, _, rank = span.inputs.shape
    first, *others = (_with_bias(layer) for layer in view.perceptron)
    own = view.own_features
    mean, root = _prior(own @ span.inputs)
    onto_units = span.inputs.mT @ first.T
    spreads = _spreads(own, [first, *others])
    strongest = span.strengths[:, :1].clamp(min=1e-30)
    weights = (span.strengths / strongest).clamp(min=1e-6).pow(-_FLATTENING)[:, None] * (span.strengths > 0)[:, None]
    wanted = [span.outputs * span.strengths[:, None] * weights, *later]
    wanted = [change.nan_to_num(0, 0, 0) / strongest[..., None] for change in wanted]

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(updates, view.size, *shape, generator=generator, device=own.device)

    def mismatch(softness: float) -> torch.Tensor:
        mixtures = mean + codes @ root
        outputs, inputs, gates = mixtures @ onto_units, [mixtures * weights], []
        for layer, spread in zip(others, spreads, strict=False):
            soft = (outputs / (softness * spread)).sigmoid()
            gates.append((outputs > 0) + (soft - soft.detach()))
            inputs.append(functional.pad(outputs.relu(), (0, 1), value=1))
            outputs = inputs[-1] @ layer.T
        errors = [(_SHARPNESS * labels).softmax(dim=-1) - outputs.softmax(dim=-1)]
        for layer, gate in zip(others[::-1], gates[::-1], strict=True):
            errors.insert(0, errors[0] @ layer[:, :-1] * gate)
        sums = [error.mT @ given for error, given in zip(errors, inputs, strict=True)]
        scale = (wanted[0].norm(dim=(1, 2)) / (sums[0].norm(dim=(1, 2)) + 1e-20))[:, None, None]
        left = [(scale * found - change).square().sum(dim=(1, 2)) for found, change in zip(sums, wanted, strict=True)]
        misfits = torch.stack(left).add(1e-12).log()
        off = (mixtures @ span.inputs[:, -1, :, None] - own[0, -1]).square()
        return misfits[0].sum() + _LATER_WEIGHT * misfits[1:].sum() + _BIAS_WEIGHT * off.sum()

    codes, labels = (0.5 * draw(rank)).requires_grad_(), (0.1 * draw(view.task.outputs)).requires_grad_()
    optimizer = torch.optim.Adam([{"params": [codes]}, {"params": [labels]}], betas=(0.9, 0.99))
    softnesses = np.geomspace(*_SOFTNESS, steps).tolist()
    for share, softness in zip(learning_rates(1, steps, cooldown=0.3), softnesses, strict=True):
        optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = share * _RATE, share * _LABEL_RATE
        with torch.enable_grad():
            slopes = torch.autograd.grad(mismatch(softness), [codes, labels])
        codes.grad, labels.grad = (slope.nan_to_num(0, 0, 0) for slope in slopes)
        optimizer.step()
    return (mean + codes.detach() @ root) @ span.inputs.mT


def _with_bias(layer: nn.Linear) -> torch.Tensor:
    """[out, in + 1]"""
    bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    return torch.cat([layer.weight, bias[:, None]], dim=1).detach()


def _prior(own: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean of the attacker's records [update, record, direction], and the root of their covariance."""
    mean = own.mean(dim=1, keepdim=True)
    variances, axes = torch.linalg.eigh((own - mean).mT @ (own - mean) / own.shape[1])
    return mean, (axes * variances.clamp(min=0).sqrt()[:, None]).mT


def _spreads(inputs: torch.Tensor, layers: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The deviation of each layer's outputs over the attacker's records."""
    spreads = []
    for layer in layers:
        outputs = inputs @ layer.T
        spreads.append(outputs.std(dim=0).clamp(min=1e-6))
        inputs = functional.pad(outputs.relu(), (0, 1), value=1)
    return spreads
