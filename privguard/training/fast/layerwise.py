"""DP-SGD's clipped sum for a plain chain of convolutions and linear layers, in one backward pass.

It takes the same steps as Opacus from the same batches and noise, without a copy of every weight's gradient
for each record, and without the ordinary weight gradients that DP-SGD throws away.
"""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

_PER_RECORD = (nn.ReLU, nn.Tanh, nn.GELU, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.Dropout, nn.Flatten)


def is_chain(module: nn.Module) -> bool:
    """Whether the module is convolutions, then a Flatten, then linear layers, with nothing that mixes records."""
    if type(module) is not nn.Sequential or any(m._forward_hooks or m._forward_pre_hooks for m in module.modules()):
        return False
    flat, weighted = False, 0
    for layer in module:
        if type(layer) is nn.Conv2d:
            plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
            if flat or not plain or isinstance(layer.padding, str):
                return False
        elif type(layer) is nn.Flatten:
            flat = (layer.start_dim, layer.end_dim) == (1, -1)
            if not flat:
                return False
        elif not (
            flat if type(layer) is nn.Linear else type(layer) in _PER_RECORD and not getattr(layer, "inplace", False)
        ):
            return False
        weighted += isinstance(layer, nn.Conv2d | nn.Linear)
    # Counting the parameters rules out a missing bias, a frozen weight and weights shared between layers.
    ends_in_logits = flat and isinstance(module[-1], nn.Linear) and module[-1].out_features > 1
    return ends_in_logits and sum(parameter.requires_grad for parameter in module.parameters()) == 2 * weighted > 0


def _record_gradients(
    layer: nn.Conv2d, inputs: torch.Tensor, errors: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of the weight [record, out, height x width x in] and of the bias [record, out]."""
    down, across = map(int, layer.padding)
    padded = functional.pad(inputs.permute(0, 2, 3, 1), (0, 0, across, across, down, down))
    patches = padded.unfold(1, layer.kernel_size[0], layer.stride[0]).unfold(2, layer.kernel_size[1], layer.stride[1])
    errors = errors.permute(0, 2, 3, 1).flatten(1, 2)
    patches = patches.permute(0, 1, 2, 4, 5, 3).reshape(*errors.shape[:2], -1)
    return torch.bmm(errors.transpose(1, 2), patches), errors.sum(dim=1)


def add_clipped_sum(
    module: nn.Sequential, x: torch.Tensor, loss_gradient: Callable[[torch.Tensor], torch.Tensor], clip: float
) -> None:
    """Add each record's clipped gradient to the parameters' `grad`. `loss_gradient` maps outputs to their errors."""
    layers, inputs, outputs = [], [], []
    for layer in module:
        x, before = layer(x), x
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layers.append(layer)
            inputs.append(before.detach())
            outputs.append(x)
    errors = torch.autograd.grad(x, outputs, loss_gradient(x.detach()))
    squared, pieces = torch.zeros(len(x), device=x.device), []
    for layer, a, e in zip(layers, inputs, errors, strict=True):
        a, e = _record_gradients(layer, a, e) if isinstance(layer, nn.Conv2d) else (a, e)
        of_a, of_e = (torch.linalg.vector_norm(part.flatten(1), dim=1).square_() for part in (a, e))
        squared += of_a + of_e if isinstance(layer, nn.Conv2d) else (of_a + 1) * of_e
        pieces.append((a, e))
    factor = (clip / (squared.sqrt_() + 1e-6)).clamp_(max=1)
    for layer, (a, e) in zip(layers, pieces, strict=True):
        weight, bias = (parameter.grad for parameter in layer.parameters())
        assert weight is not None and bias is not None
        if isinstance(layer, nn.Conv2d):
            weight += (factor @ a.flatten(1)).view(len(weight), *layer.kernel_size, -1).permute(0, 3, 1, 2)
        else:
            weight.addmm_((e * factor[:, None]).T, a)
        bias += factor @ e
