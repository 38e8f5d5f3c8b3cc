"""DP-SGD's clipped sum for a plain chain of convolutions and linear layers, in one backward pass.

It takes the same steps as Opacus from the same batches and noise, without a copy of every weight's gradient
for each record, and without the ordinary weight gradients that DP-SGD throws away.
"""

from collections.abc import Callable

import torch
from torch import nn

from privguard.training.fast.clipping import clip_factors, linear_squared_norms, squared_norms
from privguard.training.fast.patches import Window
from privguard.training.fast.plain import flattens_records, is_plain_sequence
from privguard.training.products import product

_ELEMENTWISE = (nn.ReLU, nn.Tanh, nn.GELU, nn.Dropout)
_POOLS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d)


def is_chain(module: nn.Module) -> bool:
    """Whether the module is convolutions, then a Flatten, then linear layers, with nothing that mixes records."""
    if not (isinstance(module, nn.Sequential) and is_plain_sequence(module)):
        return False
    flat = False
    for layer in module:
        if flattens_records(layer):
            flat = True
        elif type(layer) in _ELEMENTWISE:
            if getattr(layer, "inplace", False):
                return False
        elif not (type(layer) is nn.Linear if flat else _is_plain_image_layer(layer)):
            return False
    return flat and isinstance(module[-1], nn.Linear) and module[-1].out_features > 1


def _is_plain_image_layer(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d:
        return type(layer) in _POOLS
    padded_by_number = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return padded_by_number and layer.groups == 1 and layer.dilation == (1, 1)


def _record_gradients(
    layer: nn.Conv2d, inputs: torch.Tensor, errors: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of the weight [record, out, height x width x in] and of the bias [record, out]."""
    window = Window(layer.kernel_size, layer.stride, tuple(map(int, layer.padding)))
    patches, errors = window.patches(inputs.movedim(1, -1)).flatten(1, 2), errors.movedim(1, -1).flatten(1, 2)
    return product(errors.mT, patches), errors.sum(dim=1)


def add_clipped_sum(
    module: nn.Sequential, x: torch.Tensor, loss_gradient: Callable[[torch.Tensor], torch.Tensor], clip: float
) -> None:
    """Add each record's clipped gradient to the parameters' `grad`. `loss_gradient` maps outputs to their errors."""
    layers: list[nn.Conv2d | nn.Linear] = []
    inputs = []
    outputs = []
    for layer in module:
        before = x
        x = layer(before)
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layers.append(layer)
            inputs.append(before.detach())
            outputs.append(x)
    errors = torch.autograd.grad(x, outputs, loss_gradient(x.detach()))
    squared = []
    pieces = []  # a convolution's gradients themselves, and the two factors of a linear layer's
    for layer, a, e in zip(layers, inputs, errors, strict=True):
        if isinstance(layer, nn.Conv2d):
            a, e = _record_gradients(layer, a, e)
            squared.append(squared_norms(a.flatten(1)) + squared_norms(e))
        else:
            squared.append(linear_squared_norms(a, e))
        pieces.append((a, e))
    factor = clip_factors(squared, clip)[:, 0]
    for layer, (a, e) in zip(layers, pieces, strict=True):
        weight, bias = (parameter.grad for parameter in layer.parameters())
        assert weight is not None and bias is not None
        if isinstance(layer, nn.Conv2d):
            weight += (factor @ a.flatten(1)).view(len(weight), *layer.kernel_size, -1).permute(0, 3, 1, 2)
        else:
            weight += product((e * factor[:, None]).T, a)
        bias += factor @ e
