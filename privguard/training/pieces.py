"""Cutting a batch into the pieces that a module is run on, to bound its memory and to skip padding."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from privguard.data.texts import PADDING, is_padded

_MOST_WASTE = 1.3  # a piece's tokens with their padding, over those without
_LEAST_TOKENS = 320  # fewer leave the processor idle, so padding is then free
_MOST_TOKENS = 2048
_ENLARGED_IMAGE = 3 * 224 * 224


def working_size(inputs: torch.Tensor) -> int:
    """The values of one record. Only a pretrained network takes 8-bit images, and it enlarges them."""
    return _ENLARGED_IMAGE if inputs.dtype == torch.uint8 else math.prod(inputs.shape[1:])


def pieces(inputs: torch.Tensor, most: int) -> Iterator[tuple[torch.Tensor | slice, torch.Tensor]]:
    """The rows of each piece, and its inputs. Texts of like length go together, without the padding that all have."""
    if not is_padded(inputs):
        for start in range(0, max(len(inputs), 1), most):
            yield slice(start, start + most), inputs[start : start + most]
        return
    places = torch.arange(1, inputs.shape[1] + 1, device=inputs.device)
    lengths, order = (places * (inputs != PADDING)).amax(dim=1).clamp(min=1).sort(stable=True)
    sizes = lengths.cpu().numpy()
    start = 0
    while start < len(sizes):
        run = sizes[start : start + most]
        padded = run * np.arange(1, len(run) + 1)
        fits = padded <= np.clip(_MOST_WASTE * run.cumsum(), _LEAST_TOKENS, _MOST_TOKENS)
        count = len(run) if fits.all() else max(int(fits.argmin()), 1)
        rows = order[start : start + count]
        yield rows, inputs[rows, : run[count - 1]]
        start += count


def forward(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    """The module's outputs [record, output] on one batch, with their gradients."""
    if not is_padded(inputs):
        return module(inputs).reshape(len(inputs), -1)
    rows, outputs = zip(*((rows, module(piece)) for rows, piece in pieces(inputs, len(inputs))), strict=True)
    return torch.cat(outputs)[torch.cat(rows).argsort()]
