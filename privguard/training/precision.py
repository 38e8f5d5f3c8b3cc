"""Training with bfloat16 products. Trained weights, their gradients and all answers stay in float32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from privguard.training.factors import Backward, is_dense
from privguard.training.modules import trained_parameters

_MOST_ROUNDING = 0.4  # of a gradient's length. It is 0.05 for distilgpt2, up to 0.3 for ResNet-18, and 9 for Pythia.


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies in bfloat16 by instructions of its own. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def bears_bfloat16(module: nn.Module, run: Backward) -> bool:
    """Whether the trained weights' gradient survives it. Pythia's is drowned, and would train other references."""
    weights = list(trained_parameters(module).values())
    gradients = []
    for bfloat16 in (False, True):
        with torch.enable_grad(), products_in(bfloat16, weights[0].device):
            outputs, errors = run()
        parts = torch.autograd.grad(outputs, weights, errors, materialize_grads=True)
        gradients.append(torch.cat([part.flatten() for part in parts]))
    return bool((gradients[1] - gradients[0]).norm() <= _MOST_ROUNDING * gradients[0].norm())


class _OneDnn(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.addmm and not kwargs and args[0].ndim == 1:
            function, args = functional.linear, (args[1], args[2].T, args[0])
        if function is functional.linear and not kwargs and args[0].dtype == torch.float32 and args[0].numel():
            return torch.ops.mkldnn._linear_pointwise(*(*args, None)[:3], "none", [], "")
        return function(*args, **kwargs or {})


def fast_inference(device: torch.device) -> AbstractContextManager[object]:
    """For float32 with no gradients. On some processors oneDNN multiplies twice as fast as torch's default does."""
    has_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return _OneDnn() if has_avx512 and torch.backends.mkldnn.is_available() else nullcontext()


def products_in(bfloat16: bool, device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16) if bfloat16 else nullcontext()


@contextmanager
def frozen_in(bfloat16: bool, module: nn.Module) -> Iterator[None]:
    """Convert the frozen matrices once. `products_in` would do it for every batch."""
    layers: list[Any] = [layer for layer in module.modules() if is_dense(layer) or isinstance(layer, nn.Conv2d)]
    exact = {layer: layer.weight for layer in layers if bfloat16 and not layer.weight.requires_grad}
    for layer, weight in exact.items():  # the weight itself stays as it is, since an embedding may share it
        layer.weight = nn.Parameter(weight.bfloat16(), requires_grad=False)
    try:
        yield
    finally:
        for layer, weight in exact.items():
            layer.weight = weight
