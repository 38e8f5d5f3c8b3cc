"""Training with bfloat16 products. Trained weights, their gradients and all answers stay in float32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies in bfloat16 by instructions of its own. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def products_in(bfloat16: bool, device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16) if bfloat16 else nullcontext()


@contextmanager
def frozen_in(bfloat16: bool, module: nn.Module) -> Iterator[None]:
    """Convert the frozen matrices once. `products_in` would do it for every batch."""
    layers = [layer for layer in module.modules() if bfloat16 and isinstance(layer, nn.Linear | nn.Conv2d)]
    exact = {layer.weight: layer.weight.data for layer in layers if not layer.weight.requires_grad}
    for weight, values in exact.items():
        weight.data = values.bfloat16()
    try:
        yield
    finally:
        for weight, values in exact.items():
            weight.data = values
