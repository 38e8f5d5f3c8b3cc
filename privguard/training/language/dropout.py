"""Dropout that draws on a generator of its own, so that models can train in threads and share their public weights."""

from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class SeededDropout(TorchFunctionMode):
    """It holds for the thread that enters it."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._dropout if function is functional.dropout else function)(*args, **kwargs or {})

    def _dropout(self, values: torch.Tensor, p: float, training: bool, inplace: bool = False) -> torch.Tensor:
        if not (training and p):
            return values
        is_kept = torch.rand(values.shape, generator=self._generator, device=values.device) >= p
        return values * is_kept / (1 - p)
